"""The part of a run's logs that shows its failure."""

from ..execution.logs import read_log
from ..execution.outcome import LOG_FILES
from ..store.runs import Run
from ..triage.text import clean_lines

EVIDENCE_LINES = 30


def evidence(run: Run) -> str:
    lines = [run.detail]
    for name in ("stdout", "stderr", "stacks", "kernel_log") if run.folder else ():
        assert run.folder
        lines += telling_lines(read_log(run.folder / LOG_FILES[name]), EVIDENCE_LINES)
    return "\n".join(filter(None, lines)) or run.title


def dump_start(log: str) -> int:
    """Of its last stack dump, or -1. A dump has the innermost frame first, where a traceback has it last."""
    return fatal if (fatal := log.rfind("Fatal Python error")) >= 0 else log.rfind("Current thread")


def telling_lines(log: str, count: int) -> list[str]:
    if (start := dump_start(log)) >= 0:
        return clean_lines(log[start:])[:count]
    return [line for line in clean_lines(log[-400 * count :]) if line.strip(" ^~")][-count:]


def failure_line(log: str) -> int:
    start = dump_start(log)
    if start < 0 and (start := log.rfind("Traceback (most recent call last)")) >= 0:
        indented = log[start:].split("\n", 2000)[1:]
        return log.count("\n", 0, start) + 2 + next((n for n, line in enumerate(indented) if line[:1] != " "), 0)
    return log.count("\n", 0, start if start >= 0 else len(log)) + 1

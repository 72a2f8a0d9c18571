"""The lines of a run's logs that its verdict rests on."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..execution.outcome import ENDED_HERE, LOG_FILES
from .dumps import Dump
from .rules import Evidence
from .tracebacks import Raised

Lines = Sequence[tuple[int, str]]
STACK_LINES, MESSAGE_LINES, NEARBY_LINES, TAIL_LINES = 30, 10, 5, 12
LONGEST_LINE = 300
PASSAGES_FILE = "passages.json"  # kept with a failed run, because finding them in a long log takes seconds
GAP = (0, "…")
AT_EXIT = re.compile(rf"Exception ignored|Error in atexit|.*resource_tracker|{re.escape(ENDED_HERE)}")
# What follows a message, and is no part of it.
AFTERMATH = re.compile(rf'{AT_EXIT.pattern}|Traceback \(most|During handling of|The above exception|"""$')


class Passage(NamedTuple):
    file: str
    lines: Lines  # each with its number in the file
    at: int  # the number of the line that matters most

    @property
    def text(self) -> str:
        return "\n".join(text for _, text in self.lines)


def passages(evidence: Evidence) -> list[Passage]:
    """The most telling comes first. Where triage has nothing to point at, they are the command's last words."""
    evidence.weigh()
    logs, grounds = evidence.logs, evidence.grounds
    if isinstance(grounds, Dump) and grounds.rows:
        return [of_dump(logs[grounds.log], grounds)]
    if isinstance(grounds, Raised):
        return [of_exception(logs[grounds.log], grounds)]
    if isinstance(grounds, str) and (found := of_line(logs, grounds)):
        # A line of the kernel or the driver says what broke, and the exception what was being done then.
        errors = [error for error in evidence.errors[:1] if LOG_FILES[error.log] != found.file]
        return [found, *(of_exception(logs[error.log], error) for error in errors)]
    return [found for log in ("stderr", "stdout") if (found := last_words(log, logs[log]))]


def passage(log: str, lines: Lines, rows: Iterable[int], at: int) -> Passage:
    shown: list[tuple[int, str]] = []
    previous = None
    for row in sorted(set(rows)):
        number, text = lines[row]
        shown += [GAP] * (previous is not None and row > previous + 1)
        shown += [(number, text[:LONGEST_LINE] + " …" * (len(text) > LONGEST_LINE))] * bool(text.strip(" ^~"))
        previous = row
    return Passage(LOG_FILES[log], shown, lines[at][0])


def until(pattern: re.Pattern[str], lines: Lines, start: int, end: int) -> int:
    end = min(end, len(lines))
    return next((row for row in range(start, end) if pattern.match(lines[row][1])), end)


def of_exception(lines: Lines, error: Raised) -> Passage:
    frames = [frame.row for frame in error.frames if frame.row < error.row][-STACK_LINES // 2 :]
    start = frames[0] if frames else error.start
    rows = [error.start, *range(max(start, error.row - 2 * STACK_LINES), error.row)]
    rows += range(error.row, until(AFTERMATH, lines, error.row + 1, error.row + MESSAGE_LINES))
    if error.kind == "CalledProcessError":  # the compiler's own words come before the traceback
        said = [row for row in range(max(0, error.start - 200), error.start) if "error: " in lines[row][1]]
        rows += range(said[0], min(said[0] + NEARBY_LINES, error.start)) if said else ()
    return passage(error.log, lines, rows, error.row)


def of_dump(lines: Lines, dump: Dump) -> Passage:
    """Below the frames that its samples share, a stuck process was somewhere else each time."""
    innermost = dump.frames[-1].row if dump.frames else dump.rows[0]
    headings = dump.rows[: 1 + bool(dump.signal)]
    rows = [row for row in dump.rows if row >= innermost - NEARBY_LINES][:STACK_LINES]
    return passage(dump.log, lines, headings + rows, dump.rows[0] if dump.signal else innermost)


def of_line(logs: dict[str, list[tuple[int, str]]], part: str) -> Passage | None:
    for log in ("kernel_log", "stdout", "stderr"):
        for row, (_, text) in enumerate(lines := logs[log]):
            if part in text:
                end = until(AFTERMATH, lines, row + 1, row + MESSAGE_LINES)
                return passage(log, lines, range(max(0, row - NEARBY_LINES), end), row)
    return None


def last_words(log: str, lines: Lines) -> Passage | None:
    end = until(AT_EXIT, lines, 0, len(lines))
    return passage(log, lines, range(max(0, end - TAIL_LINES), end), end - 1) if end else None

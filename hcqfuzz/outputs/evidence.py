"""What a stored run shows of its failure. The report, `show` and the dashboard all ask here."""

import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import ValidationError, convert

from ..execution.logs import read_log
from ..execution.outcome import Outcome
from ..execution.reported import Culprit
from ..store.runs import Run
from ..triage.culprit import traced_culprit
from ..triage.passages import PASSAGES_FILE, Passage, passages
from ..triage.rules import Evidence
from ..triage.verdict import Kind


def own_folder(run: Run) -> Path | None:
    """The run's folder unless it is a link, which the run could have left to any folder."""
    return run.folder if run.folder and not run.folder.is_symlink() else None


def outcome_in(folder: Path) -> Outcome:
    with suppress(OSError, ValueError, LookupError, TypeError):  # it is still running, or the disk was full
        return Outcome.load(folder)
    return Outcome().read_logs(folder)


@lru_cache(maxsize=32)  # a page asks every few seconds, and a log may have megabytes
def read_ended_run(folder: Path, started: float, known: Culprit | None) -> tuple[list[Passage], Culprit | None]:
    with suppress(ValueError, ValidationError):
        return convert(json.loads(read_log(folder / PASSAGES_FILE)), list[Passage]), known
    evidence = Evidence(outcome_in(folder))
    return passages(evidence), traced_culprit(evidence, known)


def evidence_of(run: Run) -> list[Passage]:
    if not (folder := own_folder(run)):
        return []
    if not run.verdict:
        return passages(Evidence(outcome_in(folder)))
    return read_ended_run(folder, run.started, run.facts.culprit)[0]


def culprit_of(run: Run) -> Culprit | None:
    """It may have a stage and no function."""
    if run.failed and run.kind != Kind.CASES and (folder := own_folder(run)):
        return read_ended_run(folder, run.started, run.facts.culprit)[1]
    return run.facts.culprit


def script_of(run: Run) -> str:
    """One Python file that shows the failure with tinygrad alone, if there is one."""
    kept = "compile.py" if run.kind == Kind.STUCK_COMPILER else "kernel.py"
    return run.facts.script or (read_log(folder / kept) if (folder := own_folder(run)) else "")

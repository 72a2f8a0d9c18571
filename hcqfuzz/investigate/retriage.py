"""Applies today's triage rules to stored runs."""

from collections import defaultdict
from dataclasses import replace

from ..execution.outcome import Outcome
from ..runner import safely_triaged
from ..store.database import Database
from ..store.filing import file_run, rename_symptom
from ..store.runs import Run, runs_with_logs
from ..triage.passages import PASSAGES_FILE
from ..triage.verdict import Kind, Verdict


def retriage(db: Database) -> tuple[int, int]:
    """Returns how many runs were looked at, and how many got another symptom."""
    became: dict[str, list[tuple[Run, Verdict]]] = defaultdict(list)
    for run in runs_with_logs(db):
        if run.folder and (run.folder / "outcome.json").is_file() and run.kind != Kind.CASES:
            became[run.signature].append((run, safely_triaged(Outcome.load(run.folder))))
            (run.folder / PASSAGES_FILE).unlink(missing_ok=True)
    moves: dict[int, Verdict] = {}
    with db.transaction():
        for signature, pairs in became.items():
            moves |= {run.number: found for run, found in pairs if found.signature != signature}
            first, found = pairs[0]
            if found.signature != signature and all(other.signature == found.signature for _, other in pairs):
                for run in rename_symptom(db, first, found):  # those whose logs are gone go where their fellows went
                    moves.setdefault(run.number, replace(found, device=run.device, detail=run.detail))
        for number, found in moves.items():
            file_run(db, number, found)
    return sum(map(len, became.values())), len(moves)

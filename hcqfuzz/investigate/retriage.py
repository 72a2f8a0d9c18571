"""Applies today's triage rules to stored runs."""

from collections import defaultdict
from dataclasses import replace

from ..execution.outcome import Outcome
from ..store.database import Database
from ..store.grouping import file_run
from ..store.runs import select_runs
from ..triage.rules import triage
from ..triage.verdict import Verdict
from .attempts import CARD_MARK


def retriage(db: Database) -> tuple[int, int]:
    """Returns how many runs were looked at, and how many got another symptom."""
    became: dict[str, dict[int, Verdict]] = defaultdict(dict)
    for run in select_runs(db, "bytes IS NOT NULL AND verdict IS NOT NULL"):
        if run.folder and (run.folder / "outcome.json").is_file() and CARD_MARK not in run.signature:
            became[run.signature][run.number] = triage(Outcome.load(run.folder))
    changed = 0
    with db.transaction():
        moves: dict[int, Verdict] = {}
        for signature, verdicts in became.items():
            moves |= {number: found for number, found in verdicts.items() if found.signature != signature}
            found = next(iter(verdicts.values()))
            if found.signature != signature and all(v.signature == found.signature for v in verdicts.values()):
                if found.is_bug and not db.value("SELECT 1 FROM bugs WHERE signature = ?", found.signature):
                    # Only its name has changed, so the bug keeps its id and all that is known about it.
                    rename = "UPDATE bugs SET signature = ?, verdict = ?, title = ? WHERE signature = ?"
                    db.execute(rename, found.signature, found.verdict, found.title, signature)
                # Runs whose logs are gone go where all their fellows went.
                for row in db.execute("SELECT id, device, detail FROM runs WHERE signature = ?", signature):
                    moves.setdefault(row["id"], replace(found, device=row["device"], detail=row["detail"]))
        for number, found in moves.items():
            file_run(db, number, found)
            changed += 1
    return sum(map(len, became.values())), changed

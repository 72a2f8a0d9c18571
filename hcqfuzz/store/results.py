"""Records how a run ended."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from ..execution.launch import REPLAY_FILE
from ..execution.outcome import Outcome, Reported
from ..triage.verdict import Verdict
from .coverage import add_coverage
from .database import Database
from .grouping import file_run
from .kernels import add_kernels
from .retention import drop_folder, thin_out
from .runs import get_run, run_folder


def replay_of(reported: Reported) -> dict[str, Any] | None:
    """What it takes to build this run's kernels again without searching."""
    if reported.choices or reported.suspects:
        return {"choices": reported.choices, "suspects": reported.suspects}
    return None


def finish_run(db: Database, number: int, outcome: Outcome, found: Verdict, cards: dict[str, Any]) -> bool:
    """True if the run opened a new bug."""
    folder, reported = run_folder(db, number), outcome.reported
    keep = found.verdict not in ("pass", "interrupted")
    size = 0
    if keep:
        with suppress(OSError):  # on a full disk the row alone must do
            outcome.save(folder)
            if (replay := replay_of(reported)) and not (folder / REPLAY_FILE).exists():
                (folder / REPLAY_FILE).write_text(json.dumps(replay))
            size = sum(file.stat().st_blocks * 512 for file in folder.iterdir())
    facts = {name: value for name, value in asdict(reported).items() if name not in ("choices", "suspects")}
    facts |= {"replay": replay_of(reported), "peak_memory": outcome.peak_memory, "readings": outcome.readings}
    facts |= {"kernel_log": outcome.kernel_log_state, "cards": cards}
    with db.transaction():
        facts["new_kernels"] = add_kernels(db, outcome.variants | (outcome.built if found.verdict == "pass" else set()))
        db.execute(
            "UPDATE runs SET seconds = ?, bytes = ?, facts = ? WHERE id = ?",
            *(outcome.seconds, size, json.dumps({name: value for name, value in facts.items() if value}), number),
        )
        is_new = file_run(db, number, found)
        run = get_run(db, number)
        if is_new and db.value("SELECT state FROM bugs WHERE id = ?", run.bug) == "regressed":
            db.execute("UPDATE runs SET facts = json_set(facts, '$.regressed', 1) WHERE id = ?", number)
        if run.purpose == "fuzz" and (found.is_bug or found.verdict == "pass"):
            add_coverage(db, run.plan.changed, found.is_bug)
        for result, count in reported.cache.items():
            add = "INSERT INTO cache_results VALUES (?1, ?2) ON CONFLICT DO UPDATE SET count = count + ?2"
            db.execute(add, result, count)
        if keep:
            thin_out(db, found.signature, run.bug)
        else:
            drop_folder(db, number)
    return is_new

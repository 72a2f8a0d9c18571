"""Records how a run ended."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from ..execution.launch import REPLAY_FILE
from ..execution.outcome import Outcome
from ..triage.culprit import traced_culprit
from ..triage.passages import PASSAGES_FILE, passages
from ..triage.rules import Evidence
from ..triage.verdict import BUG_VERDICTS, Kind, Verdict
from .coverage import add_coverage, offer_values
from .database import Database
from .filing import file_run
from .kernels import add_kernels
from .retention import drop_folder, thin_out
from .revisions import add_pass
from .runs import Facts, get_run, run_folder

CHECKED = ("pass", *BUG_VERDICTS)


def finish_run(db: Database, number: int, outcome: Outcome, found: Verdict, **more: Any) -> bool:
    """`more` are further facts. True if the run opened a new bug."""
    folder, reported = run_folder(db, number), outcome.reported
    keep = found.verdict not in ("pass", "interrupted")
    size = 0
    if keep:
        with suppress(OSError):  # on a full disk the row alone must do
            outcome.save(folder)
            if reported.replay and not (folder / REPLAY_FILE).exists():
                (folder / REPLAY_FILE).write_text(json.dumps(asdict(reported.replay)))
    own: dict[str, Any] = {
        "peak_memory": outcome.peak_memory,
        "readings": outcome.readings,
        "kernel_log": outcome.kernel_log_state,
    }
    own |= {"cases": int(found.verdict in CHECKED), "by_shape": reported.by_shape if found.is_bug else {}}
    if found.is_bug:  # now, because the logs may be thinned away
        with suppress(Exception):  # nothing that a run prints may stop the campaign
            own["culprit"] = traced_culprit(evidence := Evidence(outcome), reported.culprit)
            with (folder / PASSAGES_FILE).open("x") as file:
                json.dump(passages(evidence), file)
    with suppress(OSError):
        size = sum(file.stat().st_blocks * 512 for file in folder.iterdir()) if keep else 0
    facts = Facts(**vars(reported) | own | more)
    with db.transaction():
        facts.new_kernels = add_kernels(db, outcome.variants | (outcome.built if found.verdict == "pass" else set()))
        store = "UPDATE runs SET seconds = ?, bytes = ?, facts = ? WHERE id = ?"
        db.execute(store, outcome.seconds, size, json.dumps(facts.to_json()), number)
        is_new = file_run(db, number, found)
        run = get_run(db, number)
        if is_new and db.value("SELECT state FROM bugs WHERE id = ?", run.bug) == "regressed":
            db.execute("UPDATE runs SET facts = json_set(facts, '$.regressed', json('true')) WHERE id = ?", number)
        if run.purpose == "fuzz" and found.verdict in CHECKED:
            add_coverage(db, run.plan.case.changed, found.is_bug and found.kind != Kind.CASES)
        elif run.purpose == "fuzz" and found.verdict == "unsupported":
            offer_values(db, {name: [value] for name, value in run.plan.case.changed.items()})
        if found.verdict == "pass" and run.plan.rerun.repeats and not run.plan.rerun.altered:
            add_pass(db, run.plan.rerun.repeats, number)
        for result, count in reported.cache.items():
            add = "INSERT INTO cache_results VALUES (?1, ?2) ON CONFLICT DO UPDATE SET count = count + ?2"
            db.execute(add, result, count)
        if keep:
            thin_out(db, found.signature, run.bug)
        else:
            drop_folder(db, number)
    return is_new


def file_as(db: Database, number: int, purpose: str) -> bool:
    """Files a run that was kept out of the bugs until now. True if it opened a new one."""
    with db.transaction():
        found = get_run(db, number).found
        db.execute("UPDATE runs SET purpose = ?, verdict = NULL WHERE id = ?", purpose, number)
        return file_run(db, number, found)

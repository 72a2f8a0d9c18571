"""Which bug a failed run belongs to: by its symptom at first, by its cause once that is known."""

import json
import re
import sqlite3
from collections.abc import Mapping

from ..planning.plan import Plan
from ..triage.verdict import Verdict
from .bugs import get_bug, update_bug
from .coverage import fuzz_runs
from .database import Database
from .runs import Run, get_run, select_runs

UNFILED_PURPOSES = ("health", "bisect", "timing")  # they say nothing about the tinygrad under test, or not yet


def base_of(plan: Plan) -> str:
    return f"{plan.spec} {plan.scale} {plan.backend}"


def says_little(signature: str) -> bool:
    """Whether unrelated causes are likely to share this symptom. An error message or an optimisation names its own."""
    if signature.startswith("crash: "):
        return bool(re.search(r"\bSIG[A-Z]+\b| exited with \d+$", signature))
    return not signature.startswith(("compile-error: ", "optimisation: ", "slow: "))


def explains(bug: sqlite3.Row, plan: Plan) -> bool:
    if not says_little(bug["signature"]):
        return True
    causes = [json.loads(bug[column]) for column in ("cause", "found_as")]
    has_cause = any(all(plan.env.get(k, "").lower() == v.lower() for k, v in cause.items()) for cause in causes)
    # "Fails with plain settings" holds only for the spec whose plain settings they were.
    return has_cause and (bool(causes[0]) or bug["base"] == base_of(plan))


def gist(trigger: Mapping[str, str]) -> dict[str, str]:
    """A small number is a mode or a level. A large one is a size, and two sizes that both fail are one cause."""
    return {name: "large" if value.isdecimal() and int(value) > 8 else value.lower() for name, value in trigger.items()}


def bug_for(db: Database, signature: str, plan: Plan) -> int | None:
    # A bug that was merged away still knows a trigger, which leads to the one that it became.
    bugs = db.execute("SELECT * FROM bugs WHERE signature = ? ORDER BY cause IS NULL, state = 'fixed', id", signature)
    for bug in bugs:
        if explains(bug, plan) if bug["cause"] else bug["merged_into"] is None:
            number: int = bug["id"]
            while merged_into := db.value("SELECT merged_into FROM bugs WHERE id = ?", number):
                number = merged_into
            return number
    return None


def file_run(db: Database, number: int, found: Verdict) -> bool:
    """Gives a run its verdict, or a new one, and puts it under its bug. True if that bug is new, or back."""
    with db.transaction():
        run, bug, is_news = get_run(db, number), None, False
        if found.is_bug and run.purpose not in UNFILED_PURPOSES:
            renamed = run.signature != found.signature  # and so has its bug been, if it has this symptom now
            own = "SELECT id FROM bugs WHERE id = ? AND signature = ?"
            bug = (renamed and db.value(own, run.bug, found.signature)) or bug_for(db, found.signature, run.plan)
            if bug is None and not run.plan.stripped:
                insert = "INSERT INTO bugs (signature, verdict, title, found_after) VALUES (?, ?, ?, ?) RETURNING id"
                bug, is_news = db.value(insert, found.signature, found.verdict, found.title, fuzz_runs(db) + 1), True
        if bug is not None:
            state, suspect = db.execute("SELECT state, suspect FROM bugs WHERE id = ?", bug)[0]
            if suspect and not set(suspect.split()) & set(run.labels):
                update_bug(db, bug, blame="software", suspect=None)  # it was only rare
            if run.verdict is None and run.purpose == "fuzz":
                # One that never showed again gets another try, from this new sighting.
                db.execute(
                    "UPDATE bugs SET minimised = 0, example = ? WHERE id = ? AND minimised AND cause IS NULL",
                    number,
                    bug,
                )
            if state == "fixed" and run.verdict is None and run.purpose in ("fuzz", "matrix"):
                update_bug(db, bug, state="regressed", reason=f"showed again in {run.id}")
                is_news = True
        db.execute(
            "UPDATE runs SET verdict = ?, title = ?, signature = ?, detail = ?, device = ?, bug = ? WHERE id = ?",
            *(found.verdict, found.title, found.signature, found.detail, found.device, bug, number),
        )
        if run.bug not in (None, bug) and not db.value("SELECT 1 FROM runs WHERE bug = ?", run.bug):
            db.execute("UPDATE bugs SET merged_into = ? WHERE id = ?", bug, run.bug)
    return is_news


def verdict_of(run: Run) -> Verdict:
    assert run.verdict
    return Verdict(run.verdict, run.title, run.signature, run.device, run.detail)


def settle_cause(
    db: Database, number: int, original: Run, found_as: Mapping[str, str], trigger: Mapping[str, str], example: int
) -> None:
    """Merges the bug into one with the same cause, and splits off the runs that this cause does not explain."""
    cause, base = json.dumps(dict(sorted(trigger.items()))), base_of(original.plan)
    with db.transaction():
        query = "SELECT id, cause FROM bugs WHERE signature = ? AND cause IS NOT NULL AND id != ? ORDER BY id"
        others = db.execute(query, original.signature, number)
        twin = next((other for other, known in others if gist(json.loads(known)) == gist(trigger)), None)
        update_bug(db, number, cause=cause, found_as=json.dumps(found_as), base=base, example=example, minimised=True)
        row = db.execute("SELECT * FROM bugs WHERE id = ?", number)[0]
        db.execute("UPDATE runs SET bug = ? WHERE id = ?", number, example)
        for run in select_runs(db, "bug = ? AND id NOT IN (?, ?)", number, original.number, example):
            # The minimiser's own runs lie between the original and the trigger.
            if not explains(row, run.plan) and (run.purpose == "fuzz" or run.plan.seed != original.plan.seed):
                file_run(db, run.number, verdict_of(run))
        if twin and (kept := get_bug(db, twin)).number != number:
            db.execute("UPDATE runs SET bug = ? WHERE bug = ?", kept.number, number)
            update_bug(db, number, merged_into=kept.number)
            if kept.state == "fixed" and original.started > kept.last_seen:
                update_bug(db, kept.number, state="regressed", reason=f"showed again in {original.id}")

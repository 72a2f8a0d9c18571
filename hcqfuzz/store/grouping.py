"""Which bug a failed run belongs to: by its symptom at first, by its cause once that is known."""

import json
import sqlite3

from ..planning.plan import Plan
from ..triage.verdict import Verdict
from .bugs import update_bug
from .causes import are_forms, level, other_form, says_little
from .coverage import fuzz_runs
from .database import Database
from .runs import Run, get_run

UNFILED_PURPOSES = ("health", "bisect", "timing")  # they say nothing about the tinygrad under test, or not yet


def base_of(plan: Plan) -> str:
    return f"{plan.spec} {plan.scale} {plan.backend}"


def explains(bug: sqlite3.Row, plan: Plan) -> bool:
    return not says_little(bug["signature"]) or has_trigger(bug, plan)


def has_trigger(bug: sqlite3.Row, plan: Plan) -> bool:
    causes = [json.loads(bug[column]) for column in ("cause", "found_as") if bug[column]]

    def has(name: str, value: str) -> bool:
        own = plan.env.get(name, "")
        # An unfinished feature that fails at one level is the likeliest cause at the next.
        return level(own) == level(value) if name in plan.experimental else own.lower() == value.lower()

    has_cause = any(all(has(*setting) for setting in cause.items()) for cause in causes)
    # "Fails with plain settings" holds only for the spec whose plain settings they were.
    return has_cause and (bool(causes[0]) or bug["base"] == base_of(plan))


def bug_for(db: Database, signature: str, plan: Plan) -> int | None:
    # A bug that was merged away still knows a trigger, which leads to the one that it became.
    query = """
        SELECT * FROM bugs WHERE signature = ?1 OR (signature = ?2 AND cause IS NOT NULL)
        ORDER BY cause IS NULL, state = 'fixed', signature != ?1, id
    """
    for bug in db.execute(query, signature, other_form(signature)):
        kept = db.execute("SELECT * FROM bugs WHERE id = ?", bug["merged_into"] or bug["id"])[0]
        if not bug["cause"]:
            fits = not bug["merged_into"]
        elif are_forms(kept["signature"], signature):
            fits = explains(bug, plan)
        else:  # it was put down to another symptom's trigger. Without that, or after the fix, it is a bug of its own
            fits = kept["state"] != "fixed" and (has_trigger(bug, plan) or has_trigger(kept, plan))
        if fits:
            return int(kept["id"])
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
        merge_if_empty(db, run.bug, bug)
    return is_news


def merge_if_empty(db: Database, number: int | None, into: int | None) -> None:
    if number not in (None, into) and not db.value("SELECT 1 FROM runs WHERE bug = ?", number):
        # Those that were merged into it move along, so that none is ever more than one step from its bug.
        db.execute("UPDATE bugs SET merged_into = ?1 WHERE ?2 IN (id, merged_into) AND ?1 IS NOT NULL", into, number)


def verdict_of(run: Run) -> Verdict:
    assert run.verdict
    return Verdict(run.verdict, run.title, run.signature, run.device, run.detail)

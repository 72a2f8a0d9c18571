"""Which bug a failed run belongs to: by its symptom at first, by its cause once that is known."""

import json
import sqlite3
from collections.abc import Collection, Mapping

from ..planning.plan import Plan
from ..triage.verdict import Verdict
from .bugs import LIVE_STATES, Bug, example_run, get_bug, list_bugs, update_bug
from .causes import are_forms, gist, other_form, says_little
from .coverage import fuzz_runs
from .database import Database
from .runs import Run, get_run, select_runs

UNFILED_PURPOSES = ("health", "bisect", "timing")  # they say nothing about the tinygrad under test, or not yet


def base_of(plan: Plan) -> str:
    return f"{plan.spec} {plan.scale} {plan.backend}"


def explains(bug: sqlite3.Row, plan: Plan) -> bool:
    if not says_little(bug["signature"]):
        return True
    causes = [json.loads(bug[column]) for column in ("cause", "found_as")]
    has_cause = any(all(plan.env.get(k, "").lower() == v.lower() for k, v in cause.items()) for cause in causes)
    # "Fails with plain settings" holds only for the spec whose plain settings they were.
    return has_cause and (bool(causes[0]) or bug["base"] == base_of(plan))


def bug_for(db: Database, signature: str, plan: Plan) -> int | None:
    # A bug that was merged away still knows a trigger, which leads to the one that it became.
    query = """
        SELECT * FROM bugs WHERE signature = ?1 OR (signature = ?2 AND cause IS NOT NULL)
        ORDER BY cause IS NULL, state = 'fixed', signature != ?1, id
    """
    for bug in db.execute(query, signature, other_form(signature)):
        if explains(bug, plan) if bug["cause"] else bug["merged_into"] is None:
            while bug["merged_into"]:
                bug = db.execute("SELECT * FROM bugs WHERE id = ?", bug["merged_into"])[0]
            # A symptom that outlives the bug that it was put down to is a bug of its own.
            if bug["state"] != "fixed" or are_forms(bug["signature"], signature):
                return int(bug["id"])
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
        db.execute("UPDATE bugs SET merged_into = ? WHERE id = ?", into, number)


def refile(db: Database, run: Run, bug: int) -> None:
    """Moves a run, and its reruns, to the bug that has turned out to be behind it."""
    with db.transaction():
        db.execute("UPDATE runs SET bug = ? WHERE bug = ? AND seed = ?", bug, run.bug, run.plan.seed)
        db.execute("UPDATE bugs SET example = NULL WHERE id = ? AND example = ?", run.bug, run.number)
        merge_if_empty(db, run.bug, bug)


def verdict_of(run: Run) -> Verdict:
    assert run.verdict
    return Verdict(run.verdict, run.title, run.signature, run.device, run.detail)


def settle_cause(
    db: Database, number: int, original: Run, found_as: Mapping[str, str], trigger: Mapping[str, str], example: Run
) -> None:
    """Splits off the runs that this cause does not explain."""
    cause, base = json.dumps(dict(sorted(trigger.items()))), base_of(original.plan)
    with db.transaction():
        update_bug(db, number, cause=cause, found_as=json.dumps(found_as), base=base, minimised=True)
        update_bug(db, number, example=example.number, title=example.title, verdict=example.verdict)
        row = db.execute("SELECT * FROM bugs WHERE id = ?", number)[0]
        db.execute("UPDATE runs SET bug = ? WHERE id = ?", number, example.number)
        for run in select_runs(db, "bug = ? AND id NOT IN (?, ?)", number, original.number, example.number):
            # The minimiser's own runs lie between the original and the trigger.
            if not explains(row, run.plan) and (run.purpose == "fuzz" or run.plan.seed != original.plan.seed):
                file_run(db, run.number, verdict_of(run))


def is_case_of(db: Database, bug: Bug, other: Bug, incidental: Collection[str]) -> bool:
    more, fewer = bug.trigger or {}, other.trigger or {}
    wide, narrow = gist(more, incidental), gist(fewer, incidental)
    if are_forms(bug.signature, other.signature):
        return wide == narrow or set() < narrow < wide  # plain settings are not the same in every spec
    if other.state not in LIVE_STATES or not set() < narrow <= wide:
        return False
    if names := optimisations(db, other):  # what is wrong in one kernel may not build in the next
        return names == optimisations(db, bug)
    # Where some settings fail by themselves, the incidental ones only decide how that shows.
    return wide == narrow and bool(more.keys() & incidental) and not fewer.keys() & incidental


def optimisations(db: Database, bug: Bug) -> set[str]:
    """That it takes to show the bug."""
    replay = example_run(db, bug).plan_to_repeat.replay or {"choices": {}, "suspects": []}
    sequences = [*replay["choices"].values(), *(suspect["opts"] for suspect in replay["suspects"])]
    return {name for opts in sequences for name, _, _ in opts}


def merge_cases(db: Database, number: int, incidental: Collection[str]) -> None:
    """Merges this bug into one that it is only a case of, and likewise others into it."""
    with db.transaction():
        bug = get_bug(db, number)
        for other in list_bugs(db, "cause IS NOT NULL AND id != ?", number):
            pair = sorted((bug, other), key=lambda each: (len(each.trigger or {}), each.number))
            for kept, case in (pair, pair[::-1]):
                if is_case_of(db, case, kept, incidental):
                    db.execute("UPDATE runs SET bug = ? WHERE bug = ?", kept.number, case.number)
                    db.execute(
                        "UPDATE bugs SET merged_into = ?1 WHERE ?2 IN (id, merged_into)", kept.number, case.number
                    )
                    if kept.state == "fixed" and case.state in LIVE_STATES and case.first_seen > kept.last_seen:
                        update_bug(db, kept.number, state="regressed", reason=f"showed again as {case.id}")
                    bug = kept
                    break

"""Keeps `runs.bug` what grouping.py says that it is, under ids that stay valid."""

import json
from collections.abc import Collection
from dataclasses import asdict
from functools import lru_cache

from msgspec import convert

from ..grouping import Explanation, Fix, Grouping, Observation, headed_by, unexplained
from ..triage.verdict import Kind, Verdict
from .bugs import LIVE_STATES, Bug, blame_cards, get_bug, update_bug
from .coverage import fuzz_runs
from .database import Database
from .revisions import home_of
from .runs import FUZZING, Run, get_run, select_runs, toolchain_of

UNFILED_PURPOSES = (
    "health",
    "bisect",
    "control",
    "timing",
)  # they say nothing about the tinygrad under test, or not yet


@lru_cache(maxsize=1 << 14)
def as_explanation(facts: str) -> Explanation:
    return convert(json.loads(facts), Explanation)


def grouping(db: Database) -> Grouping:
    fixes = db.execute("SELECT key, first_run, coalesce(last_run, 1 << 62) FROM fixes JOIN bugs ON bugs.id = bug")
    explanations = db.execute("SELECT facts FROM explanations")
    return grouping_of(tuple(facts for (facts,) in explanations), tuple(Fix(*row) for row in fixes))


@lru_cache(maxsize=1)
def grouping_of(explanations: tuple[str, ...], fixes: tuple[Fix, ...]) -> Grouping:
    return Grouping(map(as_explanation, explanations), fixes)


def bug_with_key(db: Database, key: str) -> int | None:
    number: int | None = db.value("SELECT id FROM bugs WHERE key = ? AND merged_into IS NULL ORDER BY id", key)
    return number


def is_known(db: Database, failure: Observation) -> bool:
    """Whether it would join a bug that is not fixed."""
    query = "SELECT 1 FROM bugs WHERE key = ? AND merged_into IS NULL AND state != 'fixed'"
    return bool(db.value(query, grouping(db)(failure)))


def place(db: Database, run: Run, key: str) -> tuple[int | None, bool]:
    """Puts the run under the bug that has this key. Also says whether that had to be opened."""
    bug = bug_with_key(db, key)
    if is_new := bug is None and not run.plan.rerun.stripped:
        insert = "INSERT INTO bugs (key, signature, verdict, title, found_after) VALUES (?, ?, ?, ?, ?) RETURNING id"
        bug = db.value(insert, key, run.signature, run.verdict, run.title, fuzz_runs(db) + (run.purpose != "fuzz"))
    if bug != run.bug:
        db.execute("UPDATE runs SET bug = ? WHERE id = ?", bug, run.number)
        leave(db, run, bug)
    return bug, is_new


def leave(db: Database, run: Run, into: int | None) -> None:
    """A bug whose last run has left is from then on another name for the one that the run went to."""
    if run.bug is None:
        return
    if db.value("SELECT 1 FROM runs WHERE bug = ?", run.bug):
        forget = "UPDATE bugs SET example = NULL, hits = 0, tries = 0 WHERE id = ? AND example = ? AND cause IS NULL"
        db.execute(forget, run.bug, run.number)
    elif into is not None:
        was_live = db.value("SELECT state FROM bugs WHERE id = ?", run.bug) in LIVE_STATES
        # Those that were merged into it move along, so that none is ever more than one step from its bug.
        db.execute("UPDATE bugs SET merged_into = ?1 WHERE ?2 IN (id, merged_into)", into, run.bug)
        if was_live and db.value(
            "SELECT first_run <= ? FROM fixes WHERE bug = ? AND last_run IS NULL", run.number, into
        ):
            update_bug(db, into, state="regressed", reason=f"showed again as b{run.bug}")


def file_run(db: Database, number: int, found: Verdict) -> bool:
    """Gives a run its verdict, or a new one, and puts it under its bug. True if that bug is new, or back."""
    with db.transaction():
        is_fresh = db.value("SELECT verdict IS NULL FROM runs WHERE id = ?", number)
        columns = ", ".join(f"{name} = ?" for name in vars(found))
        db.execute(f"UPDATE runs SET {columns} WHERE id = ?", *vars(found).values(), number)
        run = get_run(db, number)
        if not found.is_bug or found.kind == Kind.CASES or run.purpose in UNFILED_PURPOSES:
            db.execute("UPDATE runs SET bug = NULL WHERE id = ? AND bug IS NOT NULL", number)
            return False
        bug, is_new = place(db, run, grouping(db)(run.observation))
        return is_new or bool(bug and is_fresh and seen_again(db, get_bug(db, bug), run))


def seen_again(db: Database, bug: Bug, run: Run) -> bool:
    """True if that brings it back."""
    if bug.blamed_cards and not set(bug.blamed_cards.split()) & set(run.labels):
        blame_cards(db, bug.number, None)  # it was only rare
    if run.purpose in FUZZING and bug.minimised and bug.trigger is None:  # it never showed again, and gets another try
        update_bug(db, bug.number, minimised=False, example=run.number)
    if is_back := bug.state == "fixed" and (toolchain := toolchain_of(db, run)).is_tree_of(home_of(db, bug.number)):
        update_bug(db, bug.number, state="regressed", reason=f"showed again in {run.id}, on {toolchain.revision}")
    return is_back


def explain(db: Database, explanation: Explanation) -> None:
    """Keeps what an experiment has shown, and moves the runs that are grouped otherwise in its light."""
    with db.transaction():
        before, run = grouping(db), get_run(db, explanation.of.run)
        db.execute("REPLACE INTO explanations VALUES (?, ?)", run.number, json.dumps(asdict(explanation)))
        after = grouping(db)
        if after.key(explanation) == headed_by(run.number) and explanation.example:
            take_over_id(db, run, explanation, get_run(db, explanation.example))
        moved = [each for each in before.by_run.values() if before.key(each) != after.key(each)]
        regroup(db, {each.of.symptom for each in (explanation, *moved)}, last=run.number)


def take_over_id(db: Database, run: Run, explanation: Explanation, example: Run) -> None:
    """An id stays with the failure that was looked into. The runs that its trigger does not explain get a new one."""
    key = headed_by(run.number)
    db.execute("UPDATE bugs SET key = ? WHERE id = ? AND key = ?", key, run.bug, unexplained(run.symptom))
    if bug := place(db, run, key)[0]:
        trigger = json.dumps(explanation.trigger, sort_keys=True)
        update_bug(db, bug, cause=trigger, minimised=True, example=example.number)
        update_bug(db, bug, signature=example.signature, verdict=example.verdict, title=example.title)


def regroup(db: Database, symptoms: Collection[str], last: int = 0) -> None:
    """The run `last` moves last, so that a bug which loses all its runs follows that one."""
    group = grouping(db)
    keys = dict(map(tuple, db.execute("SELECT id, key FROM bugs")))
    query = "bug IS NOT NULL AND symptom IN (SELECT value FROM json_each(?)) ORDER BY id = ?, id"
    for run in select_runs(db, query, json.dumps(list(symptoms)), last):
        if (key := group(run.observation)) != keys.get(run.bug):
            place(db, run, key)


def rename_symptom(db: Database, old: Run, found: Verdict) -> list[Run]:
    """Triage words it in a new way. Its bugs keep their ids and all that is known of them. Returns its runs."""
    is_taken = "SELECT 1 FROM runs WHERE bug IS NOT NULL AND symptom = ? AND signature != ?"
    if found.is_bug and not db.value(is_taken, found.symptom, old.signature):
        db.execute("UPDATE bugs SET key = ? WHERE key = ?", unexplained(found.symptom), unexplained(old.symptom))
        rename = "UPDATE bugs SET signature = ?, verdict = ?, title = ? WHERE signature = ?"
        db.execute(rename, found.signature, found.verdict, found.title, old.signature)
        for place in ("$.of.symptom", "$.joins.symptom"):
            rename = "UPDATE explanations SET facts = json_set(facts, ?1, ?2) WHERE json_extract(facts, ?1) = ?3"
            db.execute(rename, place, found.symptom, old.symptom)
    return select_runs(db, "signature = ?", old.signature)


def known_triggers(db: Database) -> list[Explanation]:
    """The triggers of the bugs that are not fixed, the simplest first."""
    group = grouping(db)
    keys = {key for (key,) in db.execute("SELECT key FROM bugs WHERE state != 'fixed' AND merged_into IS NULL")}
    known = [each for each in group.by_run.values() if each.trigger is not None and group.key(each) in keys]
    return sorted(known, key=lambda each: (len(each.trigger or {}), each.of.run))


def other_forms(db: Database, bug: Bug) -> list[tuple[Run, dict[str, str]]]:
    """The failures that experiments have put down to it, each with the fewest settings that it is known to need."""
    query = "SELECT explanations.facts FROM explanations CROSS JOIN runs ON id = run WHERE bug = ?"
    return [
        (run := get_run(db, each.example), each.trigger if each.found_as is not None else run.plan.case.changed)
        for each in (as_explanation(facts) for (facts,) in db.execute(query, bug.number))
        if each.trigger is not None and each.example and each.example != bug.example
    ]

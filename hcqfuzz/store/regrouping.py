"""Splits and merges bugs once their causes are known."""

import json
from collections.abc import Collection, Mapping

from .bugs import LIVE_STATES, Bug, example_run, get_bug, list_bugs, update_bug
from .causes import are_forms, gist, says_little
from .database import Database
from .grouping import base_of, explains, file_run, merge_if_empty, verdict_of
from .runs import Run, select_runs


def refile(db: Database, run: Run, bug: int) -> None:
    """Moves a run, and its reruns, to the bug that has turned out to be behind it."""
    with db.transaction():
        bug = get_bug(db, bug).number  # which another worker may have merged by now
        db.execute("UPDATE runs SET bug = ? WHERE bug = ? AND seed = ?", bug, run.bug, run.plan.seed)
        db.execute("UPDATE bugs SET example = NULL WHERE id = ? AND example = ?", run.bug, run.number)
        merge_if_empty(db, run.bug, bug)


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
        return wide == narrow or set() < fewer.items() <= more.items()  # plain settings are not the same in every spec
    if other.state not in LIVE_STATES or not set() < narrow <= wide:
        return False
    run, others_run = example_run(db, bug), example_run(db, other)
    if run.plan.backend != others_run.plan.backend:
        return False
    if names := optimisations(others_run):  # what is wrong in one kernel may not build in the next
        own = optimisations(run)  # which are not known if it crashed under drawn ones
        return names <= own if own else bool(wide == narrow and more.keys() & incidental)
    if any(more.get(name) != fewer[name] for name in fewer.keys() & incidental):
        return False  # it explains another symptom only where all that it needs is there
    is_after_effect = says_little(other.signature) and 0 < steps_done(others_run) <= steps_done(run)
    is_unfinished = set() < set(other.experimental) <= set(bug.experimental)
    return bool(is_unfinished or is_after_effect or (wide == narrow and more.keys() - fewer.keys()))


def steps_done(run: Run) -> float:
    return max((step or 0 for step, _, _ in run.facts.get("steps", [])), default=0)


def optimisations(run: Run) -> set[str]:
    """That it took to make the run fail."""
    sequences = [*(run.plan.replay or {}).get("choices", {}).values(), *(s["opts"] for s in run.suspects)]
    return {name for opts in sequences for name, _, _ in opts}


def merge(db: Database, case: Bug, kept: Bug) -> None:
    sightings = select_runs(db, "bug = ? AND signature = ? AND purpose = 'fuzz'", case.number, case.signature)
    db.execute("UPDATE runs SET bug = ? WHERE bug = ?", kept.number, case.number)
    merge_if_empty(db, case.number, kept.number)
    if kept.state == "fixed" and case.state in LIVE_STATES and case.first_seen > kept.last_seen:
        update_bug(db, kept.number, state="regressed", reason=f"showed again as {case.id}")
    if not are_forms(case.signature, kept.signature):  # those without the trigger had another cause
        for run in sightings:
            file_run(db, run.number, verdict_of(run))


def merge_cases(db: Database, number: int, incidental: Collection[str]) -> None:
    """Merges this bug into one that it is only a case of, and likewise others into it."""
    with db.transaction():
        bug = get_bug(db, number)  # which another worker may have merged by now
        for other in list_bugs(db, "cause IS NOT NULL AND id != ?", bug.number):
            pair = sorted((bug, other), key=lambda each: (len(each.trigger or {}), each.number))
            for kept, case in (pair, pair[::-1]):
                if is_case_of(db, case, kept, incidental):
                    merge(db, case, kept)
                    bug = kept
                    break

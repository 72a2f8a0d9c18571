"""Properties of the function from observations to groups, and of the store that keeps its result."""

import re
from collections import defaultdict
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from hcqfuzz.execution.toolchain import Toolchain
from hcqfuzz.grouping import Explanation, Grouping, Observation
from hcqfuzz.planning.case import Case
from hcqfuzz.planning.catalog import Catalog
from hcqfuzz.planning.plan import Plan, Process
from hcqfuzz.store.bugs import get_bug, list_bugs
from hcqfuzz.store.database import Database
from hcqfuzz.store.filing import explain, file_run, regroup
from hcqfuzz.store.runs import begin_run, get_run
from hcqfuzz.triage.verdict import verdict

VERDICTS = [verdict("hang", "stuck"), verdict("wrong-result", "loss"), verdict("non-finite", "loss")]
VERDICTS += [verdict("crash", "KeyError"), verdict("crash", "OSError")]
SETTINGS = st.dictionaries(st.sampled_from(["A", "B", "NEW", "ROWS"]), st.sampled_from("12"))
# A failure, and perhaps which of its settings it turned out to need.
FAILURES = st.lists(
    st.tuples(st.sampled_from(VERDICTS), SETTINGS, st.none() | st.sets(st.sampled_from(["A", "B", "NEW", "ROWS"]))),
    max_size=8,
)
TOOLCHAIN = Toolchain("/lab", True, "1", None, "hash", "cc", {}, "/lab")


def explained(observation, names, incidental=("ROWS",)):
    trigger = {name: value for name, value in observation.settings.items() if name in names}
    return Explanation(observation, trigger, trigger, list(incidental), platform="here", example=observation.run)


def partition(keys):
    groups = defaultdict(set)
    for run, key in keys.items():
        groups[key].add(run)
    return {frozenset(group) for group in groups.values()}


@settings(max_examples=60)
@given(FAILURES, st.randoms())
def test_the_order_of_arrival_does_not_matter_no_id_is_lost_and_grouping_again_changes_nothing(failures, random):
    db, steps = Database(Path("absent"), create=False), []
    for found, env, names in failures:
        plan = Plan("Spec", 0, Case(env, ["true"], env, ["NEW"] * ("NEW" in env)), Process(1))
        steps.append([(begin_run(db, 0, "fuzz", plan, ["CPU"], TOOLCHAIN), found), *[names] * (names is not None)])
    runs, explanations, ids = {id(own): own[0][0] for own in steps}, [], set()
    while waiting := [own for own in steps if own]:
        own = random.choice(waiting)
        if isinstance(step := own.pop(0), tuple):
            file_run(db, *step)
        else:
            explanations.append(explained(get_run(db, runs[id(own)]).observation, step))
            explain(db, explanations[-1])
        ids |= {bug.number for bug in list_bugs(db)}
    stored = [get_run(db, number) for number in runs.values()]
    random.shuffle(explanations)
    at_once = {run.number: Grouping(explanations)(run.observation) for run in stored}
    assert partition({run.number: run.bug for run in stored}) == partition(at_once)
    assert {get_bug(db, number).number for number in ids} == {run.bug for run in stored}
    regroup(db, {run.symptom for run in stored})
    assert [get_run(db, run.number) for run in stored] == stored


def test_two_failures_that_were_each_put_down_to_the_other_are_one_bug():
    one, other = (Observation(run, f"symptom {run}", settings={"A": "1"}) for run in (1, 2))
    group = Grouping([Explanation(one, {"A": "1"}, joins=other), Explanation(other, {"A": "1"}, joins=one)])
    assert group(one) == group(other)


def test_programs_with_one_complaint_are_one_bug_if_one_needs_all_that_the_other_does():
    programs = ["bad: shard pad slice", "bad: shard pad", "bad: shard sort", "worse: shard pad sum", "bad: shard"]
    known = [
        Explanation(Observation(run, text), {}, complaint=text.split()[0], ingredients=text.split()[1:])
        for run, text in enumerate(programs)
    ]
    assert [Grouping(known)(each.of) for each in known] == ["run 1", "run 1", "run 2", "run 3", "run 4"]


def test_the_findings_are_distinct_bugs():
    page, spec = Path(__file__).parent.parent / "docs/findings.md", Catalog().spec("TrainBertShort")
    rows = re.findall(r"(?m)^\| `?([\w-]+)`? \| (?:(`[^|]*) \| )?`(\w+=[^`]*)`[^|]*\|[^|]*\|$", page.read_text())
    failures = []
    for run, (name, symptom, trigger) in enumerate(rows, 1):
        env = dict(setting.split("=") for setting in trigger.split())
        experimental = [name for name in env if {name, f"{name}={env[name]}"} & {*spec.experimental}]
        failures.append(Observation(run, f"{name}: {symptom or trigger}", False, env, experimental))
    group = Grouping([explained(each, each.settings, spec.incidental) for each in failures])
    assert len(set(map(group, failures))) == len(rows) >= 17

"""Puts a failure down to a known bug, if it goes away when only that bug's trigger is taken away."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from ..devices.spec import DeviceSpec
from ..grouping import Explanation
from ..planning.case import Replay
from ..planning.plan import Plan
from ..store.filing import explain, known_triggers
from ..store.runs import Run
from ..triage.verdict import Kind
from .trials import Trials

OF_BAD_CODE = ("wrong-result", "non-finite", "crash", "device-fault")
MOST_TRIGGERS = 3


def command_of(run: Run) -> str:
    return json.dumps(run.plan.case.cmd)


def triggers_in(triggers: Sequence[Explanation], run: Run) -> list[Explanation]:
    """The triggers of other bugs that could be behind this failure."""
    case, backend = run.plan.case, run.plan.process.backend
    return [
        known
        for known in triggers
        if known.can_explain_others and not known.optimisations and not known.joins
        if known.of.base.endswith(f" {backend}")
        and known.applies_to(command_of(run))
        and known.is_in(case.changed, case.experimental)
    ][:MOST_TRIGGERS]


def goes_away(trials: Trials, without: Plan) -> bool:
    """A pass alone would also put down to anything a failure that comes and goes, so it has to show again, too."""
    passed = trials.look_for([without], 1)[0].passes
    return bool(passed and trials.look_for([trials.original.plan_to_repeat], 1)[0].hits)


def trace_to_trigger(
    trials: Trials, plan_with: Callable[[Mapping[str, str]], Plan | None], incidental: Collection[str]
) -> bool:
    original, db = trials.original, trials.runner.db
    for known in triggers_in(known_triggers(db), original):
        changed, names = original.plan.case.changed, (known.trigger or {}).keys()
        taken = names - {*known.incidental, *incidental}
        without = taken and plan_with({name: value for name, value in changed.items() if name not in taken})
        if without and goes_away(replace(trials, cached=True), without):
            trigger = {name: changed[name] for name in names}
            explain(db, Explanation(original.observation, trigger, example=original.number, joins=known.of))
            return True
    return False


def trace_to_kernel(trials: Trials, kind: DeviceSpec) -> bool:
    """Repeats the run with each chosen optimisation checked, and then without one that proves faulty.

    Nearly any setting changes which kernels there are, and how they are optimised. Minimising settings alone would
    give one faulty optimisation another trigger, and so another bug, every time.
    """
    original, plan, trials = trials.original, trials.original.plan_to_repeat, replace(trials, cached=True)
    is_vague = original.verdict in OF_BAD_CODE and original.kind == Kind.VAGUE and not plan.rerun.expected_digest
    if not is_vague or original.suspects or not original.facts.kernels:
        return False
    by_heuristic = not plan.case.choices and not plan.case.is_on("RANDOM_OPTS")
    if by_heuristic and not trials.look_for([plan.with_settings(kind, {"NOOPT": "1"})], 1)[0].passes:
        return False
    # Compile workers may not run kernels.
    plan, replay = plan.with_settings(kind, {"PARALLEL": "0"}).with_rerun(altered=True), Replay(plan.case.choices)
    checking = plan.with_case(replay=replace(replay, check=True))
    faulty = None if trials.tally(checking).tries else trials.try_once(checking)
    if not (faulty and faulty.bug and faulty.kind == Kind.OPTIMISATION and faulty.facts.failure):
        return False
    repaired = plan.with_case(replay=replace(replay, check=True, repair=faulty.facts.failure.event["culprit"]))
    # Not to be paused in between, since which optimisation is faulty is not kept.
    if not goes_away(replace(trials, before_run=lambda: None), repaired):
        return False
    explain(trials.runner.db, Explanation(original.observation, joins=faulty.observation))
    return True

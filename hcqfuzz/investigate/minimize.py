"""Takes a failure down to the settings that it needs, and then to the smallest run that shows it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..devices.spec import DeviceSpec
from ..errors import UserError
from ..grouping import Explanation
from ..planning.case import Replay
from ..planning.knobs import Request, Settings, Table
from ..planning.plan import Plan, make_plan, on_device
from ..planning.spec import KnobSpec, TestSpec
from ..store.bugs import Bug, example_run, get_bug, unminimised_like, update_bug
from ..store.database import Database
from ..store.filing import explain
from ..store.runs import Run, get_run, keep_script
from .guesses import Items, guesses
from .known import command_of, trace_to_kernel, trace_to_trigger
from .odds import runs_needed
from .reduction import needed_items
from .scripts import refusal, with_script
from .trials import Trials

# The risk of keeping a setting that a flaky failure does not need, which would make it a bug of its own.
RISK = 0.02
MOST_SMALLER_VALUES = 3


def minimize_all(db: Database, bug: Bug, minimize_one: Callable[[Bug], None]) -> list[int]:
    """Then the runs that its trigger does not explain, or the faulty kernel behind it. Returns those other bugs."""
    symptom, waiting, done = example_run(db, bug).symptom, [bug] * (bug.trigger is None), []
    while waiting:
        minimize_one(waiting[0])
        done.append(waiting[0].number)
        waiting = unminimised_like(db, [symptom, example_run(db, get_bug(db, bug.number)).symptom])
    return sorted({get_bug(db, number).number for number in done} - {get_bug(db, bug.number).number})


def ask_known(trials: Trials, spec: type[TestSpec] | None, kind: DeviceSpec) -> bool:
    """The quick part of minimising. True if it settles the matter."""
    plan_with = Minimiser(trials, trials.original.plan_to_repeat, spec, kind, 1).plan_with
    if found := trace_to_trigger(trials, plan_with, spec.incidental if spec else ()):
        trials.forget()
    return found


def minimize(trials: Trials, bug: Bug, spec: type[TestSpec] | None, kind: DeviceSpec) -> None:
    db, original = trials.runner.db, trials.original
    if ask_known(trials, spec, kind) or trace_to_kernel(trials, kind):
        return trials.forget()
    plan = original.plan_to_repeat
    if example := example_with_script(quick := Minimiser(replace(trials, cached=True), plan, spec, kind, 1)):
        update_bug(db, bug.number, hits=1, tries=1)  # in the run that was recorded
        found_as = example.plan.case.changed
        return conclude(trials, spec, found_as, quick.lower_sizes(found_as), example)
    confirmed = trials.confirm(plan)
    if not confirmed.hits + confirmed.passes and trials.last and not trials.last[0].failed:
        trials.forget()
        raise UserError(f"{bug.id} could not be tried: {trials.last[0].title}")
    update_bug(db, bug.number, hits=confirmed.hits, tries=confirmed.tries)
    if not confirmed.hits:
        update_bug(db, bug.number, minimised=True)
        return trials.forget()
    passes = runs_needed(confirmed.hits, confirmed.hits + confirmed.passes, RISK) if confirmed.passes else 1
    # A failure that comes and goes may be the compiler's, and a cache would keep its good moments.
    trials = replace(trials, cached=not confirmed.passes)
    found_as, trigger, smallest = Minimiser(trials, plan, spec, kind, passes).minimise()
    example = get_run(db, trials.tally(smallest).run or confirmed.run or 0)
    if (reason := get_run(db, original.number).facts.no_script) and found_as == plan.case.changed:
        keep_script(db, example.number, no_script=reason)  # a second search would take as long, for nothing
    return conclude(trials, spec, found_as, trigger, example)


def example_with_script(minimiser: Minimiser) -> Run | None:
    """A run with at most one changed setting is nearly minimal, and with a script there is no use in a smaller one."""
    trials, case = minimiser.trials, minimiser.plan.case
    if case.programs or len(case.changed) > 1 or refusal(run := trials.original):
        return None
    if case.changed:
        plain = minimiser.plan_with({})
        if not plain or not ((tally := trials.look_for([plain], 1)[0]).run or tally.passes):
            return None
        run = get_run(trials.runner.db, tally.run or run.number)
    return with_script(trials, run, minimiser.kind)


def conclude(
    trials: Trials, spec: type[TestSpec] | None, found_as: dict[str, str], trigger: dict[str, str], example: Run
) -> None:
    original = trials.original
    sequences = [*example.plan.case.choices.values(), *(suspect.opts for suspect in example.suspects)]
    explanation = Explanation(
        *(original.observation, trigger, found_as),
        incidental=list(spec.incidental if spec else ()),
        optimisations=sorted({name for opts in sequences for name, _, _ in opts}),
        needs_program=bool(original.plan.case.programs),
        command=command_of(original),
        platform=f"{trials.runner.toolchain.source_hash} {original.plan.process.backend}",
        example=example.number,
    )
    explain(trials.runner.db, explanation)
    trials.forget()


class Minimiser:
    def __init__(self, trials: Trials, plan: Plan, spec: type[TestSpec] | None, kind: DeviceSpec, passes: int) -> None:
        self.trials, self.plan, self.kind, self.passes = trials, plan, kind, passes
        self.spec = spec if spec and issubclass(spec, KnobSpec) else None
        self.knobs = self.spec.knobs if self.spec else ()
        self.sizes = {name for group in (self.spec.smallest if self.spec else ()) for name in group}
        self.request = Request(plan.scale, plan.cards_offered, {}, True, plan.process.memory_limit, plan.card_memory)
        for knob in self.knobs:  # a value that was plain when the run was stored may not be so today
            changed, stored = self.plan.case.changed, plan.case.env.get(knob.name)
            if stored and knob.name not in changed and self.resolved(changed).get(knob.name, "") != stored:
                self.plan = self.plan.with_case(changed=changed | {knob.name: stored})

    def minimise(self) -> tuple[dict[str, str], dict[str, str], Plan]:
        """The needed settings, the same with their sizes lowered, and the smallest plan that has those."""
        if replay := self.plan.case.choices and self.plan.case.replay:  # usually they only tie it down
            without = self.altered(self.plan, replay=replace(replay, choices={}))
            self.plan = without if self.fail([without])[0] else self.plan
        if len(programs := self.plan.case.programs) > 1:
            before = self.needed(list(enumerate(programs[:-1])), lambda some: self.after([each for _, each in some]))
            self.plan = self.after([each for _, each in before])
        has_choices = bool(self.plan.case.choices)
        # Most of the time goes to trials that pass, so they get settings that make them quick.
        quick = {} if has_choices else self.harmless(self.savings(), self.plan.case.changed, override=True)
        # In the table's order, where a knob comes after those that its values depend on.
        order = [knob.name for knob in self.knobs]
        settings = [item for item in self.plan.case.changed.items() if item[0] not in quick]
        settings.sort(key=lambda item: [*order, item[0]].index(item[0]))
        found_as = dict(self.needed(self.shortcut(settings, quick), lambda some: self.plan_with(quick | dict(some))))
        if quick and not self.fail([self.plan_with(found_as)])[0]:
            found_as |= self.needed([*quick.items()][::-1], lambda some: self.plan_with(found_as | dict(some)))
        trigger = self.lower_sizes(found_as)
        if has_choices:  # a smaller model has other kernels, which they would not reach
            return found_as, trigger, self.needed_kernels(self.plan_with(trigger) or self.plan)
        smallest = self.harmless(self.spec.smallest if self.spec else (), trigger, override=False)
        return found_as, trigger, self.plan_with(smallest | trigger) or self.plan

    @staticmethod
    def altered(plan: Plan, **changes: Any) -> Plan:
        other = plan.with_case(**changes)
        return plan if other == plan else other.with_rerun(altered=True)

    def after(self, programs: list[str]) -> Plan:
        return self.altered(self.plan, programs=[*programs, self.plan.case.programs[-1]])

    def resolved(self, settings: Mapping[str, str]) -> Settings:
        return Table(self.knobs, (), self.kind, self.request).resolve(settings)[0]

    def savings(self) -> list[Mapping[str, object]]:
        settings = self.resolved(self.plan.case.changed)
        savers = [knob for knob in self.knobs if knob.saves_time and knob.when(settings)]
        less_work = {knob.name: value for knob in savers for value in knob.other_values(settings)}
        return [self.spec.shortest, less_work] if self.spec else []

    def harmless(self, groups: Sequence[Mapping[str, object]], kept: dict[str, str], override: bool) -> dict[str, str]:
        """The settings of as many of these groups as the failure survives, beside the settings `kept`."""

        def joined(some: Sequence[Mapping[str, object]]) -> dict[str, str]:
            return {name: str(value) for group in some for name, value in group.items() if override or name not in kept}

        def survives(some: Sequence[Mapping[str, object]]) -> bool:
            plan, before = self.plan_with(kept | joined(some)), self.plan_with(kept)
            return plan == before or self.fail([plan])[0]

        if survives(groups):
            return joined(groups)
        taken: list[Mapping[str, object]] = []
        for group in groups:
            taken += [group] * survives([*taken, group])
        return joined(taken)

    def shortcut(self, settings: Items, quick: dict[str, str]) -> Items:
        """Fewer settings that still fail, if any guess does. Nearly plain runs come mostly from the cache."""
        tried = guesses(
            self.trials.runner.db, self.trials.original, settings, self.spec.incidental if self.spec else ()
        )
        return next((guess for guess in tried if self.fail([self.plan_with(quick | dict(guess))])[0]), settings)

    def fail(self, plans: Sequence[Plan | None]) -> list[bool]:
        tallies = iter(self.trials.look_for([plan for plan in plans if plan], self.passes))
        return [plan is not None and next(tallies).hits > 0 for plan in plans]

    def needed(self, items: Sequence[Any], plan_of: Callable[[list[Any]], Plan | None]) -> list[Any]:
        return needed_items(items, lambda subsets: self.fail([plan_of(some) for some in subsets]), self.trials.jobs)

    def plan_with(self, settings: Mapping[str, str]) -> Plan | None:
        """Everything else is plain, which for a spec without knobs means unset. None if that is no valid plan."""
        plan = self.plan
        try:
            if self.spec:
                fresh = make_plan(self.spec, self.kind, plan.seed, replace(self.request, pins=settings))
                plan = replace(
                    plan, process=replace(plan.process, cards=fresh.process.cards, needs=fresh.process.needs)
                )
                return self.altered(
                    plan, **{name: getattr(fresh.case, name) for name in ("env", "changed", "experimental")}
                )
            kept = {name: value for name, value in plan.case.env.items() if name not in plan.case.changed}
            env = {"DEV": self.kind.target, **kept, **settings}
            other = self.altered(plan, env=env, changed=dict(settings))
            return on_device(other.with_rerun(stripped=env != plan.case.env), self.kind)
        except UserError:
            return None

    def lower_sizes(self, trigger: dict[str, str]) -> dict[str, str]:
        """Lowers sizes, so that a fault found with GPUS=4 and again with GPUS=3 is one bug with GPUS=2."""
        for knob in (knob for knob in self.knobs if knob.name in self.sizes & trigger.keys()):
            plain = self.resolved({name: value for name, value in trigger.items() if name != knob.name})
            lower = sorted(int(v) for v in knob.other_values(plain) if int(v) < int(trigger[knob.name]))
            tried = (trigger | {knob.name: str(value)} for value in lower[:MOST_SMALLER_VALUES])
            trigger = next((settings for settings in tried if self.fail([self.plan_with(settings)])[0]), trigger)
        return trigger

    def needed_kernels(self, plan: Plan) -> Plan:
        """Which of BEAM's choices matter, and which optimisations of those."""
        replay = plan.case.replay or Replay()

        def choosing(choices: Mapping[str, Any]) -> Plan:
            return self.altered(plan, replay=replace(replay, choices=dict(choices)))

        choices = dict(self.needed(list(replay.choices.items()), lambda some: choosing(dict(some))))
        for kernel, opts in choices.items():
            numbered = list(enumerate(opts))  # the same optimisation may be there twice
            kept = self.needed(numbered, lambda some, k=kernel: choosing(choices | {k: [opt for _, opt in some]}))  # type: ignore[misc]
            choices[kernel] = [opt for _, opt in kept]
        return choosing(choices)

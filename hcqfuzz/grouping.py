"""Which failures are one bug. A pure function of what was observed and what experiments have shown."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple


@dataclass(frozen=True)
class Observation:
    """What grouping needs to know of a failed run."""

    run: int
    symptom: str
    names_cause: bool = False
    settings: dict[str, str] = field(default_factory=dict)
    experimental: list[str] = field(default_factory=list)
    base: str = ""  # its spec, scale and kind of device, which decide what is plain
    repeats: int | None = None


@dataclass(frozen=True)
class Explanation:
    """What experiments have shown about one failure."""

    of: Observation
    trigger: dict[str, str] | None = None
    found_as: dict[str, str] | None = None  # the trigger before its sizes were lowered
    incidental: list[str] = field(default_factory=list)  # its spec's settings that only decide where it shows
    optimisations: list[str] = field(default_factory=list)  # that it needs as well
    needs_program: bool = False
    command: str = ""
    platform: str = ""  # the tinygrad and the kind of device that it was minimised on
    example: int | None = None  # the smallest run that shows it
    joins: Observation | None = None  # it went away when only the trigger of that failure was taken away
    broken_cards: str = ""  # it showed only on these, which failed their health test
    culprit: str = ""  # the place in tinygrad that experiments on its script have shown to give wrong values
    complaint: str = ""  # an error that says only where the fault was noticed
    ingredients: list[str] = field(default_factory=list)  # of its smallest program, which that error needs

    def gist(self, incidental: Collection[str] = ()) -> set[tuple[str, str]]:
        """What is incidental counts only if there is nothing else."""
        trigger = self.trigger or {}
        return {(name, level(trigger[name])) for name in trigger.keys() - {*self.incidental, *incidental} or trigger}

    @property
    def can_explain_others(self) -> bool:
        """Nearly any failure goes away with its shapes or its program, so taking those away shows nothing."""
        return bool((self.trigger or {}).keys() - self.incidental) and not self.needs_program

    def is_in(self, settings: Mapping[str, str], experimental: Collection[str]) -> bool:
        def has(name: str, value: str) -> bool:
            own = settings.get(name, "")
            # An unfinished feature that fails at one level is the likeliest cause at the next.
            return level(own) == level(value) if name in experimental else own.lower() == value.lower()

        forms = (form for form in (self.trigger, self.found_as) if form is not None)
        return any(all(has(*setting) for setting in form.items()) for form in forms)

    def is_part_of(self, other: Explanation) -> bool:
        """Whether the other program has all its ingredients. One alone is in too many programs to mean much."""
        return len(self.ingredients) > 1 and {*self.ingredients} <= {*other.ingredients}

    def applies_to(self, command: str) -> bool:
        return command == self.command or bool((self.trigger or {}).keys() & self.of.experimental)


class Fix(NamedTuple):
    """The runs during which a group counted as fixed."""

    key: str
    first_run: int
    last_run: int


def level(value: str) -> str:
    return "some" if re.fullmatch(r"[1-9]\d*", value) else value.lower()


def size(each: Explanation) -> tuple[int, ...]:
    return len(each.gist()), len(each.trigger or {}), len(each.ingredients), each.of.run


def headed_by(run: int) -> str:
    return f"run {run}"


def unexplained(symptom: str) -> str:
    return f"symptom {symptom}"


class Grouping:
    """Called with a failure, it gives the key of its group."""

    def __init__(self, explanations: Iterable[Explanation], fixes: Iterable[Fix] = ()) -> None:
        self.by_run, self.fixes = {each.of.run: each for each in explanations}, defaultdict[str, list[Fix]](list)
        for fix in fixes:
            self.fixes[fix.key].append(fix)
        minimised = (each for each in self.by_run.values() if each.trigger is not None)
        self.by_symptom: dict[str, list[Explanation]] = defaultdict(list)
        self.parents: dict[int, Explanation] = {}
        wide: list[Explanation] = []
        by_culprit: dict[str, Explanation] = {}
        by_complaint: dict[str, list[Explanation]] = defaultdict(list)
        # The simplest first, so that a bug is known by its simplest trigger.
        for this in sorted(minimised, key=size):
            same = (other for other in self.by_symptom[this.of.symptom] if self.is_same_fault(other, this))
            causing = (other for other in (wide if this.platform else ()) if self.causes(other, this))
            kin = [by_culprit.setdefault(this.culprit, this)] if this.culprit else []
            kin += [other for other in by_complaint[this.complaint] if other.is_part_of(this)]
            akin = (other for other in kin if other is not this and not self.is_fixed_at(other, this.of.run))
            if not this.joins and (parent := next(chain(same, causing, akin), None)):
                self.parents[this.of.run] = parent
            by_complaint[this.complaint] += [this] * bool(this.complaint)
            self.by_symptom[this.of.symptom].append(this)
            wide += [this] * this.can_explain_others

    def __call__(self, failure: Observation) -> str:
        own = self.by_run.get(failure.run) or self.by_run.get(failure.repeats or 0)
        is_own = (
            own and own.of.symptom == failure.symptom and (own.of.run == failure.run or self.holds_at(own, failure.run))
        )
        found = own if is_own else self.covering(failure)
        return self.key(found) if found else unexplained(failure.symptom)

    def covering(self, failure: Observation) -> Explanation | None:
        alike = [each for each in self.by_symptom.get(failure.symptom, ()) if self.holds_at(each, failure.run)]
        # "Fails with plain settings" holds only for the spec whose plain settings they were.
        by_trigger = (
            e
            for e in alike
            if e.is_in(failure.settings, failure.experimental) and (e.trigger or e.of.base == failure.base)
        )
        by_name = (each for each in alike if failure.names_cause and not self.is_borrowed(each))
        return next(by_trigger, None) or next(by_name, None)

    def is_same_fault(self, simpler: Explanation, this: Explanation) -> bool:
        if not self.holds_at(simpler, this.of.run):
            return False
        has_trigger = simpler.gist(this.incidental) == this.gist(simpler.incidental) or bool(
            simpler.trigger and simpler.is_in(this.trigger or {}, this.of.experimental)
        )
        return has_trigger or (this.of.names_cause and not self.is_borrowed(simpler))

    def causes(self, simpler: Explanation, this: Explanation) -> bool:
        """A trigger is minimal, so the failure goes away with any part of it."""
        has_trigger = simpler.is_in(this.trigger or {}, this.of.experimental) and set(simpler.optimisations) <= set(
            this.optimisations
        )
        comparable = simpler.platform == this.platform and simpler.applies_to(this.command)
        return has_trigger and comparable and not self.is_fixed_at(simpler, this.of.run)

    def head(self, this: Explanation) -> Explanation:
        passed = {this.of.run}
        while parent := self.parents.get(this.of.run) or (this.joins and self.by_run.get(this.joins.run)):
            if parent.of.run in passed:  # each of two was put down to the other
                return min(this, parent, key=lambda each: each.of.run)
            passed.add((this := parent).of.run)
        return this

    def key(self, this: Explanation) -> str:
        head = self.head(this)
        if head.broken_cards:  # apart, so that a broken card does not hide a real bug with the same symptom
            return f"cards {head.broken_cards} {head.of.symptom}"
        if head.joins and head.joins.run not in self.by_run:
            alike = (each for each in self.by_symptom.get(head.joins.symptom, ()) if not self.head(each).joins)
            return (
                headed_by(self.head(found).of.run) if (found := next(alike, None)) else unexplained(head.joins.symptom)
            )
        return headed_by(head.of.run)

    def is_borrowed(self, this: Explanation) -> bool:
        """It was put down to the trigger of another symptom."""
        head = self.head(this)
        return (head.joins or head.of).symptom != this.of.symptom

    def holds_at(self, this: Explanation, run: int) -> bool:
        """What outlives the fix of the bug that it was put down to is a bug of its own."""
        return not self.is_borrowed(this) or not self.is_fixed_at(this, run)

    def is_fixed_at(self, this: Explanation, run: int) -> bool:
        return any(fix.first_run <= run <= fix.last_run for fix in self.fixes.get(self.key(this), ()))

"""Gives the daemon's workers their plans: random seeds, without those that would only meet a known failure again."""

import math
import random
import sqlite3
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice

from ..devices.spec import DeviceSpec
from ..errors import UserError
from ..planning.knobs import Knob, Request, Table
from ..planning.plan import Plan, make_plan
from ..planning.spec import KnobSpec, TestSpec
from ..store.coverage import offer_values
from ..store.database import Database
from ..store.history import History, Tried, Trigger

EXPERIMENTAL_SHARE = 0.15  # of the time, at most
MOST_SEEDS, CANDIDATES = 100, 4  # that are drawn for one plan, and that are compared
SUSPECT_FAILURES = 2  # a setting is avoided once so many runs have failed with it, and none has passed
CACHED_COST = 0.22  # of a run that finds everything in the cache, against one that finds nothing


class Outlook:
    """What the runs so far mean for one spec's next plan."""

    def __init__(self, spec: type[TestSpec], runs: Sequence[Tried], triggers: Sequence[Trigger], request: Request):
        own = [run for run in runs if run.spec == spec.__name__]
        self.pins, self.knobs = request.pins, {knob.name: knob for knob in getattr(spec, "knobs", ())}
        self.tries = Counter(setting for run in own for setting in run.changed.items())
        self.sound = {setting for run in own if run.passed for setting in run.changed.items()}
        # A trigger that every plan has cannot be avoided.
        self.triggers = [trigger.settings for trigger in triggers if trigger.settings.keys() - self.pins.keys()]
        unexplained = [run for run in own if run.failed and not any(trigger.explains(run) for trigger in triggers)]
        failures = Counter(setting for run in unexplained for setting in run.changed.items())
        self.suspects = {setting for setting, count in failures.items() if count >= SUSPECT_FAILURES} - self.sound
        # From the plain run outward, so that an early failure has few settings to be put down to.
        self.most_turned = 2 ** min(10, sum(not run.running for run in own)) if self.knobs else math.inf
        self.is_new = bool(self.knobs) and not own
        seconds = sum(run.seconds for run in runs if set(run.experimental) - self.pins.keys()) + spec.usual_seconds
        self.may_experiment = seconds <= EXPERIMENTAL_SHARE * (sum(run.seconds for run in runs) + spec.usual_seconds)

    def turned(self, plan: Plan) -> dict[str, str]:
        return {name: value for name, value in plan.case.changed.items() if name not in self.pins}

    def allows(self, plan: Plan) -> bool:
        turned = self.turned(plan)
        experimental = {(name, turned[name]) for name in plan.case.experimental if name in turned}
        if experimental and not (self.may_experiment and len(experimental - self.sound) <= 1):
            return False
        is_known = any(trigger.items() <= plan.case.changed.items() for trigger in self.triggers)
        return not is_known and len(turned) <= self.most_turned and not self.suspects & turned.items()

    def promise(self, plan: Plan) -> float:
        """How many rarely tried settings the plan has, for the time that it takes."""
        turned = self.turned(plan)
        knobs = [(self.knobs[name], value) for name, value in turned.items() if name in self.knobs]
        kept = math.prod(0 if knob.seeded else 1 - knob.rebuilds for knob, _ in knobs) * plan.process.cached
        cost = math.prod(slowdown(*each) for each in knobs) * (1 - (1 - CACHED_COST) * kept)
        return sum(1 / (1 + self.tries[setting]) ** 2 for setting in turned.items()) / cost


def slowdown(knob: Knob, value: str) -> float:
    return knob.slowdown.get(value, 1.0) if isinstance(knob.slowdown, Mapping) else knob.slowdown


class Steering:
    def __init__(self, db: Database, experimental: bool, favoured: Collection[str] = ()) -> None:
        self.favoured = favoured
        self.db, self.experimental, self.lock = db, experimental, threading.Lock()
        self.histories: dict[DeviceSpec, History] = {}
        self.offered: set[tuple[type[TestSpec], DeviceSpec]] = set()
        self.under_way: list[tuple[DeviceSpec, Tried]] = []

    def seeds(self, spec: type[TestSpec], kind: DeviceSpec, request: Request, seed: int) -> Iterator[Plan]:
        """The plans of this seed, and of further ones that follow from it."""
        further = random.Random(seed)
        for each in [seed, *(further.randrange(2**31) for _ in range(MOST_SEEDS))]:
            with suppress(UserError):
                plan = make_plan(spec, kind, each, request)
                if self.experimental or set(plan.case.experimental) <= request.pins.keys():
                    yield plan

    def favourite(self, spec: type[TestSpec], kind: DeviceSpec, request: Request, seed: int) -> Plan | None:
        """Plain, but for one of the favoured settings, whether that is experimental or not."""
        knobs, generator = getattr(spec, "knobs", ()), random.Random(seed)
        if (wanted := [knob for knob in knobs if knob.name in self.favoured]) and generator.random() < 0.5:
            settings, knob = Table(knobs, (), kind, request).resolve({})[0], generator.choice(wanted)
            if values := knob.other_values(settings) if knob.when(settings) else []:
                with suppress(UserError):
                    pins = {knob.name: generator.choice(values), **request.pins}
                    return make_plan(spec, kind, seed, replace(request, plain=True, pins=pins))
        return None

    def choose(self, spec: type[TestSpec], kind: DeviceSpec, request: Request, seed: int, blind: bool) -> Plan:
        history = self.histories.setdefault(kind, History(self.db, kind.name(), request.scale))
        plans, plain = self.seeds(spec, kind, request, seed), replace(request, plain=True)
        if request.plain or (blind and self.experimental):
            return make_plan(spec, kind, seed, request)
        if not blind:
            runs = history.runs() + [run for its_kind, run in self.under_way if its_kind is kind]
            outlook = Outlook(spec, runs, history.triggers(), request)
            if not outlook.is_new and (favourite := self.favourite(spec, kind, request, seed)):
                return favourite
            plans = iter(()) if outlook.is_new else filter(outlook.allows, plans)
        if (first := next(plans, None)) is None:
            fallback = make_plan(spec, kind, seed, plain)
            if not self.experimental and set(fallback.case.experimental) - request.pins.keys():
                raise UserError(f"every plan of {spec.__name__} has an experimental setting")
            return fallback
        if blind or not outlook.turned(first):  # a spec decides by itself how often it runs plain
            return first
        return max([first, *islice(filter(outlook.turned, plans), CANDIDATES - 1)], key=outlook.promise)

    @contextmanager
    def plan(self, spec: type[TestSpec], kind: DeviceSpec, request: Request, seed: int, blind: bool) -> Iterator[Plan]:
        with self.lock:
            if issubclass(spec, KnobSpec) and not request.plain and (spec, kind) not in self.offered:
                self.offered.add((spec, kind))
                with suppress(sqlite3.OperationalError):  # on a full disk; the run will say so
                    offer_values(self.db, Table(spec.knobs, spec.rules, kind, request).possible_values())
            case = (plan := self.choose(spec, kind, request, seed, blind)).case
            tried = Tried(plan.spec, case.changed, None, spec.usual_seconds, case.experimental)
            self.under_way.append((kind, tried))
        try:
            yield plan
        finally:
            with self.lock:
                self.under_way.remove((kind, tried))

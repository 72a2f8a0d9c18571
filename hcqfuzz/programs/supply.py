"""Decides where each program of a run comes from, and how far into tinygrad it goes."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ..probe.adapter import Pattern
from .algebra import ANYTHING
from .corners import corner, slope
from .depths import Depth, least_depth
from .focus import Focus
from .form import Invalid, Program
from .generate import Builder, generate
from .mutate import Mutation
from .reference import NumpyRun
from .table import Op

SECONDS = {Depth.GRAPHS: 0.008, Depth.KERNELS: 0.03, Depth.COMPILED: 0.06}  # for a usual program
# Parts of the time. One operation gives the scheduler little to do, and several give the front end nothing new.
TIME_SHARES = {
    ("drawn", Depth.KERNELS): 0.15,
    ("drawn", Depth.COMPILED): 0.24,
    ("meeting", Depth.KERNELS): 0.1,
    ("meeting", Depth.COMPILED): 0.03,
    ("corner", Depth.GRAPHS): 0.1,
    ("corner", Depth.COMPILED): 0.1,
    ("slope", Depth.GRAPHS): 0.01,  # finite differences make it take three times that
    ("algebra", Depth.GRAPHS): 0.06,
    ("algebra", Depth.KERNELS): 0.02,
    ("algebra", Depth.COMPILED): 0.03,
}
COUNTS = [share / SECONDS[depth] for (_, depth), share in TIME_SHARES.items()]
AIMED = 0.3  # the share of programs that are drawn for the rules and operations that a run is about
MUTANTS = 0.5  # the share of the others that are mutants, once a run's focus has parents
OF_FINDS = 0.6  # the share of mutants whose parent has reached something new
DEEPER = 0.1  # the share of mutants that go further than their parent had to
ATTEMPTS = 5  # at a valid program from one source


class Drawn(NamedTuple):
    program: Program
    reference: NumpyRun
    depth: Depth


@dataclass(frozen=True)
class Supply:
    """Unless the focus has lines, a program is a function of the other fields and of its number."""

    seed: int
    devices: int
    on_card: bool
    depths: Sequence[Depth]  # that can be used
    patterns: Sequence[Pattern] = ()
    focus: Focus = field(default_factory=Focus)
    aimed_patterns: Sequence[Pattern] = ()  # of the rules that this run is about
    aimed_operations: Sequence[Op] = ()  # likewise

    def __call__(self, number: int) -> Drawn:
        generator, focus = random.Random(f"{self.seed} {number} source"), self.focus
        (source, depth), made = generator.choices(list(TIME_SHARES), COUNTS)[0], None
        patterns, operations = self.patterns if generator.random() < 0.5 else (), self.aimed_operations[:0]
        if (self.aimed_patterns or self.aimed_operations) and generator.random() < AIMED:
            patterns, operations = self.aimed_patterns, self.aimed_operations
            source = generator.choice(["algebra"] * bool(patterns) + ["corner"] * bool(operations))
        elif focus.parents:
            parent = generator.choice(focus.finds if focus.finds and generator.random() < OF_FINDS else focus.parents)
            if generator.random() < MUTANTS:
                source, depth = "mutant", parent.depth.deeper if generator.random() < DEEPER else parent.depth
                made = first_valid(partial(self.mutant, parent.program, generator))
            elif not depth.is_at_least(parent.depth):  # it would not get to that code
                depth = parent.depth
        if source == "corner":
            made = first_valid(partial(corner, generator, self.devices, depth is Depth.COMPILED, operations))
        elif source == "slope":
            made = first_valid(partial(slope, generator, self.devices))
        elif source == "meeting":
            made = first_valid(lambda: Builder(generator, self.devices, self.on_card).meeting())
        elif source == "algebra":
            pattern = generator.choice(patterns) if patterns else ANYTHING
            made = first_valid(partial(expression, pattern, generator))
        program, reference = made or generate(self.seed, number, self.devices, self.on_card)
        least = Depth.COMPILED if depth is Depth.KERNELS and may_fold(reference) else least_depth(program, reference)
        return Drawn(program, reference, next(d for d in self.depths if d.is_at_least(depth) and d.is_at_least(least)))

    def mutant(self, parent: Program, generator: random.Random) -> Program:
        return Mutation(generator, self.devices, parent).program(generator.choice(self.focus.parents).program)


def may_fold(reference: NumpyRun) -> bool:
    """A result that is zero throughout is often a kernel of which nothing is left once it has been unrolled."""
    return any(value.size > 1 and value.dtype != "bool" and not value.array.any() for value in reference.checked)


def expression(pattern: Pattern, generator: random.Random) -> Program:
    builder = Builder(generator, 1, on_card=False)
    results = builder.bounded() if pattern is ANYTHING and generator.random() < 0.4 else builder.algebraic(pattern)
    return builder.finished(results, in_function=False, in_jit=False)


def first_valid(make: Callable[[], Program]) -> tuple[Program, NumpyRun] | None:
    for _ in range(ATTEMPTS):
        with suppress(Invalid):
            return (program := make()), NumpyRun().run(program)
    return None

"""Makes a failing program smaller, by trying the simpler ones of `simplify` until none of them fails."""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import NamedTuple

from .form import Invalid, Program
from .judge import Result
from .reference import NumpyRun
from .simplify import PASSES, Pass, earlier_end, tidied


class Failing(NamedTuple):
    program: Program
    reference: NumpyRun
    result: Result


class Shrinker:
    """`attempt` judges a candidate. It stops early at a signature in `known`, and after `budget` attempts."""

    def __init__(
        self,
        attempt: Callable[[Program, NumpyRun], Result],
        known: Container[str],
        budget: int,
        passes: Sequence[Pass] = PASSES,
        reference_of: Callable[[Program], NumpyRun] = lambda program: NumpyRun().run(program),
    ) -> None:
        self.attempt, self.known, self.budget = attempt, known, budget
        self.passes, self.reference_of = passes, reference_of
        self.tried: dict[str, Failing | None] = {}
        self.visited: set[str] = set()

    def tried_once(self, program: Program, key: str) -> Failing | None:
        if key not in self.tried and self.budget > 0:
            self.tried[key] = None
            with suppress(Invalid):
                reference = self.reference_of(program)
                self.budget -= 1
                if (result := self.attempt(program, reference)).is_bug:
                    self.tried[key] = Failing(program, reference, result)
        return self.tried.get(key)

    def step(self, failing: Failing, candidates: Pass, same_failure: bool) -> Failing | None:
        if failing.result.signature in self.known:
            return None
        for candidate in candidates(*failing):
            program = tidied(candidate)
            if (key := repr(program)) in self.visited or not (found := self.tried_once(program, key)):
                continue
            # An error in building the graph may be no more than a complaint about the simpler arguments.
            if found.result.symptom == failing.result.symptom or not (same_failure or found.result.in_building):
                self.visited.add(key)
                return found
        return None

    def smallest(self, failing: Failing) -> Failing:
        start = None
        while failing is not start:
            start = failing
            for candidates in self.passes:
                while smaller := self.step(failing, candidates, same_failure=True):
                    failing = smaller
        return failing

    def shrink(self, failing: Failing) -> Failing:
        """Keeps to the same failure for as long as it can.

        If a value on the way to the smallest such program's result fails in another way, that is taken for the cause.
        Any other program that fails in another way is more often another fault, which would hide this one.
        """
        self.visited.add(repr(tidied(failing.program)))
        while True:
            failing = self.smallest(failing)
            if not (earlier := self.step(failing, earlier_end, same_failure=False)):
                return failing
            failing = earlier

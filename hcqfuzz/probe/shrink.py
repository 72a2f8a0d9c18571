"""Finds the shortest sequence of optimisations that still fails."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

Opts = list[list[Any]]
MOST_TRIALS = 200
AXES = range(6)
# From the least used to the most. A common one in a failing sequence usually just sets the scene.
BY_RARITY = ("TC", "PADTO", "GROUPTOP", "GROUP", "SWAP", "NOLOCALS", "THREAD", "LOCAL", "UNROLL", "UPCAST")


def shorter_than(opts: Opts) -> Iterator[Opts]:
    """Shortest first."""
    for length in range(len(opts)):
        yield from map(list, combinations(opts, length))
        if length == 1:  # an earlier optimisation may only have moved the axis that matters
            yield from ([[name, axis, argument]] for name, own, argument in opts for axis in AXES if axis != own)


def shrink(opts: Opts, fails: Callable[[Opts], object]) -> Opts:
    trials = zip(range(MOST_TRIALS), shorter_than(opts), strict=False)
    return next((shorter for _, shorter in trials if fails(shorter)), opts)


def culprit(opts: Opts) -> str | None:
    names = [name for name, _, _ in opts]
    return next((name for name in (*BY_RARITY, *names) if name in names), None)

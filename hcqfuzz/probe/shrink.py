"""Finds the shortest sequence of optimisations that still fails."""

from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import Any

Opts = list[list[Any]]
MOST_TRIALS = 300
# From the least used to the most. A common one in a failing sequence usually just sets the scene.
BY_RARITY = ("TC", "PADTO", "GROUPTOP", "GROUP", "SWAP", "NOLOCALS", "THREAD", "LOCAL", "UNROLL", "UPCAST")


def shorter_than(opts: Opts) -> Iterator[Opts]:
    """Shortest first. An optimisation that is left out may have added an axis, and so moved the later ones'."""
    for length in range(len(opts)):
        for kept in combinations(range(len(opts)), length):
            yield from map(list, product(*(moved(opts[index], index - place) for place, index in enumerate(kept))))


def moved(opt: list[Any], most: int) -> Opts:
    name, axis, argument = opt
    return [opt] if axis is None else [[name, axis - by, argument] for by in range(min(axis, most) + 1)]


def shrink(opts: Opts, fails: Callable[[Opts], object]) -> Opts:
    trials = zip(range(MOST_TRIALS), shorter_than(opts), strict=False)
    return next((shorter for _, shorter in trials if fails(shorter)), opts)


def culprit(opts: Opts) -> str | None:
    names = [name for name, _, _ in opts]
    return next((name for name in (*BY_RARITY, *names) if name in names), None)

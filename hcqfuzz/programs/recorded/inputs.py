"""Inputs for recorded statements. A recording holds no contents, so these are made up."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from ..dtypes import FP8, is_float, strong
from ..form import Devices, Program, Statement, TensorType, rewritten, walk
from ..simplify import everywhere, with_argument

COUNT = 61  # a prime, so that no stride meets the same value each time. Longer inputs repeat these
LARGE, USUAL_SIZE = 2000, 16  # elements of a tensor, and the length of an axis
# From a whole number of at most 31 to a float that every type of 16 bits holds. An error can show at only one scale.
Scale = Callable[[int], float]
SCALES: tuple[Scale, ...] = (lambda n: n / 16, lambda n: 1.5 + n / 64, lambda n: n / 64, lambda n: n / 2)
TINY = 2.0**-22  # as small as gradients are beside the weights


def numbers_for(dtype: str, seed: int, scale: Scale = SCALES[0], limit: int = 2) -> list[Any]:
    """Whole numbers are below `limit`."""
    rng = random.Random(seed)
    if dtype in FP8:
        return [rng.choice((-2.0, -0.5, 0.25, 1.0, 1.5)) for _ in range(COUNT)]
    if is_float(dtype):
        return [scale(n) for n in rng.sample([*range(-31, 0), *range(1, 32)], COUNT)]
    whole = [limit - 1, 0, *(rng.randrange(limit) for _ in range(COUNT - 2))]
    return [n > 0 for n in whole] if dtype == "bool" else whole


def input_like(name: str, like: TensorType, **more: Any) -> Statement:
    options: dict[str, Any] = {"dtype": strong(like.dtype), "realize": True, **more}
    if like.devices != (0,):
        options |= {"devices": Devices(like.devices)} | ({} if like.axis is None else {"axis": like.axis})
    return Statement("data", (numbers_for(options["dtype"], 0), like.shape), options, name)


def filled(program: Program, scale: Scale, limit: int, tiny: bool = False) -> Program:
    """With `tiny`, every float32 input but the first is."""
    seeds = {each.out: seed for seed, each in enumerate(each for each in walk(program) if each.op == "data")}

    def fill(each: Statement) -> Statement:
        if each.op != "data":
            return each
        dtype, seed = each.kwargs["dtype"], seeds[each.out]
        is_tiny = tiny and seed and dtype == "float32"
        own: Scale = (lambda n: n * TINY) if is_tiny else scale
        return with_argument(each, 0, numbers_for(dtype, seed, own, 2 if dtype == "bool" else limit))

    return everywhere(program, fill)


def shapes_of(program: Program) -> list[tuple[int, ...]]:
    given = [each.gives.shape for each in walk(program) if each.gives]
    return given + [each.args[1] for each in walk(program) if each.op == "data"]


def largest_tensor(program: Program) -> int:
    return max(map(math.prod, shapes_of(program)), default=0)


def at_sizes(program: Program) -> Iterator[Program]:
    """A large program comes first with each long axis made short in one way everywhere, then as recorded."""
    if largest_tensor(program) > LARGE:
        long = sorted({size for shape in shapes_of(program) for size in shape if size > USUAL_SIZE})
        shorter = {size: min(size, 4 * (rank + 2)) for rank, size in enumerate(long)}  # two or four devices divide it

        def resized(each: Statement) -> Program:
            if each.body:
                return (each,)
            changed = each.mapped(lambda leaf: shorter.get(leaf, leaf) if type(leaf) is int else leaf)
            gives = each.gives and each.gives._replace(shape=tuple(shorter.get(n, n) for n in each.gives.shape))
            return (with_argument(each, 1, changed.args[1]) if each.op == "data" else replace(changed, gives=gives),)

        if long:
            yield rewritten(program, resized)
    yield program

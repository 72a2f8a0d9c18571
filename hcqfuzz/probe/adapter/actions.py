"""Draws random optimisations from a kernel's own axes, which is far quicker than trying all of BEAM's."""

import math
import random
from contextlib import suppress
from typing import Any, NamedTuple

from ..events import setting
from .kernel import Kernel, Opts, as_opt, opts_of

TRIES_PER_OPT = 6
# How many copies of the kernel's body a variant may unroll to. Mostly few: a narrow variant goes
# through the same rewrites as a wide one, in a fraction of the time.
WIDTHS = (2, 3, 4, 4, 4, 4, 7, 8, 8, 8, 16, 32)
MOST_UNROLLED_NODES = 1500
TENSOR_CORE_WIDTH = 512  # they unroll by themselves
MOST_THREADS = 256  # any GPU can launch this many, whatever the kernel's registers
UNROLLING = ("UPCAST", "UNROLL")
# These count only the axes of these kinds.
AXIS_KINDS = {"UNROLL": ("REDUCE", "GROUP_REDUCE"), "GROUP": ("REDUCE",), "GROUPTOP": ("REDUCE",)}


class Variant(NamedTuple):
    opts: Opts
    width: int


def random_variant(kernel: Kernel, rng: random.Random, most: int) -> Variant:
    """Draws from one to `most` optimisations that tinygrad accepts, if the kernel allows that many."""
    widest = min(rng.choice(WIDTHS), max(8, MOST_UNROLLED_NODES // len(kernel.nodes)))
    renderer, scheduler, wanted = kernel.renderer, kernel.unoptimised, rng.randint(1, most)
    names = ["UPCAST", "UPCAST", "UNROLL", "UNROLL"] + ["PADTO"] * bool(setting("BEAM_PADTO"))  # opt-in, as for BEAM
    names += ["THREAD"] * (renderer.has_threads and renderer.global_max[0] > 1)
    names += ["LOCAL", "LOCAL", "GROUP", "GROUPTOP", "SWAP"] * renderer.has_local
    only_first = ["TC"] * 4 * bool(renderer.tensor_cores)
    for _ in range(TRIES_PER_OPT * wanted):
        if len(scheduler.applied_opts) == wanted:
            break
        name, loops = rng.choice(names if scheduler.applied_opts else names + only_first), scheduler.rngs
        if name in UNROLLING:
            widest = TENSOR_CORE_WIDTH if hasattr(scheduler, "tensor_core") else widest
            room = widest // size_of(loops, *UNROLLING)
        elif name == "THREAD":
            room = renderer.global_max[0]
        else:
            room = MOST_THREADS // size_of(loops, "LOCAL", "WARP", "GROUP_REDUCE")
        if opt := random_opt(rng, loops, name, room):
            trial = scheduler.copy()
            with suppress(kernel.refused):
                trial.apply_opt(as_opt(*opt))
                scheduler = trial
    return Variant(opts_of(scheduler), size_of(scheduler.rngs, *UNROLLING))


def random_opt(rng: random.Random, loops: list[Any], name: str, room: int) -> list[Any] | None:
    if name == "TC":
        return [name, rng.choice([0, 0, 0, 1, 2]), [-1, rng.randrange(3), 1]]
    loops = [loop for loop in loops if name not in AXIS_KINDS or loop.arg[-1].name in AXIS_KINDS[name]]
    if not loops:
        return None
    axis = rng.randrange(len(loops))
    size = int(loops[axis].vmax) + 1
    if name == "SWAP":
        arguments = list(range(axis + 1, len(loops)))
    elif name == "PADTO":
        arguments = [amount for amount in (4, 8, 32) if size % amount]
    else:  # 0 stands for the whole axis
        arguments = [amount % size for amount in range(2, min(room, size) + 1) if size % amount == 0]
    return [name, axis, rng.choice(arguments)] if arguments else None


def size_of(loops: list[Any], *kinds: str) -> int:
    return math.prod(int(loop.vmax) + 1 for loop in loops if loop.arg[-1].name in kinds)

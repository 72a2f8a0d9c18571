"""Draws random optimisations from a kernel's own axes, which is far quicker than trying all of BEAM's."""

import math
import random
from typing import Any

from .kernel import Kernel, Opts, as_opt, opts_of

TRIES_PER_OPT = 6
# Lowering takes time in proportion to the kernel's nodes times its unrolling. Bounding that keeps
# any one variant from taking the time in which a dozen others could be checked.
UNROLLED_NODES = 600
MOST_THREADS = 256  # any GPU can launch this many, whatever the kernel's registers
AMOUNTS = {"UPCAST": range(2, 17), "UNROLL": range(2, 17)}
THREAD_AMOUNTS = (2, 3, 4, 8, 13, 16, 29, 32, 64)
# These count only the axes of these kinds.
AXIS_KINDS = {"UNROLL": ("REDUCE", "GROUP_REDUCE"), "GROUP": ("REDUCE",), "GROUPTOP": ("REDUCE",)}


def random_opts(kernel: Kernel, rng: random.Random, most: int) -> Opts:
    """From one to `most` optimisations that tinygrad accepts, if the kernel allows that many."""
    renderer, scheduler, wanted = kernel.renderer, kernel.unoptimised, rng.randint(1, most)
    names = ["UPCAST", "UPCAST", "UNROLL", "UNROLL", "PADTO"]
    names += ["THREAD"] * (renderer.has_threads and renderer.global_max[0] > 1)
    names += ["LOCAL", "LOCAL", "GROUP", "GROUPTOP", "SWAP"] * renderer.has_local
    only_first = ["TC"] * 4 * bool(renderer.tensor_cores)
    for _ in range(TRIES_PER_OPT * wanted):
        name = rng.choice(names if scheduler.applied_opts else names + only_first)
        if len(scheduler.applied_opts) < wanted and (opt := random_opt(rng, scheduler, name)):
            trial = scheduler.copy()
            try:
                trial.apply_opt(as_opt(*opt))
            except kernel.refused:
                continue
            if is_affordable(trial, len(kernel.nodes)):
                scheduler = trial
    return opts_of(scheduler)


def random_opt(rng: random.Random, scheduler: Any, name: str) -> list[Any] | None:
    if name == "TC":
        return [name, rng.choice([0, 0, 0, 1, 2]), [-1, rng.randrange(3), 1]]
    loops = [loop for loop in scheduler.rngs if name not in AXIS_KINDS or loop.arg[-1].name in AXIS_KINDS[name]]
    if not loops:
        return None
    axis = rng.randrange(len(loops))
    size = int(loops[axis].vmax) + 1
    if name == "SWAP":
        arguments = list(range(axis + 1, len(loops)))
    elif name == "PADTO":
        arguments = [amount for amount in (4, 8, 32) if size % amount]
    else:
        arguments = [amount for amount in AMOUNTS.get(name, THREAD_AMOUNTS) if size % amount == 0 and amount < size]
        arguments += [0] * (size <= 64)  # the whole axis
    return [name, axis, rng.choice(arguments)] if arguments else None


def is_affordable(scheduler: Any, nodes: int) -> bool:
    def size(*kinds: str) -> int:
        return math.prod(int(loop.vmax) + 1 for loop in loops if loop.arg[-1].name in kinds)

    loops = scheduler.rngs
    widest = min(32, max(8, UNROLLED_NODES // nodes))
    if hasattr(scheduler, "tensor_core"):  # which unrolls by itself
        widest = 512
    return size("UPCAST", "UNROLL") <= widest and size("LOCAL", "WARP", "GROUP_REDUCE") <= MOST_THREADS

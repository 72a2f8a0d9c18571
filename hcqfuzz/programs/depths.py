"""How far into tinygrad a program goes."""

import resource
from collections.abc import Callable
from contextlib import ExitStack
from enum import StrEnum

import psutil

from ..probe.adapter.experiments import Experiment, Findings, copy_inputs_directly, stop_at_graphs, stop_at_kernels
from . import dtypes
from .form import Program, walk
from .reference import NumpyRun
from .table import OPS


class Depth(StrEnum):
    GRAPHS = "graphs"  # tinygrad builds and simplifies them, and numpy works them out
    KERNELS = "kernels"  # tinygrad also schedules and simplifies those, and numpy runs them
    COMPILED = "compiled"  # all but the copying of inputs
    WHOLE = "whole"  # just as its script does

    @property
    def deeper(self) -> Depth:
        return Depth.KERNELS if self is Depth.GRAPHS else Depth.COMPILED

    def is_at_least(self, other: Depth) -> bool:
        return list(Depth).index(self) >= list(Depth).index(other)

    @property
    def prelude(self) -> str:
        return f"from {__name__} import shortcut; shortcut({self.value!r}, enter)\n" * (self is not Depth.WHOLE)


SHALLOW = (Depth.GRAPHS, Depth.KERNELS)  # where numpy stands in
NUMPY_MEMORY = 512 << 20
STATEFUL = ("write", "realize")
SHORTCUTS = {Depth.GRAPHS: stop_at_graphs, Depth.KERNELS: stop_at_kernels, Depth.COMPILED: copy_inputs_directly}


def least_depth(program: Program, reference: NumpyRun) -> Depth:
    """Writes, shards and blocks have little meaning before they are scheduled."""
    is_pure = not any(each.body or OPS[each.op].realizes or OPS[each.op].role in STATEFUL for each in walk(program))
    return Depth.GRAPHS if is_pure and not reference.is_sharded else Depth.KERNELS


def shortcut(depth: Depth, enter: Callable[[ExitStack], object]) -> None:
    """This runs in the worker's child."""
    enter(experiment := Experiment(dtypes, Findings()))
    SHORTCUTS[depth](experiment)
    if depth in SHALLOW:  # numpy holds all that a kernel loops over, and can fill the run's memory in one step
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        experiment.callback(resource.setrlimit, resource.RLIMIT_DATA, (soft, hard))
        if (limit := psutil.Process().memory_info().data + NUMPY_MEMORY) < soft or soft == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))

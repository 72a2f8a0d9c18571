"""Names the cause of a failure by what shrinking could not take away.

Shrinking is the experiment. It has tried the program without each statement, with plainer operations, in float32 or
int32, and on ordinary values, so what remains is needed. But not all that is needed is to blame: a gradient needs
something to flow through, and that is left out of the name.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import dtypes
from .compare import Mismatch
from .form import Invalid, Program, Statement, walk
from .noise import COPY, FUNCTION, ORDER, VIEW
from .reference import NumpyRun
from .table import OPS, Op, floating
from .values import Application, Value, tensors_in

ORDINARY = 16  # no drawn number is larger, unless it is an edge value
BLOCKS = {"jit block": "TinyJit", "function block": "function"}
MECHANISMS = {"TinyJit", "function", "gradient", "assign", "setitem", "shard", "to", "Variable"}
CARRIERS = {"add", "mul", "sub", "sum", "reshape", "clone", "full", "realize", "Tensor of Variable", "contiguous"}
CARRIERS |= {"arange"}
SHARD_AWARE = {"sum", "reshape", "clone"}  # on shards these have work of their own to do
FAMILIES = {
    "fp8": dtypes.FP8,
    "narrow floats": ("float16", "bfloat16"),
    "float64": ("float64",),
    "integers": dtypes.INTS,
}


class Cause(NamedTuple):
    kinds: Sequence[str]  # of operation
    notes: Sequence[str] = ()  # on its types and values

    def __str__(self) -> str:
        return ", ".join(self.kinds) + (f", with {' and '.join(self.notes)}" if self.notes else "")


def kind_of(op: Op, families: set[str], writes: bool) -> str:
    """Operations that a type or a write troubles in the same way count as one."""
    if op.name == "data":
        return op.name
    if "fp8" in families and op.rounding is ORDER:
        return "an ordering"
    if "integers" in families and op.rounding is FUNCTION and op.typing is floating:
        return "a function"
    if writes and op.role == "compute" and op.cause not in ("bitcast", "pad", "full", *MECHANISMS, *CARRIERS):
        return "pad" if op.cause == "cat" else "a view" if op.rounding is VIEW or op.rounding is COPY else op.cause
    return op.cause


def is_lost_write(reference: NumpyRun, mismatch: Mismatch | None) -> bool:
    """A write through a view has left every element as it was."""
    if not mismatch or mismatch.places is None or (checked := reference.checked[mismatch.check]).overwritten is None:
        return False
    before = checked.overwritten.ravel()
    changed = np.flatnonzero(before != checked.array.ravel())
    return np.array_equal(changed, mismatch.places) and np.array_equal(before[changed], mismatch.got)


def is_unrounded(reference: NumpyRun, mismatch: Mismatch) -> bool:
    """A wrong value is none that its type has, and would be right if it were rounded."""
    dtype = dtypes.strong(reference.checked[mismatch.check].dtype)
    try:
        return mismatch.places is not None and np.array_equal(dtypes.convert(mismatch.got, dtype), mismatch.expected)
    except Invalid:
        return False


def is_wrapping_cast(value: Value) -> bool:
    if not value.origin or value.origin.op != "cast" or value.dtype not in dtypes.INTS:
        return False
    return value.origin.args[0].dtype in dtypes.INTS and not dtypes.fits(value.origin.args[0].array, value.dtype)


def indices_of(values: list[Value]) -> set[Value]:
    """The tensors that only choose among an operation's operands. Their type is no part of a cause."""
    applications = [Application(value.origin) for value in values if value.origin]
    used = {tensor for each in applications for tensor in tensors_in(each.statement)}
    return used - {item for each in applications for item in each.operands.values() if isinstance(item, Value)}


def odd_values(statements: list[Statement]) -> list[str]:
    numbers = [leaf for each in statements for leaf in each.leaves() if isinstance(leaf, float)]
    if any(map(math.isnan, numbers)):
        return ["NaN"]
    if any(map(math.isinf, numbers)):
        return ["infinities"]
    return ["extreme values"] * any(abs(number) > ORDINARY or 0 < abs(number) < 1e-3 for number in numbers)


def blamed(kinds: set[str], needs_carrier: bool) -> set[str]:
    """The kinds of operation that are more than a way for the fault to show."""
    if kinds >= set(BLOCKS.values()):  # one block in another
        return set(BLOCKS.values())
    if kinds >= {"shard", "to"}:  # a move between devices, of whatever was computed
        return kinds & (MECHANISMS - {"assign", "setitem"})
    if kinds & {"bitcast", "pad"}:
        kinds = kinds - {"a view"}
    if kinds >= {"bitcast", "setitem"}:
        kinds = kinds - {"setitem"} | {"assign"}
    if kinds >= {"shard", "cat"}:  # which tinygrad does by padding
        kinds = kinds - {"cat"} | {"pad"}
    if kinds & MECHANISMS or (needs_carrier and kinds - CARRIERS):
        return kinds - (CARRIERS - SHARD_AWARE if kinds & MECHANISMS == {"shard"} else CARRIERS)
    return kinds - {"reshape", "full"} or kinds


def mechanisms_of(program: Program) -> list[str]:
    return sorted({BLOCKS.get(each.op, each.op) for each in walk(program)} & {*BLOCKS.values(), "Variable"})


def cause_of(program: Program, reference: NumpyRun, mismatch: Mismatch | None) -> Cause:
    statements = [each for each in walk(program) if each.op != "repeat block"]
    values = [value for value in reference.first_values.values() if not value.is_symbol]
    types = {dtypes.strong(value.dtype) for value in set(values) - indices_of(values)}
    families = {name for name, members in FAMILIES.items() if types.intersection(members)}
    writes = bool(reference.written)
    kinds = {BLOCKS.get(each.op) or kind_of(OPS[each.op], families, writes) for each in statements} - {"data", "check"}
    kinds |= {"shard"} if reference.is_sharded else set()
    bitcasts = [value for value in values if value.origin and value.origin.op == "bitcast"]
    if not writes and all(value.dtype in dtypes.FP8 for value in bitcasts):
        kinds -= {"bitcast"}  # that is only how such an input is made
    if mismatch and is_unrounded(reference, mismatch):
        return Cause(["a number that is never rounded to its type"])
    if mismatch and (wrapping := [value.dtype for value in values if value.wraps]) and len(kinds) > 1:
        return Cause([f"{'narrow' if dtypes.bits(wrapping[0]) < 32 else 'wide'} integers that wrap around"])
    if mismatch and any(map(is_wrapping_cast, values)) and len(kinds) > 1:
        return Cause(["a cast that wraps around"])
    if sum(each.op == "backward" for each in statements) > 1:
        return Cause(["a second backward pass"])
    if is_lost_write(reference, mismatch) and not kinds & (MECHANISMS - {"assign", "setitem"}):
        writer = "setitem" if "setitem" in kinds else "assign"
        way = f"a bitcast, by {writer}" if "bitcast" in kinds else "a view"
        return Cause([f"a write that is lost, through {way}"])
    if kinds & MECHANISMS:
        families = (
            set() if "bitcast" in kinds or ("shard" in kinds and not mismatch) else families - {"integers", "float64"}
        )
    if odd := odd_values(statements) * bool(mismatch):  # each float type has extreme values of its own
        families -= {"narrow floats", "float64"}
    notes = ["fp8"] if "fp8" in families else sorted(families) + odd
    if odd and mismatch and mismatch.places is not None and not np.isfinite(mismatch.expected.astype(float)).any():
        notes.append("no finite result")
    notes += sorted({option for each in statements if each.body for option in each.kwargs})
    notes += ["an empty tensor"] * any(value.size == 0 for value in values)
    kinds = blamed(kinds, needs_carrier=not mismatch or "fp8" in families)
    return Cause(sorted(kinds) or ["Tensor"], notes)

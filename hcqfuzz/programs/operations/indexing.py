"""Indexing of every kind, gathering and scattering."""

from typing import Any

import numpy as np

from ..draw import Draw
from ..dtypes import ALL, FLOATS, INTS, NUMBERS, Array, exact_integers
from ..form import require
from ..noise import COPY, EXPONENTIALS, VIEW
from ..table import Call, Op, call, register
from ..values import MAX_ELEMENTS, Value
from .movement import window
from .reductions import tame

COMBINE = {"sum": np.add, "add": np.add, "mean": np.add, "prod": np.multiply, "multiply": np.multiply}
COMBINE |= {"amax": np.maximum, "amin": np.minimum}  # type: ignore[dict-item]
MAX_SCATTERED = 9  # along the axis; tinygrad builds a choice for each


def span(d: Draw, size: int) -> Any:
    if size and d.chance(0.2):
        return d.number(-size, size - 1)
    if d.chance(0.2):
        return slice(None)
    start, stop = window(d, size)
    step = d.pick(None, None, None, None, 2, 2, 3, -1, -2)
    if step and step < 0:
        start, stop = stop - 1, start - 1 - size
    beyond = d.pick(0, 0, 0, 0, 3)
    return slice(d.pick(start, start, start - size, None), d.pick(stop + beyond, stop, stop - size or None, None), step)


def basic_index(d: Draw, x: Value) -> tuple[Any, ...]:
    index = [span(d, size) for size in x.shape]
    if d.chance(0.2):
        skipped = d.number(0, len(index))
        index[skipped : d.number(skipped, len(index))] = [...]
    else:
        index = index[: d.number(min(1, len(index)), len(index))]
    if d.chance(0.15):
        index.insert(d.number(0, len(index)), None)
    return tuple(index)


def variable_index(d: Draw, x: Value) -> tuple[Any, ...]:
    """One that tinygrad can bound whatever its Variables are, which rules out steps and bounds beyond the axis."""
    axis = d.whole_axis(x)
    size = min(array.shape[axis] for array in (x.array, *x.extremes))
    width = d.number(1, size)
    if x.extremes and d.chance(0.8):
        start = d.number(0, size - width)
        place: Any = d.pick(
            slice(start, start + width),
            slice(start - size, start + width - size or None),
            slice(start, None),
            start,
            start - size,
        )
    elif d.chance():
        place = slice(d.symbol(d.pick(0, 1, 1), size))
    else:
        offset = d.symbol(0, size - width)
        place = offset if d.chance(0.2) else slice(offset, d.apply("Variable +", offset, width))
    return (*[slice(None)] * axis, place)


def within_bounds(x: Array, index: tuple[Any, ...]) -> Array:
    for place, size in zip(index, x.shape, strict=False):
        if isinstance(place, slice):
            start, stop = (
                bound + size * (bound < 0) for bound in (place.start or 0, size if place.stop is None else place.stop)
            )
            require(place.step is None and 0 <= start <= stop <= size, "a symbolic bound is not clamped")
    return subscript(x, index)


def subscript(x: Array, index: tuple[Any, ...]) -> Array:
    return np.asarray(x[index], x.dtype)


def advanced_index(d: Draw, x: Value) -> tuple[Any, ...]:
    """The index has no plain integers, which numpy counts among the arrays and PyTorch and tinygrad do not."""
    shape = tuple(d.pick(1, 2, 3) for _ in range(d.pick(1, 1, 2)))
    chosen = [axis % x.ndim for axis in d.axes(x)][: d.pick(1, 1, 2, 3)]
    index: list[Any] = [place if isinstance(place := span(d, size), slice) else slice(None) for size in x.shape]
    for axis in chosen:
        listed = [d.number(-x.shape[axis], x.shape[axis] - 1) for _ in range(shape[-1])]
        index[axis] = listed if d.chance(0.3) else d.positions(d.broadcastable(shape) or shape, x.shape[axis], True)
    return tuple(index[: max(chosen) + 1])


def store(x: Array, index: tuple[Any, ...], value: Array) -> Array:
    places = np.arange(x.size).reshape(x.shape)[index]
    require(len(np.unique(places)) == places.size, "an element is written twice")
    result = x.flatten()
    result[np.ravel(places)] = np.broadcast_to(value, places.shape).ravel()
    return result.reshape(x.shape)


def storing(d: Draw) -> Call:
    x = d.tensor(1)
    index = variable_index(d, x) if d.features.variables else (basic_index if d.chance(0.75) else advanced_index)(d, x)
    plain = tuple(place.array.astype(int) if isinstance(place, Value) else place for place in index)
    if d.features.variables or d.chance(0.4):
        return call(x, index, d.scalar(x.dtype))
    try:
        return call(x, index, d.like(x, d.broadcastable(np.shape(x.array[plain]))))
    except IndexError:  # the indices do not broadcast
        return call(x, index, d.scalar(x.dtype))


def spots(d: Draw) -> tuple[Value, int, Value]:
    axis = d.axis(x := d.tensor(1))
    shape = [
        d.number(1, 4) if place == axis % x.ndim else d.pick(size, d.number(min(1, size), size))
        for place, size in enumerate(x.shape)
    ]
    return x, axis, d.positions(shape, x.shape[axis])


def coordinates(x: Array, dim: int, index: Array) -> tuple[Array, ...]:
    require(index.ndim == x.ndim and index.min(initial=0) >= 0, "not an index for this tensor")
    require(
        all(n <= m or axis == dim % x.ndim for axis, (n, m) in enumerate(zip(index.shape, x.shape, strict=True))),
        "large",
    )
    grid: list[Any] = list(np.indices(index.shape))
    grid[dim] = index
    return tuple(grid)


def scatter_reduce(
    x: Array, dim: int, index: Array, src: Array, reduce: str | None = None, include_self: bool = True
) -> Array:
    where, result = coordinates(x, dim, index), x.copy()
    require(index.shape[dim] <= MAX_SCATTERED and src.ndim in (0, x.ndim), "not a source for this index")
    values = src[tuple(np.indices(index.shape))] if src.ndim else np.broadcast_to(src, index.shape)
    counts = np.zeros(x.shape)
    if reduce in ("prod", "multiply"):
        tame(np.concatenate([values.ravel(), x[where].ravel()]))
    for *place, value in zip(*(axis.flat for axis in where), values.flat, strict=True):
        at = tuple(place)
        require(reduce or not counts[at], "an element is written twice")
        result[at] = (
            COMBINE[reduce](result[at], value, dtype=x.dtype) if reduce and (include_self or counts[at]) else value
        )
        counts[at] += 1
    require(reduce != "mean" or x.dtype == float, "a mean of integers")
    return result / np.maximum(1, counts + include_self) if reduce == "mean" else result


def scattering(d: Draw) -> Call:
    x, axis, index = spots(d)
    return call(x, axis, index, d.like(x, index.shape) if d.chance(0.7) else d.scalar(x.dtype))


def combining(d: Draw) -> Call:
    x, axis, index = spots(d)
    how = d.pick("sum", "prod", "mean", "amax", "amin")
    return call(x, axis, index, d.like(x, index.shape), how, **d.some(include_self=False))


def one_hot(x: Array, num_classes: int) -> Array:
    require(np.all((x >= 0) & (x < num_classes)), "no such class")
    require(x.size * num_classes <= MAX_ELEMENTS, "it is too large")
    return exact_integers(x[..., None] == np.arange(num_classes))


def sized(rows: Array, size: int | None, fill_value: Any) -> Array:
    if size is None:
        return rows
    return np.concatenate([rows, np.full((size, *rows.shape[1:]), fill_value, rows.dtype)])[:size]


def selection(d: Draw, masked: bool) -> Call:
    x = d.tensor(1)
    require(x.size < 100, "it would take long")
    room = {"size": d.number(0, 6), **d.some(fill_value=d.pick(1, 7))} if d.chance(0.7) else {}
    return call(x, *([d.mask(x)] if masked else []), **room)


def masked_select(x: Array, mask: Array, size: int | None = None, fill_value: Any = 0) -> Array:
    return sized(x[np.broadcast_to(mask, x.shape)], size, fill_value)


INDEXED = "{0}[{index}]"
register(
    "indexing",
    Op(
        "getitem",
        lambda d: call(x := d.tensor(), basic_index(d, x)),
        subscript,
        VIEW,
        spelling=INDEXED,
        kind="slice",
        weight=8,
    ),
    Op("take", lambda d: call(x := d.tensor(1), advanced_index(d, x)), subscript, spelling=INDEXED, weight=3),
    Op(
        "gather",
        lambda d: call(*spots(d)),
        lambda x, dim, index: x[coordinates(x, dim, index)],
        operands=(0,),
        weight=2,
    ),
    Op("scatter", scattering, scatter_reduce, operands=(0, 3), strict=True),
    Op(
        "scatter with reduce",
        lambda d: call(*(where := spots(d)), d.scalar(where[0].dtype), reduce=d.pick("add", "multiply")),
        scatter_reduce,
        EXPONENTIALS,
        (*FLOATS, "int32", "int64"),
        operands=(0, 3),
        spelling="{0}.scatter({rest})",
        strict=True,
        kind="scatter_reduce",
        weight=0.5,
    ),
    Op("scatter_reduce", combining, scatter_reduce, EXPONENTIALS, NUMBERS, operands=(0, 3), strict=True),
    Op(
        "one_hot",
        lambda d: call(d.positions(d.shape(0, 2), classes := d.size() % 300), classes),
        one_hot,
        COPY,
        INTS,
        lambda dtype, _: "weakint",
        weight=0.5,
    ),
    Op(
        "masked_select",
        lambda d: selection(d, True),
        masked_select,
        COPY,
        ALL,
        operands=(0,),
        masks=(1,),
        realizes=True,
        weight=0.2,
    ),
    Op(
        "nonzero",
        lambda d: selection(d, False),
        lambda x, size=None, fill_value=0: sized(np.argwhere(x != 0), size, fill_value),
        realizes=True,
        kind="masked_select",
        weight=0.1,
    ),
)
register(
    "variables",
    Op(
        "slice by Variable",
        lambda d: call(x := d.tensor(1), variable_index(d, x)),
        within_bounds,
        VIEW,
        spelling=INDEXED,
        kind="slice",
        symbolic=True,
        weight=10,
    ),
)
register(
    "writes",
    Op("setitem", storing, store, operands=(0, 2), strict=True, spelling=INDEXED + " = {2}", role="write", weight=9),
)

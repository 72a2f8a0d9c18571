"""Reductions, scans, sorting and products of matrices."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..draw import Draw
from ..dtypes import ALL, BOOL, FLOATS, NUMBERS, WIDE, Array, is_float
from ..form import require
from ..noise import EXPONENTIALS, FORMULA, ORDER, PRODUCTS, SUM
from ..table import OPS, Call, Op, always, call, floating, register, summed
from ..values import Value

MAX_QUADRATIC = 1100  # tinygrad compares or adds all pairs along the axis of a scan or a sort


def over_axes(d: Draw, **more: Any) -> Call:
    x = d.tensor()
    axis = {"axis": d.axis(x) if d.chance(0.7) else d.axes(x)} if d.chance(0.8) else {}
    return call(x, **axis, **d.some(keepdim=True, **more))


def accumulator(d: Draw, x: Value) -> dict[str, str]:
    return {"dtype": d.dtype(FLOATS if is_float(x.dtype) else NUMBERS)} if d.chance(0.15) else {}


def accumulated(d: Draw) -> Call:
    args, kwargs = over_axes(d)
    return args, kwargs | accumulator(d, args[0])


def along_axis(d: Draw, key: str = "axis", longest: int = MAX_QUADRATIC) -> Call:
    axis = d.axis(x := d.tensor())
    require(x.ndim == 0 or (x.shape[axis] <= longest and x.size <= 4 * longest), "it would take long")
    return call(x, **{key: axis})


def reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    """tinygrad, like PyTorch, lets a scalar be reduced over its axis 0."""

    def reduce(x: Array, axis: Any = None, keepdim: bool = False, dtype: str | None = None, **more: Any) -> Any:
        require(x.ndim or axis in (None, 0, -1, ()), "no such axis")
        result = function(x, axis=axis if x.ndim else None, keepdims=keepdim, **more)
        return np.asarray(result, object if x.dtype == object and function not in (np.any, np.all) else None)

    return reduce


def scan(function: Callable[[Array, int], Any]) -> Callable[..., Any]:
    return lambda x, axis: function(np.atleast_1d(x), axis).reshape(x.shape)


def tame(x: Array) -> Array:
    """Holds values to a range in which no order of multiplying overflows or vanishes, even in half."""
    if x.dtype == float:
        logarithms = np.log(np.abs(x[x != 0]))
        require(max(logarithms[logarithms > 0].sum(), -logarithms[logarithms < 0].sum()) < 9, "the product is wild")
    return x


def product(x: Array, **options: Any) -> Any:
    require(x.size <= MAX_QUADRATIC or x.dtype != object, "an exact product would take long")
    return np.prod(tame(x), **options).astype(bool) if x.dtype == bool else np.prod(tame(x), **options)


def ordered(x: Array) -> Array:
    require(x.dtype != float or not np.isnan(x).any(), "NaN has no place in the order")
    return x


def position(function: Callable[..., Any]) -> Callable[..., Any]:
    def first(x: Array, axis: int | None = None, keepdim: bool = False) -> Any:
        require(x.ndim or axis is None, "a scalar has no axis")
        return function(ordered(x), axis=axis, keepdims=keepdim and axis is not None)

    return first


def mean(x: Array, **options: Any) -> Any:
    require(x.size, "a mean of nothing")
    return np.mean(x, **options)


def variance(x: Array, correction: int = 1, **options: Any) -> Any:
    require(x.size > correction * mean(x, **options).size, "there are too few values")
    return np.var(x, ddof=correction, **options)


def deviation(x: Array, **options: Any) -> Any:
    return np.sqrt(variance(x, **options))


def with_mean(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, correction=1, **options: (
        reduction(function)(x, correction=correction, **options),
        reduction(mean)(x, **options),
    )


def spread(d: Draw) -> Call:
    return over_axes(d, correction=d.pick(0, 0, 2))


def logsumexp(x: Array, **options: Any) -> Any:
    top = np.nan_to_num(np.max(x, axis=options["axis"], keepdims=True), posinf=0, neginf=0)
    total = np.log(np.sum(np.exp(x - top), **options))
    return total + top.reshape(np.shape(total))


def log_softmax(x: Array, axis: int = -1, dtype: str | None = None) -> Any:
    shifted = x - reduction(np.max)(x, axis, True)
    return shifted - reduction(logsumexp)(shifted, axis, True)


def softmax(x: Array, axis: int = -1, dtype: str | None = None) -> Any:
    return np.exp(log_softmax(x, axis))


def softmax_axis(d: Draw) -> Call:
    x = d.tensor()
    return call(x, **d.some(axis=d.axis(x)), **accumulator(d, x))


def running(function: np.ufunc) -> Callable[..., Any]:
    def extreme(x: Array, axis: int = 0) -> Any:
        require(x.ndim, "a scalar has no axis")
        best = np.moveaxis(function.accumulate(ordered(x), axis), axis, -1)
        changed = np.concatenate([np.ones_like(best[..., :1], bool), best[..., 1:] != best[..., :-1]], -1)
        places = np.maximum.accumulate(changed * np.arange(best.shape[-1]), -1)
        return np.moveaxis(best, -1, axis), np.moveaxis(places, -1, axis)

    return extreme


def running_extreme(d: Draw) -> Call:
    """Which of equal values is named is unspecified, so positions are asked of distinct values only."""
    args, kwargs = along_axis(d, longest=600)
    return args, kwargs | {"part": d.pick(0, 1) if len(set(args[0].array.flat)) == args[0].size else 0}


def sort(x: Array, dim: int = -1, descending: bool = False) -> Any:
    require(x.ndim, "a scalar has no axis")
    if descending:  # and still stable
        order = x.shape[dim] - 1 - np.flip(np.argsort(np.flip(ordered(x), dim), dim, kind="stable"), dim)
    else:
        order = np.argsort(ordered(x), dim, kind="stable")
    return np.take_along_axis(x, order, dim), order


def sorting(d: Draw, **more: Any) -> Call:
    args, kwargs = along_axis(d, "dim", longest=6)  # each stage is a kernel
    return args, kwargs | more


def topk(x: Array, k: int, dim: int = -1, largest: bool = True) -> Any:
    require(x.ndim and k <= x.shape[dim], "there are too few values")
    return [np.take(result, np.arange(k), dim) for result in sort(x, dim, largest)]


def matrices(d: Draw) -> Call:
    x = d.tensor(1)
    batch = d.broadcastable(x.shape[:-2])
    shape = (x.shape[-1],) if d.chance(0.2) else (*batch, x.shape[-1], d.size() % 100)
    return call(x, d.like(x, shape, d.dtype() if d.chance(0.1) else None))


def matmul(x: Array, y: Array, reverse: bool = False, dtype: str | None = None) -> Any:
    require(x.dtype == float or x.size * y.size < 10**6, "an exact product would take long")
    return np.asarray(y @ x if reverse else x @ y, x.dtype)


def product_method(d: Draw, may_reverse: bool) -> Call:
    (x, y), _ = matrices(d)
    wider = accumulator(d, x) if is_float(x.dtype) else {}
    return call(y, x, reverse=True, **wider) if may_reverse and d.chance() else call(x, y, **wider)


def contraction(d: Draw) -> Call:
    x = d.tensor(0, 4)
    letters = [
        "ijkl"[x.shape.index(size)] if d.chance(0.2) else letter for letter, size in zip("ijkl", x.shape, strict=False)
    ]
    sizes, terms, operands = dict(zip(letters, x.shape, strict=True)) | {"m": d.pick(1, 2, 3)}, ["".join(letters)], [x]
    for _ in range(d.pick(0, 1, 1, 1, 2)):
        terms.append("".join(d.shuffled(list(sizes))[: d.number(1, 3)]))
        operands.append(d.like(x, [sizes[letter] for letter in terms[-1]]))
    kept = "".join(letter for letter in d.shuffled(sorted(set("".join(terms)))) if d.chance())
    formula = ",".join(terms) + ("->" + kept if d.chance(0.8) else "")
    return call(
        formula.replace("i", "...")
        if "i" in kept and "->" in formula and all(t.count("i") < 2 for t in terms) and d.chance(0.3)
        else formula,
        *operands,
    )


def reducing(name: str, function: Callable[..., Any], *fields: Any, draw: Any = over_axes, **more: Any) -> Op:
    return replace(Op(name, draw, reduction(function), *fields, **more), symbolic=True)


register(
    "reductions",
    reducing("sum", np.sum, SUM, ALL, summed, draw=accumulated, weight=10),
    reducing("prod", product, EXPONENTIALS, NUMBERS, draw=accumulated),
    reducing("max", np.max, ORDER, weight=4),
    reducing("min", np.min, ORDER, weight=2, kind="max"),
    reducing("any", np.any, ORDER, ALL, always("bool"), weight=0.5),
    reducing("all", np.all, ORDER, ALL, always("bool"), weight=0.5),
    reducing("mean", mean, SUM, FLOATS + BOOL + ("int8", "uint8", "int16", "uint16"), floating, weight=3),
    reducing("var", variance, FORMULA, FLOATS, draw=spread),
    reducing("std", deviation, FORMULA, FLOATS, draw=spread, kind="var", weight=0.5),
    *(
        Op(
            name,
            lambda d: call(*(c := spread(d))[0], **c[1], part=d.pick(0, 1)),
            with_mean(function),
            FORMULA,
            FLOATS,
            kind="var",
            weight=0.2,
        )
        for name, function in (("var_mean", variance), ("std_mean", deviation))
    ),
    reducing("logsumexp", logsumexp, EXPONENTIALS, FLOATS),
    *(
        Op(
            name,
            lambda d: call(x := d.tensor(), **d.some(axis=d.axis(x), keepdim=True)),
            position(function),
            ORDER,
            kind="argmax",
        )
        for name, function in (("argmax", np.argmax), ("argmin", np.argmin))
    ),
    Op("softmax", softmax_axis, softmax, EXPONENTIALS, FLOATS, symbolic=True, weight=0.7),
    Op("log_softmax", softmax_axis, log_softmax, EXPONENTIALS, FLOATS, symbolic=True, kind="softmax", weight=0.5),
    Op(
        "softmin",
        softmax_axis,
        lambda x, **options: softmax(-x, **options),
        EXPONENTIALS,
        FLOATS,
        kind="softmax",
        weight=0.2,
    ),
)
register(
    "scans",
    Op("cumsum", along_axis, scan(np.cumsum), SUM, ALL, summed, weight=6),
    Op("cumprod", along_axis, scan(lambda x, axis: np.cumprod(tame(x), axis)), EXPONENTIALS, NUMBERS),
    Op("cummax", running_extreme, running(np.maximum), ORDER),
    Op("cummin", running_extreme, running(np.minimum), ORDER, kind="cummax"),
    Op(
        "logcumsumexp", partial(along_axis, longest=70), scan(np.logaddexp.accumulate), EXPONENTIALS, FLOATS, weight=0.5
    ),
    Op("sort", lambda d: sorting(d, part=d.pick(0, 1), **d.some(descending=True)), sort, ORDER, weight=0.4),
    Op(
        "argsort",
        lambda d: sorting(d, **d.some(descending=True)),
        lambda x, **options: sort(x, **options)[1],
        ORDER,
        kind="sort",
        weight=0.2,
    ),
    Op(
        "topk",
        lambda d: sorting(d, k=d.number(0, 3), part=d.pick(0, 1), **d.some(largest=False)),
        topk,
        ORDER,
        kind="sort",
        weight=0.3,
    ),
)
register(
    "matrices",
    Op("@", matrices, matmul, PRODUCTS, NUMBERS, spelling="{0} @ {1}", kind="dot", symbolic=True, weight=3),
    Op("dot", lambda d: product_method(d, False), matmul, PRODUCTS, NUMBERS, symbolic=True),
    Op("matmul", lambda d: product_method(d, True), matmul, PRODUCTS, NUMBERS, kind="dot", symbolic=True),
    Op(
        "einsum",
        contraction,
        lambda formula, *operands: np.asarray(np.einsum(formula, *operands), operands[0].dtype),
        PRODUCTS,
        (*WIDE, "int32", "int64"),
        spelling="Tensor.einsum({all})",
        weight=2,
    ),
)
register("writes", replace(OPS["@"], name="@=", spelling="{0} @= {1}", role="write", kind="assign", weight=0.5))

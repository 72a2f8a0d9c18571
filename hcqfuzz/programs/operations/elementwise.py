"""Arithmetic, comparisons, functions, activations and casts."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .. import dtypes
from ..draw import Draw
from ..dtypes import ALL, BOOL, FLOATS, FP8, INTS, NUMBERS, SIGNED, Array
from ..form import require
from ..noise import ADDITION, ARITHMETIC, CAST, FUNCTION, ORDER, PIECEWISE, VIEW, Rounding
from ..table import Call, Op, always, call, floating, register

BOTH = (0, 1)
EXACT = INTS + BOOL


def one(d: Draw) -> Call:
    return call(d.tensor())


def one_with(**choices: tuple[Any, ...]) -> Callable[[Draw], Call]:
    return lambda d: call(d.tensor(), **d.some(**{key: d.pick(*values) for key, values in choices.items()}))


def two(d: Draw) -> Call:
    return call(x := d.tensor(), d.partner(x))


def divisor(d: Draw) -> Call:
    x = d.tensor()
    if x.dtype in INTS and d.chance(0.4):
        sign = 1 if x.dtype in dtypes.UNSIGNED else d.pick(1, 1, -1)
        return call(x, sign * d.pick(1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 100))
    return call(x, d.partner(x))


def small_count(d: Draw) -> Call:
    x = d.tensor()
    counts = range(dtypes.bits(dtypes.strong(x.dtype)) if d.chance(0.3) else 4)
    return call(x, d.pick(*counts) if d.chance() else d.data(d.broadcastable(x.shape), dtypes.strong(x.dtype), counts))


def exponent(d: Draw) -> Call:
    x = d.tensor()
    return call(x, d.pick(0, 1, 2, 3, 5, -1, -2, 0.5, -0.5, 1.5, 2.0, 0.3) if d.chance(0.4) else d.partner(x, 0.2))


def truncated(a: Array, b: Array) -> Any:
    return (
        abs(a) // abs(b) * np.where((a < 0) == (b < 0), 1, -1).astype(object) if a.dtype == object else np.trunc(a / b)
    )


def floored(a: Array, b: Array) -> Any:
    return a // b if a.dtype == object else np.where(np.isfinite(a + b), a // b, np.floor(a / b))


def defined_quotient(function: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def remainder(a: Array, b: Array) -> Any:
        if a.dtype == object:  # the processor traps on the least integer over -1, also for the remainder
            require(not np.any((b == -1) & np.isin(a, [-(2**31), -(2**63)])), "the quotient overflows")
        return function(a, b)

    return remainder


def shifted(function: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def shift(a: Array, b: Array) -> Any:
        # The width is not known here, but a type is at least as wide as its values.
        width = max(8, int(np.max(abs(a), initial=0)).bit_length())
        require(np.all((b >= 0) & (b < width)), "the shift may be as wide as the type")
        return function(a, b)

    return shift


def power(a: Array, b: Array) -> Any:
    require(a.dtype != object or np.all((b >= 0) & (b < 64)), "an integer's exponent is negative or huge")
    return a**b


def spellings(op: Op, symbol: str, in_place: bool = True, reverse: bool = True) -> list[Op]:
    """Spells an operation as an operator with a number on either side, as a method, and in place."""
    op = replace(op, operands=BOTH, symbolic=True, owns=True, kind=op.cause)

    def either_way(d: Draw) -> Call:
        return op.draw(d)[0][:: d.pick(1, 1, -1)], {}

    def as_method(d: Draw) -> Call:
        return op.draw(d)[0], d.some(reverse=True) if reverse else {}

    def method(a: Array, b: Array, reverse: bool = False) -> Any:
        return op.meaning(b, a) if reverse else op.meaning(a, b)

    if in_place:
        spelling = f"{{0}} {symbol}= {{1}}"
        register(
            "writes",
            replace(op, name=f"{symbol}=", spelling=spelling, role="write", kind="assign", weight=op.weight / 6),
        )
    as_operator = replace(op, name=symbol, draw=either_way, spelling=f"{{0}} {symbol} {{1}}")
    return [
        as_operator,
        *([replace(op, draw=as_method, meaning=method, weight=op.weight / 4)] if op.name != symbol else []),
    ]


def elementwise(
    name: str, meaning: Callable[..., Any], rounding: Rounding, accepts: tuple[str, ...], **more: Any
) -> Op:
    return Op(name, more.pop("draw", one), meaning, rounding, accepts, symbolic=True, **more)


def function(name: str, meaning: Callable[..., Any], rounding: Rounding = FUNCTION, **more: Any) -> Op:
    return elementwise(name, meaning, rounding, NUMBERS, typing=floating, owns=True, **more)


def activation(name: str, meaning: Callable[..., Any], kind: str = "", **choices: tuple[Any, ...]) -> Op:
    return elementwise(name, meaning, PIECEWISE, FLOATS, draw=one_with(**choices), kind=kind, owns=True)


def whole(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: x if x.dtype == object else function(x)


def clip(x: Array, min_: Array | None = None, max_: Array | None = None) -> Any:
    require(min_ is not None or max_ is not None, "there is no bound")
    x = x if min_ is None else np.maximum(x, min_)
    return x if max_ is None else np.minimum(x, max_)


def bounds(d: Draw) -> Call:
    x = d.tensor()
    return call(x, *(d.partner(x, 0.8) if d.chance(0.8) else None for _ in BOTH))


def choice(d: Draw) -> Call:
    x = d.tensor()
    if x.dtype == "bool" and d.chance(0.8):
        like = d.like(x, dtype=d.dtype())
        return call(x, d.pick(like, d.scalar(like.dtype)), d.partner(like, 0.6))
    return call(d.mask(x), *d.shuffled([x, d.partner(x)]))


def target_type(d: Draw) -> Call:
    x = d.tensor()
    return call(x, dtype=d.pick(*d.features.dtypes) if d.chance(0.7) else d.pick(*ALL))


def other_bits(d: Draw) -> Call:
    x = d.tensor()
    same = [name for name in NUMBERS + FP8 if dtypes.bits(name) == dtypes.bits(dtypes.strong(x.dtype))]
    return call(x, dtype=d.pick(*same) if d.chance(0.7) else d.pick(*NUMBERS))


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.float64)


def gelu(x: Array, approximate: str = "tanh") -> Any:
    inner = erf(x / 2**0.5) if approximate == "none" else np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))
    return x * (1 + inner) / 2


def isinf(x: Array, detect_positive: bool = True, detect_negative: bool = True) -> Any:
    return (x == np.inf) & detect_positive | (x == -np.inf) & detect_negative


def closeness(d: Draw) -> Call:
    x = d.tensor()
    return call(x, d.like(x), **d.some(rtol=d.pick(0.3, 0.0), atol=d.pick(0.7, 0.01), equal_nan=True))


def by_mode(a: Array, b: Array, rounding_mode: str) -> Any:
    return (floored if rounding_mode == "floor" else truncated)(a, b)


register(
    "arithmetic",
    *spellings(Op("add", two, operator.add, ADDITION, ALL, weight=4), "+"),
    *spellings(Op("sub", two, operator.sub, ADDITION, NUMBERS, weight=2), "-"),
    *spellings(Op("mul", two, operator.mul, ARITHMETIC, ALL, weight=4), "*"),
    *spellings(Op("div", two, operator.truediv, ARITHMETIC, NUMBERS, floating), "/"),
    *spellings(Op("pow", exponent, power, FUNCTION, NUMBERS), "**"),
    elementwise("neg", operator.neg, ORDER, FLOATS + SIGNED, owns=True),
    elementwise("square", lambda x: x * x, ARITHMETIC, NUMBERS, weight=0.5),
    elementwise("abs", abs, ORDER, NUMBERS, weight=0.5),
    elementwise("sign", np.sign, ORDER, NUMBERS, weight=0.5),
    elementwise("copysign", np.copysign, ORDER, FLOATS, draw=two, operands=BOTH, weight=0.5),
    elementwise(
        "lerp",
        lambda x, end, weight: x + (end - x) * weight,
        replace(PIECEWISE, squares=True),
        FLOATS,
        draw=lambda d: call(x := d.tensor(), d.partner(x, 0), d.partner(x)),
        operands=(0, 1, 2),
        weight=0.5,
    ),
)
register(
    "integers",
    *spellings(Op("//", divisor, floored, PIECEWISE, INTS + FLOATS, weight=4), "//"),
    *spellings(Op("mod", divisor, defined_quotient(operator.mod), PIECEWISE, INTS + FLOATS, weight=4), "%", False),
    *spellings(Op("bitwise_and", two, operator.and_, accepts=EXACT), "&"),
    *spellings(Op("bitwise_or", two, operator.or_, accepts=EXACT), "|"),
    *spellings(Op("bitwise_xor", two, operator.xor, accepts=EXACT), "^"),
    *spellings(Op("lshift", small_count, shifted(operator.lshift), accepts=INTS, kind="shift"), "<<"),
    *spellings(Op("rshift", small_count, shifted(operator.rshift), accepts=INTS, kind="shift"), ">>"),
    elementwise(
        "fmod",
        defined_quotient(lambda a, b: a - truncated(a, b) * b if a.dtype == object else np.fmod(a, b)),
        PIECEWISE,
        INTS + FLOATS,
        draw=divisor,
        operands=BOTH,
        kind="mod",
    ),
    elementwise(
        "rounded div",
        by_mode,
        PIECEWISE,
        INTS + FLOATS,
        operands=BOTH,
        spelling="{0}.div({rest})",
        kind="//",
        draw=lambda d: call(*divisor(d)[0], rounding_mode=d.pick("trunc", "trunc", "floor")),
    ),
    elementwise("bitwise_not", operator.invert, ORDER, EXACT),
    elementwise("logical_not", lambda x: x == 0, ORDER, ALL, weight=0.5),
)
register(
    "comparisons",
    *spellings(Op("<", two, operator.lt, ORDER, weight=2), "<", False),
    *spellings(Op(">", two, operator.gt, ORDER, kind="<"), ">", False),
    *spellings(Op("<=", two, operator.le, ORDER), "<=", False),
    *spellings(Op(">=", two, operator.ge, ORDER, kind="<="), ">=", False),
    *spellings(Op("eq", two, operator.eq, ORDER), "==", False, False),
    *spellings(Op("ne", two, operator.ne, ORDER, kind="eq"), "!=", False, False),
    elementwise("maximum", np.maximum, ORDER, ALL, draw=two, operands=BOTH, weight=2),
    elementwise("minimum", np.minimum, ORDER, ALL, draw=two, operands=BOTH),
    *(
        elementwise(name, clip, ORDER, NUMBERS, draw=bounds, operands=(0, 1, 2), kind="clip")
        for name in ("clip", "clamp")
    ),
    elementwise("where", np.where, ORDER, ALL, draw=choice, operands=(1, 2), masks=(0,), weight=4),
    elementwise(
        "masked_fill",
        lambda x, mask, value: np.where(mask, value, x),
        ORDER,
        ALL,
        operands=(0, 2),
        masks=(1,),
        kind="where",
        draw=lambda d: call(x := d.tensor(), d.mask(x), d.partner(x, 0.8)),
    ),
    elementwise("isnan", np.isnan, ORDER, FLOATS, weight=0.3),
    elementwise("isfinite", np.isfinite, ORDER, FLOATS, weight=0.3),
    elementwise(
        "isinf", isinf, ORDER, FLOATS, draw=one_with(detect_positive=(False,), detect_negative=(False,)), weight=0.3
    ),
    Op("isclose", closeness, np.isclose, PIECEWISE, FLOATS, weight=0.3),
    Op("allclose", closeness, np.allclose, PIECEWISE, FLOATS, kind="isclose", weight=0.1),
)
register(
    "functions",
    *(
        function(name, getattr(np, name))
        for name in ("exp", "exp2", "log", "log2", "log10", "sqrt", "sin", "cos", "tanh")
    ),
    *(function(name, getattr(np, name)) for name in ("asin", "atan", "asinh", "acosh", "atanh", "sinh", "tan")),
    function("cosh", np.cosh, kind="sinh"),
    function("acos", np.acos, kind="asin"),
    function("reciprocal", np.reciprocal, ARITHMETIC),
    function("rsqrt", lambda x: 1 / np.sqrt(x)),
    function("erf", erf),
    function("sigmoid", sigmoid),
    elementwise("logaddexp", np.logaddexp, PIECEWISE, FLOATS, draw=two, operands=BOTH),
    *(elementwise(name, whole(getattr(np, name)), ORDER, NUMBERS) for name in ("floor", "ceil", "trunc")),
    elementwise("round", np.rint, ORDER, FLOATS),
)
register(
    "activations",
    elementwise("relu", lambda x: np.maximum(x, np.zeros((), x.dtype)), ORDER, NUMBERS, weight=3),
    activation("relu6", lambda x: np.clip(x, 0, 6)),
    activation("hardswish", lambda x: x * np.clip(x + 3, 0, 6) / 6, "relu6"),
    activation(
        "hardsigmoid", lambda x, alpha=1 / 6, beta=0.5: np.clip(alpha * x + beta, 0, 1), alpha=(0.2, 1), beta=(0.25,)
    ),
    activation(
        "hardtanh", lambda x, min_val=-1, max_val=1: np.clip(x, min_val, max_val), min_val=(-2, 0.5), max_val=(1.5, 3)
    ),
    activation("leaky_relu", lambda x, neg_slope=0.01: np.where(x < 0, neg_slope * x, x), neg_slope=(0.2, -1, 2)),
    activation("gelu", gelu, approximate=("none", "tanh")),
    activation("quick_gelu", lambda x: x * sigmoid(1.702 * x), "sigmoid"),
    *(activation(name, lambda x: x * sigmoid(x), "sigmoid") for name in ("swish", "silu")),
    activation("elu", lambda x, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(x)), alpha=(0.5, 2.0)),
    activation("celu", lambda x, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(x / alpha)), alpha=(0.5, 2.0)),
    activation(
        "selu",
        lambda x, alpha=1.67326, gamma=1.0507: gamma * np.where(x > 0, x, alpha * np.expm1(x)),
        alpha=(0.5,),
        gamma=(2.0,),
    ),
    activation("softplus", lambda x, beta=1.0: np.logaddexp(0, beta * x) / beta, "logaddexp", beta=(0.5, 3)),
    activation("mish", lambda x: x * np.tanh(np.logaddexp(0, x)), "logaddexp"),
    activation("logsigmoid", lambda x: -np.logaddexp(0, -x), "logaddexp"),
    activation("softsign", lambda x: x / (1 + abs(x))),
)
SHORTHANDS = {"float": "float32", "half": "float16", "double": "float64", "bfloat16": "bfloat16", "bool": "bool"}
SHORTHANDS |= {"int": "int32", "long": "int64", "short": "int16"}
register(
    "casts",
    elementwise("cast", lambda x, dtype: x, CAST, ALL, draw=target_type, spelling="{0}.cast({dtype})", weight=12),
    Op("bitcast", other_bits, dtypes.reinterpret, VIEW, NUMBERS + FP8, spelling="{0}.bitcast({dtype})", weight=6),
    *(
        elementwise(name, lambda x: x, CAST, ALL, typing=always(dtype), kind="cast", weight=0.4)
        for name, dtype in SHORTHANDS.items()
    ),
)

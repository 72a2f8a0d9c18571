"""The reference's values, and what one operation makes of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import dtypes
from .dtypes import FORMATS, Array, strong
from .form import Devices, Invalid, Statement, require
from .noise import CAST, VIEW, WINOGRAD_GAIN, Noise, Precision, finite_size, without_subnormals
from .table import OPS, Op

MAX_ELEMENTS = 300_000
MAX_PAIRS = 10_000_000  # of elements of two operands that differ in shape
FLOAT32_EPSILON = FORMATS["float32"].epsilon


@dataclass(eq=False)
class Value:
    array: Array
    dtype: str
    name: str = ""
    is_symbol: bool = False  # a Variable, or arithmetic on one
    extremes: tuple[Array, ...] = ()  # what it would be with each Variable at its least and greatest, if that matters
    devices: tuple[int, ...] = (0,)
    origin: Statement | None = None  # with values for arguments
    wraps: bool = False  # it is unsigned, and would be another number in a wider type
    is_arbitrary: bool = False  # in part, in this noisy run
    overwritten: Array | None = None  # its contents before a write to a part or a view of it
    # What `aliasing` needs to know.
    sources: set[str] = field(default_factory=set)  # the tensors whose storage it has yet to read
    realized: bool = False
    overtaken: bool = False  # one of its sources has a later write pending
    epoch: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def ndim(self) -> int:
        return int(self.array.ndim)

    @property
    def size(self) -> int:
        return int(self.array.size)

    @property
    def is_weak(self) -> bool:
        return self.dtype in dtypes.DEFAULTS

    @property
    def has_symbolic_shape(self) -> bool:
        return bool(self.extremes) and not self.is_symbol


def values_in(statement: Statement) -> list[Value]:
    return [leaf for leaf in statement.leaves() if isinstance(leaf, Value)]


def tensors_in(statement: Statement) -> list[Value]:
    return [value for value in values_in(statement) if not value.is_symbol]


class Application:
    """One statement whose arguments are values."""

    def __init__(self, statement: Statement) -> None:
        self.statement, self.op = statement, OPS[statement.op]
        self.arguments: dict[int | str, Any] = {**dict(enumerate(statement.args)), **statement.kwargs}  # type: ignore[dict-item]
        keys = self.op.operands
        if keys is None:
            keys = tuple(key for key, item in self.arguments.items() if isinstance(item, Value) and not item.is_symbol)
        self.operands = {key: self.arguments[key] for key in keys if self.arguments.get(key) is not None}
        self.common, self.wraps, self.is_arbitrary = self.common_type(), False, False
        require(strong(self.common) in self.op.accepts, "the operation is not for this type")
        masks = [self.arguments.get(key) for key in self.op.masks]
        require(all(mask is None or getattr(mask, "dtype", "") == "bool" for mask in masks), "a mask is boolean")
        tensors = [item for item in self.operands.values() if isinstance(item, Value) and not item.is_symbol]
        require(not self.op.strict or {item.dtype for item in tensors} == {self.common}, "the operation does not cast")
        for key, item in self.arguments.items():
            if isinstance(item, Value) and item.is_symbol:
                is_number = key in self.operands and (key != 0 or statement.op == "Tensor of Variable")
                require(is_number and (tensors or key == 0), "a Variable is no tensor")
        self.dtype = self.op.typing(self.common, statement.kwargs)

    def common_type(self) -> str:
        types, as_defaults = [], []
        for item in self.operands.values():
            types.append(item.dtype if isinstance(item, Value) else dtypes.type_of_scalar(item))
            as_defaults.append(strong(item.dtype) if isinstance(item, Value) and not item.is_symbol else types[-1])
        if not types:
            return "float32"
        common = dtypes.promote(*types)
        require(strong(common) == strong(dtypes.promote(*as_defaults)), "versions differ in when a type is weak")
        return common

    def operand(self, item: Any, array: Array | None, noise: Noise | None) -> Array:
        """An operand in the type that the operation computes in. `array` is None for a Python number."""
        dtype = strong(self.dtype)
        if array is None or item.is_symbol:
            given = item if array is None else array.item()
            number = np.array(given, float) if isinstance(given, float) else np.array(int(given), object)
            converted = dtypes.convert(number, dtype)
            kept = (
                np.isfinite(converted) == np.isfinite(number.astype(float)) if dtype in FORMATS else converted == number
            )
            require(kept, "the type cannot hold the Python number")
            if noise and dtype in FORMATS:  # it may be rounded first, or only with the result
                return noise.flushed(converted if noise.coin() else number.astype(float), dtype)
            return converted
        source = strong(item.dtype)
        if noise and source in FORMATS and self.op.rounding is not VIEW:
            array = noise.flushed(array, source)
        if source == dtype or (source in FORMATS and dtype in FORMATS and dtypes.promote(source, dtype) == dtype):
            return array
        if noise and dtype in FORMATS and noise.coin() and dtype != "float64":  # it may be rounded twice
            array = dtypes.convert(array, "float32")
        converted = dtypes.convert(array, dtype)
        if noise and dtype in FORMATS:
            return noise.arbitrary(converted, np.isinf(converted) & np.isfinite(array.astype(float)))
        return converted

    def operand_arrays(self, array_of: Callable[[Value], Array], noise: Noise | None = None) -> dict[int | str, Array]:
        return {
            key: self.operand(item, array_of(item) if isinstance(item, Value) else None, noise)
            for key, item in self.operands.items()
        }

    def exact(self, operands: dict[int | str, Array], array_of: Callable[[Value], Array]) -> Array:
        """The operation's meaning, before any rounding."""

        def plain(leaf: Any) -> Any:
            if not isinstance(leaf, Value):
                return leaf
            array = array_of(leaf)
            return array.item() if leaf.is_symbol else array.astype(np.int64) if array.dtype == object else array

        try:
            call = self.statement if len(values_in(self.statement)) == 0 else self.without_operands.mapped(plain)
            args = [operands.get(place, item) for place, item in enumerate(call.args)]
            kwargs = {key: operands.get(key, item) for key, item in call.kwargs.items()}
            result = self.op.meaning(*args, **kwargs)
            require(isinstance(result, tuple | list) == (self.statement.part is not None), "not one result")
            result = result if self.statement.part is None else result[self.statement.part]
        except (ValueError, IndexError, TypeError, ArithmeticError) as error:  # numpy's way to refuse arguments
            raise Invalid(f"{self.op.name}: {error}") from error
        array = np.asarray(result, object if type(result) is int else None)
        require(array.size <= MAX_ELEMENTS, "the result is too large")
        return array

    @property
    def without_operands(self) -> Statement:
        args = tuple(None if place in self.operands else item for place, item in enumerate(self.statement.args))
        return Statement("", args, {k: None if k in self.operands else v for k, v in self.statement.kwargs.items()})

    def result(self, array_of: Callable[[Value], Array], noise: Noise | None) -> tuple[Array, str]:
        dtype, operands = strong(self.dtype), self.operand_arrays(array_of, noise)
        if dtype in FORMATS and self.op.rounding.squares:
            limit = self.narrowest().largest ** 0.5 / 4
            require(all((np.abs(array) < limit).all() for array in operands.values()), "a square may overflow")
        if noise and dtype in FORMATS:
            for key in list(operands)[: self.op.rounding.shaken_operands]:
                operands[key] = noise.shaken(operands[key], self.epsilon(operands, noise.precision))
        array = self.exact(operands, array_of)
        if array.dtype == bool:
            return array, "bool"
        if array.dtype == np.int64:
            return array.astype(object), "int32"
        if dtype not in FORMATS:
            require(dtype != "bool" and array.dtype == object, "the result is of another kind than its type")
            require(dtype in dtypes.UNSIGNED or dtypes.fits(array, dtype), "a signed integer overflows")
            self.wraps |= not dtypes.fits(array, dtype)
            return dtypes.wrapped(array, dtype), self.dtype
        array = array.astype(np.float64)
        if noise and self.op.rounding is not VIEW:
            array = self.disturbed(array, operands, array_of, noise)
        return dtypes.rounded(array, dtype), self.dtype

    def narrowest(self) -> dtypes.Format:
        """Products are formed in the operands' own type, even where the sum is asked for in a wider one."""
        forms = [FORMATS[name] for name in (strong(self.common), strong(self.dtype)) if name in FORMATS]
        return min(forms, key=lambda form: form.largest)

    def epsilon(self, operands: dict[int | str, Array], precision: Precision) -> float:
        rounding, own = self.op.rounding, FORMATS[strong(self.dtype)].epsilon
        epsilon = max(own, FORMATS.get(strong(self.common), FORMATS["float64"]).epsilon)
        epsilon = max(epsilon, precision.approximation * rounding.approximates)
        if rounding.relative_to in ("terms", "largest"):  # each addition errs, in float32 unless a type is asked for
            terms = max((array.size for array in operands.values()), default=0)
            in_own_type = precision.narrow_sums or self.statement.kwargs.get("dtype")
            epsilon += (own if in_own_type else min(own, FLOAT32_EPSILON)) * terms / 16
        return epsilon

    def disturbed(
        self, array: Array, operands: dict[int | str, Array], array_of: Callable[[Value], Array], noise: Noise
    ) -> Array:
        rounding, dtype = self.op.rounding, strong(self.dtype)
        unspecified = np.isnan(array) & (not rounding.keeps_nan)
        if rounding.rounds:
            floor = self.error_floor(array, operands, array_of)
            least = np.maximum(floor, FORMATS[dtype].tiny * (array != 0))
            stays = (array == 0) & noise.coin()  # what follows may take an exact zero quite unlike any small number
            array = np.where(stays, array, noise.shaken(array, self.epsilon(operands, noise.precision), least))
            # Another order of the same arithmetic may not overflow.
            unspecified |= np.maximum(finite_size(array), floor) >= self.narrowest().largest
            # The reference has nothing wider than float64, so its own arithmetic may have overflowed.
            if (infinite := np.isinf(array)).any():
                huge = FORMATS["float64"].largest ** 0.5
                unspecified |= infinite & any((finite_size(each) > huge).any() for each in operands.values())
            if rounding.relative_to == "terms":  # nor need the sum behind a mean stay finite
                total = sum(finite_size(operand).sum() for operand in operands.values())
                unspecified |= total >= max(FORMATS[dtype].largest, FORMATS["float32"].largest)
        self.is_arbitrary |= bool(unspecified.any())
        array = noise.flushed(noise.arbitrary(array, unspecified), dtype)
        return array if rounding is CAST else noise.any_zero(array)

    def error_floor(self, array: Array, operands: dict[int | str, Array], array_of: Callable[[Value], Array]) -> Any:
        sizes = {key: finite_size(operand) for key, operand in operands.items()}
        match self.op.rounding.relative_to:
            case "one":  # an exponential is as uncertain as its exponent is large
                return np.maximum(1.0, finite_size(array) * np.log1p(finite_size(array)))
            case "operands":
                return sum(sizes.values(), float(self.op.rounding.approximates))
            case "terms":
                return np.nan_to_num(np.abs(self.exact(sizes, array_of)))
            case "any product":
                return WINOGRAD_GAIN * math.prod(size.max(initial=1.0) for size in list(sizes.values())[:2])
            case "largest":
                return finite_size(array).max(initial=1.0)
        return 0.0


def devices_of(statement: Statement, op: Op) -> tuple[int, ...]:
    held = {value.devices for value in tensors_in(statement)}
    named = [leaf.numbers for leaf in statement.leaves() if isinstance(leaf, Devices)]
    if op.name == "shard_like":
        require(len(statement.args[0].devices) == 1, "it is sharded already")
        return tuple(statement.args[1].devices)
    require(len(held) <= 1, "the operands are on different devices")
    require(op.name != "shard" or len(statement.args[0].devices) == 1, "it is sharded already")
    return named[-1] if named else held.pop() if held else (0,)


def stretched(value: Value) -> Array:
    """The value's array, with each symbolic axis longer than it can ever be."""
    if not value.has_symbolic_shape:
        return value.array
    sizes = zip(*(extreme.shape for extreme in value.extremes), strict=True)
    return np.resize(max(value.extremes, key=np.size), [max(low, high) + (low != high) for low, high in sizes])


def evaluate(statement: Statement, noise: Noise | None) -> Value:
    """The result of a statement whose arguments are values."""
    application, used = Application(statement), values_in(statement)
    op, shapes = application.op, {value.shape for value in used}
    if op.name == "Tensor of Variable":
        require(all(each.is_symbol for each in used), "it is a tensor already")
    else:
        require(all(each.extremes for each in used if each.is_symbol), "its bounds are not known")
    require(math.prod(sorted(map(math.prod, shapes))[-2:]) <= MAX_PAIRS, "tinygrad and numpy may form every pair")
    if op.name == "bitcast":  # the only meaning that depends on the type and not just on the numbers
        source, dtype = statement.args[0], statement.kwargs.get("dtype", "bool")
        require(not source.is_weak and not source.extremes and "bool" not in (source.dtype, dtype), "it has no bits")
        require(source.dtype != dtype, "it gives the tensor itself")
        if source.dtype in (*dtypes.FP8, "bfloat16"):  # which are converted on the way in
            require(np.array_equal(without_subnormals(source.array, source.dtype), source.array), "it may be flushed")
        array = dtypes.reinterpret(source.array, source.dtype, dtype)
    else:
        array, dtype = application.result(lambda value: value.array, noise)
    result = Value(array, dtype, statement.out or "", devices=devices_of(statement, op), origin=statement)
    result.wraps = application.wraps
    result.is_arbitrary = application.is_arbitrary or any(value.is_arbitrary for value in used)
    # A few arbitrary numbers cannot stand for all when the question is whether two are equal.
    require(dtypes.is_float(dtype) or not result.is_arbitrary, "an unspecified number decides it")
    if any(value.extremes for value in used):
        require(op.symbolic or not any(value.has_symbolic_shape for value in used), "it needs a fixed shape")
        extremes = tuple(
            application.result(lambda value: value.extremes[end] if value.extremes else value.array, None)[0]  # noqa: B023
            for end in (0, 1)
        )
        require(all(extreme.ndim == array.ndim for extreme in extremes), "the rank depends on a Variable")
        if op.name != "pad_to":  # a length of 1 broadcasts and the greatest may fit, but no symbol does
            application.result(stretched, None)
        result.extremes = extremes if any(extreme.shape != array.shape for extreme in extremes) else ()
    return result

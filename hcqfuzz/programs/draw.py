"""What the table's entries draw their arguments from. It builds a program and runs the reference as it goes."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import dtypes
from .dtypes import FORMATS, strong
from .form import MAX_DEVICES, Devices, Invalid, Name, Statement, require
from .reference import NumpyRun
from .table import OPS, Op
from .values import Value

Shape = tuple[int, ...]

SMALL_SIZES = (1, 2, 2, 2, 3, 3, 3, 3, 4, 5, 5)
# Around the sizes at which tinygrad vectorises, unrolls, splits a scan or a sum, or outgrows a narrow type.
LARGE_SIZES = (7, 8, 8, 12, 15, 16, 16, 17, 31, 32, 33, 43, 64, 64, 65, 128, 129, 255, 256, 257, 513, 600, 1024, 2049)
HUGE_SIZES = (4096, 32768, 32771, 65536, 70000, 131072)
PERIOD = 23  # longer inputs repeat their values. A prime, so that no stride meets the same value each time
RANKS = (*[0] * 4, *[1] * 34, *[2] * 18, 3, 3, 3, 4)
MAX_RANK = 6
MAX_ELEMENTS = 5000  # unless the program is one of the few with a huge axis


@dataclass(frozen=True)
class Traits:
    """Each program has most of these off."""

    dtypes: tuple[str, ...] = ("float32", "int32", "bool")  # in order of preference
    edge_values: bool = False
    empty_axes: bool = False
    sizes: tuple[int, ...] = ()  # beside the small ones
    constants: bool = False  # inputs that tinygrad can fold
    lazy_inputs: bool = False
    variables: bool = False
    shards: int = 1
    devices: int = MAX_DEVICES  # how many there are
    rank: int | None = None  # of new inputs, or the nearest that an operation takes
    all_pairs: bool = False  # inputs hold many edge values, and a second operand meets each of the first


def edge_values(dtype: str) -> list[Any]:
    if dtype in FORMATS:
        form = FORMATS[dtype]
        sizes = [0.0, 1.0, 0.5, 2.5, 20.0, 100.0, form.tiny, form.tiny * 1.5, form.tiny / 2, form.largest]
        sizes += [1 + form.epsilon, 2.0 ** (form.mantissa + 1), 2.0**form.mantissa - 0.5, form.largest**0.5 * 2]
        special = [] if dtype in dtypes.FP8 else [math.inf, -math.inf, math.inf, -math.inf, math.nan, math.nan, 0.0]
        return list(dtypes.rounded(np.array([*sizes, *(-size for size in sizes), *special]), dtype).tolist())
    low, high = dtypes.limits(dtype)
    powers = [
        sign * 2**power + step
        for power in (7, 8, 11, 15, 16, 24, 31, 32, 53)
        for step in (-1, 0, 1, 3)
        for sign in (1, -1)
    ]
    return [low, low + 1, high, high - 1, high // 2 + 1, 0, 1] * 4 + [n for n in (-1, *powers) if low <= n <= high]


class Draw:
    def __init__(self, generator: random.Random, features: Traits) -> None:
        self.random, self.features = generator, features
        self.reference = NumpyRun()
        self.statements: list[Statement] = []
        self.accepts = dtypes.ALL  # of the operation that is being drawn
        self.devices = tuple(range(features.shards))  # of its first tensor, where new inputs go too

    def pick[T](self, *choices: T) -> T:
        return self.random.choice(choices)

    def chance(self, probability: float = 0.5) -> bool:
        return self.random.random() < probability

    def number(self, low: int, high: int) -> int:
        if low > high:
            raise Invalid("there is nothing to choose from")
        return self.random.randint(low, high)

    def some(self, **options: Any) -> dict[str, Any]:
        """Leaves about half of these keyword arguments to their defaults."""
        return {key: value for key, value in options.items() if self.chance()}

    def shuffled[T](self, items: Sequence[T]) -> tuple[T, ...]:
        return tuple(self.random.sample(items, len(items)))

    def size(self) -> int:
        if self.features.empty_axes and self.chance(0.35):
            return 0
        if self.features.sizes and self.chance(0.6 if self.features.rank is None else 1):
            return self.pick(*self.features.sizes)
        if self.features.shards > 1 and self.chance(0.7):
            return self.features.shards * self.pick(1, 1, 2, 3)
        return self.pick(*SMALL_SIZES)

    def shape(self, low: int = 0, high: int = MAX_RANK) -> Shape:
        if self.features.all_pairs and low <= 1 <= high:
            return (PERIOD,)
        ranks = RANKS if self.features.rank is None else [min(high, self.features.rank)]
        sizes = [self.size() for _ in range(self.pick(*[rank for rank in ranks if low <= rank <= high] or [low]))]
        while math.prod(sizes) > max((MAX_ELEMENTS, *(2 * size for size in self.features.sizes))):
            sizes[self.random.randrange(len(sizes))] = self.pick(1, 2, 3)
        return tuple(sizes)

    def axis(self, tensor: Value, extra: int = 0) -> int:
        rank = max(1, tensor.ndim + extra)
        return self.number(-rank, rank - 1)

    def axes(self, tensor: Value, count: int | None = None) -> Shape:
        chosen = self.shuffled(range(tensor.ndim))[: count or self.number(1, max(1, tensor.ndim))]
        return tuple(axis - self.pick(0, tensor.ndim) for axis in chosen)

    def dtype(self, among: Sequence[str] | None = None) -> str:
        among = among or self.accepts
        preferred = [dtype for dtype in self.features.dtypes if dtype in among] or [among[0]]
        return preferred[0] if self.chance(0.75) else self.pick(*preferred)

    def element(self, dtype: str, edge: bool = False) -> Any:
        if dtype == "bool":
            return self.chance()
        if edge:
            return self.pick(*edge_values(dtype))
        if dtype in FORMATS:
            return self.number(-4, 4) / 2 if dtype in dtypes.FP8 else self.number(-48, 48) / 16
        return self.number(0 if dtype in dtypes.UNSIGNED else -9, 12)

    def scalar(self, dtype: str) -> Any:
        """A Python number that suits a tensor of this type."""
        dtype = strong(dtype)
        if self.features.edge_values and self.chance(0.4):
            return self.element(dtype, edge=True)
        if dtype in FORMATS:
            return self.pick(0, 1, -1, 2, 3, 0.0, 1.0, 0.5, -0.5, 2.0, 0.1, self.element(dtype), self.element(dtype))
        return (
            self.pick(0, 1, 2, 3, 4, 7, 8, self.element(dtype), self.element(dtype))
            if dtype != "bool"
            else self.chance()
        )

    def data(self, shape: Shape, dtype: str, among: Sequence[Any] | None = None) -> Value:
        """A new input. `among` are the values that it may hold."""
        dtype = strong(dtype)
        edges = self.pick(0.2, 0.5, 1.0) if self.features.edge_values and self.chance(0.8) else 0
        edges = self.pick(0.8, 0.8, 0.8, 0.1) if self.features.all_pairs else edges
        count = max(1, min(math.prod(shape), PERIOD))
        values = [self.pick(*among) if among else self.element(dtype, self.chance(edges)) for _ in range(count)]
        kwargs: dict[str, Any] = {"dtype": dtype}
        if self.devices != (0,):
            even = [axis for axis, size in enumerate(shape) if size and size % len(self.devices) == 0]
            kwargs["devices"] = Devices(self.devices)
            kwargs |= {"axis": self.pick(*even)} if even and len(self.devices) > 1 and self.chance(0.8) else {}
        if not (self.features.lazy_inputs and self.chance(0.9)):
            kwargs["realize"] = True
        if 0 < math.prod(shape) <= PERIOD and self.chance(0.2):
            kwargs["from_list"] = True
        return self.apply("data", values, shape, **kwargs)

    def from_bits(self, shape: Shape, dtype: str) -> Value:
        """Loads bits, as is done for weights of a type that numpy lacks. No conversion has a say in the values."""
        numbers = [self.element(dtype, self.features.edge_values and self.chance(0.8)) for _ in range(PERIOD)]
        if dtype in dtypes.FP8 and self.features.edge_values:  # there are so few that any may be special
            numbers = self.random.sample([x for x in dtypes.fp8_numbers(dtype).tolist() if math.isfinite(x)], PERIOD)
        patterns = dtypes.to_bits(np.nan_to_num(numbers, posinf=np.inf, neginf=-np.inf), dtype).tolist()
        return self.apply("bitcast", self.data(shape, f"uint{dtypes.bits(dtype)}", patterns), dtype=dtype)

    def fresh(self, shape: Shape, dtype: str) -> Value:
        if dtype in (*dtypes.FP8, "bfloat16") and self.chance(0.6):
            return self.from_bits(shape, dtype)
        if not (self.features.constants and self.devices == (0,) and self.chance(0.6)):
            return self.data(shape, dtype)
        if self.chance(0.4) or dtype not in dtypes.NUMBERS:
            return self.apply("full", shape, self.element(dtype), dtype=dtype, **self.some(buffer=False))
        start, step = self.pick(0, 0, 1, self.element("int32")), self.pick(1, 1, 1, 2, 3, -1)
        counted = self.apply("arange", start, start + step * math.prod(shape), step, dtype=dtype)
        return counted if len(shape) == 1 else self.apply("reshape", counted, shape)

    def tensors(self) -> list[Value]:
        return [value for value in self.reference.scope.values() if not value.is_symbol]

    def tensor(self, low: int = 0, high: int = MAX_RANK, among: Sequence[str] | None = None) -> Value:
        """One with a rank from `low` to `high`. Mostly the latest result, so that statements build on each other."""
        among = among or self.accepts
        fitting = [value for value in self.tensors() if low <= value.ndim <= high and strong(value.dtype) in among]
        if fitting:
            chosen = fitting[-1] if self.chance(0.8) else self.pick(*fitting)
        else:
            chosen = self.fresh(self.shape(low, high), self.dtype(among))
            if self.features.variables and chosen.ndim and self.chance(0.6):
                chosen = self.with_variable_length(chosen)
        self.devices = chosen.devices
        return chosen

    def like(self, tensor: Value, shape: Sequence[int] | None = None, dtype: str | None = None) -> Value:
        """Another operand, by default of the same shape and type. It may be one that is in use already."""
        wanted = (tensor.shape if shape is None else tuple(shape), dtype or strong(tensor.dtype), tensor.devices)
        fitting = [value for value in self.tensors() if (value.shape, value.dtype, value.devices) == wanted]
        others = [value for value in fitting if value is not tensor]
        self.devices = tensor.devices
        if fitting and (tensor.extremes or self.chance(0.7 if others else 0.15)):
            return self.pick(*others or fitting)
        return self.fresh(*wanted[:2])

    def broadcastable(self, shape: Shape) -> Shape:
        if self.chance(0.6):
            return shape
        return tuple(self.pick(size, size, 1) for size in shape[self.number(0, len(shape)) :])

    def partner(self, tensor: Value, scalars: float = 0.4) -> Any:
        """The other operand of an elementwise operation."""
        dtype = strong(tensor.dtype) if self.chance(0.8) else self.dtype()
        if self.features.all_pairs and tensor.ndim == 1 and self.chance(0.75):
            return self.like(tensor, (PERIOD, 1), dtype)
        if self.chance(scalars):
            if self.features.variables and self.chance(0.4):
                return self.symbol(0, 9)
            return self.extreme(tensor) if tensor.size and self.chance(0.2) else self.scalar(dtype)
        shape = self.broadcastable(tensor.shape)
        return self.like(tensor, (self.pick(2, 3), *tensor.shape) if self.chance(0.05) else shape, dtype)

    def extreme(self, tensor: Value) -> Any:
        """The tensor's least or greatest value. As an operand, it tries the bounds that tinygrad has for it."""
        return np.asarray(self.pick(np.min, np.max)(tensor.array)).item()

    def near(self, value: Value) -> Any:
        """One of its own numbers or a neighbour, on which a comparison with it turns."""
        require(value.size, "it has no numbers")
        number = self.extreme(value) if self.chance(0.7) else self.pick(*value.array.ravel()[:PERIOD].tolist())
        return number + self.pick(0, 0, 1, 1, -1) if type(number) is int else number

    def mask(self, tensor: Value, shape: Shape | None = None) -> Value:
        return self.like(tensor, self.broadcastable(tensor.shape) if shape is None else shape, "bool")

    def positions(self, shape: Sequence[int], size: int, negative: bool = False) -> Value:
        """Indices into an axis of this size."""
        dtype = self.dtype(dtypes.SIGNED if negative else dtypes.INTS)
        low, high = dtypes.limits(dtype)
        among = [self.number(max(low, -size * negative), min(high, size - 1)) for _ in range(PERIOD)]
        return self.data(tuple(shape), dtype, among)

    def symbol(self, low: int, high: int) -> Value:
        """A bound Variable that stays from `low` to `high`."""
        symbols = [value for value in self.reference.scope.values() if value.is_symbol]
        fitting = [
            each for each in symbols if each.extremes and low <= min(each.extremes) <= max(each.extremes) <= high
        ]
        if fitting and self.chance(0.7):
            return self.pick(*fitting)
        least = self.number(low, max(low, min(low + 2, high - 1)))
        bindings = [self.number(least, high) for _ in range(4)]
        return self.apply("Variable", f"n{len(self.statements)}", least, high, bindings)

    def whole_axis(self, tensor: Value) -> int:
        """Draws an axis, if possible not one that an input is sharded on, where tinygrad refuses most slices."""
        inputs = [each for each in self.statements if each.op == "data" and len(each.args[1]) == tensor.ndim]
        split = {each.kwargs.get("axis") for each in inputs}
        whole = [axis for axis in range(tensor.ndim) if axis not in split]
        return self.pick(*whole) if whole else self.number(0, tensor.ndim - 1)

    def with_variable_length(self, tensor: Value) -> Value:
        axis = self.whole_axis(tensor)
        if tensor.shape[axis] < 2:
            return tensor
        length = self.symbol(self.pick(0, 1, 1, 1), tensor.shape[axis])
        return self.apply("slice by Variable", tensor, (*[slice(None)] * axis, slice(length)))

    def other_devices(self, count: int = 1) -> Devices:
        if count > self.features.devices:
            raise Invalid("there are too few devices")
        return Devices(tuple(range(count)) if self.chance(0.6) else self.shuffled(range(self.features.devices))[:count])

    def apply(self, name: str, /, *args: Any, **kwargs: Any) -> Value:
        """Adds a statement. Gives its result, or else its first argument as it is afterwards."""
        part = kwargs.pop("part", None)
        has_result = OPS[name].role in ("compute", "symbol", "gradient", "grad")
        statement = Statement(name, args, kwargs, f"v{len(self.statements)}" if has_result else None, part)
        statement = statement.mapped(lambda leaf: Name(leaf.name) if isinstance(leaf, Value) else leaf)
        result = self.reference.step(statement)
        self.statements.append(statement)
        return result or self.reference.scope.get(args[0].name, args[0])

    def operation(self, op: Op) -> Value:
        self.accepts = op.accepts
        args, kwargs = op.draw(self)
        self.accepts = dtypes.ALL
        return self.apply(op.name, *args, **kwargs)

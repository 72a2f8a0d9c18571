"""One operation, any as likely as another, on inputs that are unusual in several ways at once.

Authors test an operation on a few ordinary tensors. What they leave out is a type, a shape or a value at its limit.
"""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from . import dtypes
from .draw import HUGE_SIZES, LARGE_SIZES, Traits
from .form import Program
from .generate import Builder
from .table import GROUPS, Op

OF_ELEMENTS = ("arithmetic", "integers", "comparisons", "functions", "activations", "casts")
OF_SHAPES = (
    "constants",
    "reductions",
    "scans",
    "matrices",
    "views",
    "copies",
    "indexing",
    "windows",
    "layers",
    "losses",
)
SWEPT = [(op, group) for group in OF_ELEMENTS + OF_SHAPES for op in GROUPS[group] if not op.realizes]
KINDS = Counter(op.cause for op, _ in SWEPT)
# Spellings of one thing count for less. A cast counts for more, since it has two types.
WEIGHTS = [KINDS[op.cause] ** -0.5 * (35 if op.name == "cast" else 1) for op, _ in SWEPT]
# The others compile slowly, to kernels that are made of the same few instructions.
COMPILED_WEIGHTS = [
    weight * (1 if group in OF_ELEMENTS else 0.15) for weight, (_, group) in zip(WEIGHTS, SWEPT, strict=True)
]
OF_FLOATS = [op for op, group in SWEPT if "float32" in op.accepts and group not in ("comparisons", "constants")]
NARROW = ("float16", "float16", "bfloat16", "int8", "uint8", "int16", "bool")  # a long axis outgrows these
TYPES = (*dtypes.ALL, "float16", "float16", "float32")


def corner(generator: random.Random, devices: int, compiled: bool, among: Sequence[Op] = ()) -> Program:
    """A program that is compiled can show faults in arithmetic, so most of those are about values and not shapes."""
    builder = Builder(generator, devices, on_card=False)
    d, (op, _) = builder.d, generator.choices(SWEPT, COMPILED_WEIGHTS if compiled else WEIGHTS)[0]
    op = generator.choice(among) if among else op
    types = [d.pick(*[name for name in TYPES if name in op.accepts]), d.pick(*TYPES), "float32", "int32", "bool"]
    plain = Traits(tuple(types), d.chance(0.3), constants=d.chance(0.2), lazy_inputs=d.chance(0.2), devices=devices)
    shapes = [
        replace(plain, empty_axes=True),
        replace(plain, rank=0),
        replace(plain, sizes=(1,)),
        replace(plain, sizes=(d.pick(*LARGE_SIZES),)),
        replace(plain, sizes=(d.pick(*HUGE_SIZES),), rank=1, dtypes=(d.pick(*NARROW), *types))
        if op.rounding.relative_to in ("terms", "largest")
        else plain,
        replace(plain, variables=True) if op.symbolic or op.cause == "slice" else plain,
    ]
    values = replace(plain, edge_values=True, all_pairs=True)
    sharded = replace(plain, shards=min(devices, d.pick(2, 2, 3)), variables=op.symbolic and d.chance(0.3))
    d.features = d.pick(*shapes, *[values] * 14, sharded) if compiled else d.pick(*shapes * 3, values, sharded)
    d.devices = tuple(range(d.features.shards))
    result = builder.attempt(lambda: d.operation(op))
    return builder.finished([result], in_function=False, in_jit=d.features.shards > 1 and d.chance(0.3))


def slope(generator: random.Random, devices: int) -> Program:
    """The gradient of one operation. Each has a rule or a composition of its own, which chains seldom get to."""
    builder = Builder(generator, devices, on_card=False)
    d, op = builder.d, generator.choice(OF_FLOATS)
    types = (d.pick("float32", "float32", "float16", "float64"), *Traits.dtypes)
    d.features = Traits(types, sizes=d.pick((), (), (1,)), lazy_inputs=d.chance(0.2), rank=d.pick(None, None, 0, 2))
    d.devices = (0,)
    results = builder.gradients(builder.attempt(lambda: d.operation(op)))
    return builder.finished(results, in_function=False, in_jit=False)

"""Which values still have one meaning after a write.

The reference is eager and tinygrad is lazy. They must agree on the written tensor, and on the tensor that it is a view
of. They must also agree on what was computed from the old contents, if that is realized before the write, or together
with a write of the whole tensor. Anything else may see the old contents or the new, so it is forgotten, and a program
that uses it is invalid.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from . import dtypes
from .form import require
from .noise import VIEW
from .table import OPS
from .values import Value, evaluate


def owns_storage(value: Value) -> bool:
    return value.origin is None or OPS[value.origin.op].owns


def view_chain(value: Value) -> list[Value]:
    """The values on the way from the tensor that owns the storage to this one."""
    if owns_storage(value):
        return [value]
    assert value.origin
    require(OPS[value.origin.op].rounding is VIEW, "it may or may not share its storage")
    return [*view_chain(value.origin.args[0]), value]


def written_through(chain: list[Value], contents: dtypes.Array) -> dtypes.Array:
    """The owner's contents after its view has been given these."""
    owner, view = chain[0], chain[-1]
    places = Value(np.arange(owner.size).reshape(owner.shape).astype(object), "int64")
    for value in chain[1:]:
        assert value.origin
        if value.origin.op == "bitcast":
            require(dtypes.bits(value.dtype) == dtypes.bits(owner.dtype), "the view splits elements")
        else:
            places = evaluate(replace(value.origin, args=(places, *value.origin.args[1:])), None)
    flat = places.array.astype(np.int64).ravel()
    require(len(np.unique(flat)) == flat.size, "the view holds an element twice")
    result = owner.array.flatten()
    result[flat] = (
        contents if view.dtype == owner.dtype else dtypes.reinterpret(contents, view.dtype, owner.dtype)
    ).ravel()
    return result.reshape(owner.shape)


class Scope(dict[str, Value]):
    epoch = 0  # counts writes and realizations

    def define(self, value: Value, used: Iterable[Value]) -> None:
        value.epoch = self.epoch
        self.depend(value, used)
        self[value.name] = value

    def depend(self, value: Value, used: Iterable[Value]) -> None:
        for each in used:
            value.sources = value.sources | each.sources | {each.name}
            value.overtaken |= each.overtaken

    def realize(self, values: list[Value]) -> None:
        self.epoch += 1
        for value in values:
            if owns_storage(value) and not value.is_weak:  # a view stays a view
                value.sources, value.realized, value.overtaken = set(), True, False
        for name in [name for name, value in self.items() if value.overtaken]:
            del self[name]

    def write(self, target: Value, contents: dtypes.Array, used: list[Value], in_part: bool) -> None:
        chain = view_chain(target)
        owner = chain[0]
        require(not owner.is_weak and self.get(owner.name) is owner, "it has no storage")
        require(target is owner or owner.realized, "a view of what is not computed yet has no storage")
        self.epoch += 1
        written = Value(contents if target is owner else written_through(chain, contents), owner.dtype, owner.name)
        written.devices, written.realized = owner.devices, owner.realized
        written.overwritten = owner.array if in_part or target is not owner else None
        for name, value in list(self.items()):
            if owner.name in value.sources and value is not owner:
                if target is owner and not in_part and owns_storage(value):
                    value.overtaken = True
                else:
                    del self[name]
        written.overtaken = any(each.overtaken for each in used if owner.name not in each.sources)
        written.sources = {name for each in used for name in (*each.sources, each.name)} - {owner.name}
        self[owner.name] = written

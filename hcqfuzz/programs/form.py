"""A program as data, and as JSON."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

FORMAT = 1
MAX_DEVICES = 4


class Invalid(Exception):
    """The program has no single right answer, so it is no test of tinygrad."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Invalid(reason)


@dataclass(frozen=True)
class Name:
    """An argument that is the result of an earlier statement."""

    text: str


@dataclass(frozen=True)
class Devices:
    """An argument that names one device, or several to shard over, by number."""

    numbers: tuple[int, ...]


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    devices: tuple[int, ...] = (0,)
    axis: int | None = None  # that it is sharded on


TURN = Name("turn")  # counts the turns of a `repeat` block


@dataclass(frozen=True)
class Statement:
    op: str  # an entry of the table, or a block
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    out: str | None = None
    part: int | None = None  # which result to keep, of an operation that has several
    body: tuple[Statement, ...] = ()
    gives: TensorType | None = field(default=None, repr=False, compare=False)  # in the run that it was recorded from

    def leaves(self) -> list[Any]:
        found: list[Any] = []
        self.mapped(found.append)
        return found

    def names(self) -> list[str]:
        """The names that the statement's own arguments use."""
        return [leaf.text for leaf in self.leaves() if isinstance(leaf, Name)]

    def mapped(self, change: Callable[[Any], Any]) -> Statement:
        kwargs = {key: map_leaves(change, value) for key, value in self.kwargs.items()}
        return replace(self, args=map_leaves(change, self.args), kwargs=kwargs)


Program = tuple[Statement, ...]


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value)([map_leaves(change, item) for item in value])
    if isinstance(value, slice):
        return slice(*map_leaves(change, (value.start, value.stop, value.step)))
    return change(value)


def walk(program: Program) -> Iterator[Statement]:
    for statement in program:
        yield statement
        yield from walk(statement.body)


def rewritten(program: Program, change: Callable[[Statement], Program]) -> Program:
    """Replaces every statement, at any depth, by those that `change` gives for it. Empty blocks are dropped."""
    result: list[Statement] = []
    for old in program:
        for new in change(old):
            if new is not old or not new.body:
                result.append(new)
            elif body := rewritten(new.body, change):
                result.append(replace(new, body=body))
    return tuple(result)


def without_dead_statements(program: Program) -> Program:
    used: set[str | None] = {None}
    for statement in reversed(list(walk(program))):
        if statement.out in used:
            used.update(statement.names())
    return rewritten(program, lambda each: (each,) if each.out in used else ())


def free_names(program: Program) -> list[str]:
    """The names that the program uses but does not define."""
    defined = {statement.out for statement in walk(program)}
    return list(dict.fromkeys(name for each in walk(program) for name in each.names() if name not in defined))


def results_of(block: Statement, program: Program) -> list[str]:
    """The names that a block defines and the rest of the program uses."""
    outside = free_names(rewritten(program, lambda statement: () if statement is block else (statement,)))
    return [each.out for each in walk(block.body) if each.out and each.out in outside]


def encode(value: Any) -> Any:
    match value:
        case Statement():
            fields = {"args": list(value.args), "out": value.out, "part": value.part, "body": list(value.body)}
            kwargs = {"kwargs": {key: encode(item) for key, item in value.kwargs.items()}} if value.kwargs else {}
            return {"op": value.op} | {key: encode(item) for key, item in fields.items() if item or item == 0} | kwargs
        case Name():
            return {"name": value.text}
        case Devices():
            return {"devices": list(value.numbers)}
        case tuple():
            return {"tuple": encode(list(value))}
        case slice():
            return {"slice": encode([value.start, value.stop, value.step])}
        case list():
            return [encode(item) for item in value]
        case float() if not math.isfinite(value):  # JSON has no spelling for these
            return {"float": repr(value)}
    return {"ellipsis": None} if value is ... else value


DECODERS: dict[str, Callable[[Any], Any]] = {
    "name": Name,
    "devices": lambda numbers: Devices(tuple(numbers)),
    "tuple": tuple,
    "slice": lambda bounds: slice(*bounds),
    "float": float,
    "ellipsis": lambda _: ...,
}


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "op" in value:
        args, body = (tuple(decode(value.get(key, []))) for key in ("args", "body"))
        kwargs = {key: decode(item) for key, item in value.get("kwargs", {}).items()}
        return Statement(value["op"], args, kwargs, value.get("out"), value.get("part"), body)
    ((tag, content),) = value.items()
    return DECODERS[tag](decode(content))


def to_json(program: Program, shrunk: bool = False) -> dict[str, Any]:
    return {"format": FORMAT, "shrunk": shrunk, "statements": encode(list(program))}


def from_json(stored: Mapping[str, Any]) -> Program:
    if stored["format"] != FORMAT:
        raise ValueError(f"the program has format {stored['format']}, and this hcqfuzz reads format {FORMAT}")
    return tuple(decode(stored["statements"]))

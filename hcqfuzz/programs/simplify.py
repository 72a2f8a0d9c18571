"""The simpler programs that the shrinker tries. They need not be valid: the reference sorts those out."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product, takewhile
from typing import Any

from . import dtypes
from .causes import ORDINARY
from .draw import PERIOD
from .form import TURN, Devices, Name, Program, Statement, rewritten, walk, without_dead_statements
from .judge import Result
from .reference import NumpyRun
from .table import OPS, call
from .values import Value

Candidates = Iterator[Program]
Pass = Callable[[Program, NumpyRun, Result], Candidates]


def swapped(program: Program, old: Statement, *new: Statement) -> Program:
    return rewritten(program, lambda each: new if each is old else (each,))


def everywhere(program: Program, change: Callable[[Statement], Statement]) -> Program:
    return rewritten(program, lambda each: (each if each.body else change(each),))


def substituted(program: Program, old: Name, new: Any) -> Program:
    return everywhere(program, lambda each: each.mapped(lambda leaf: new if leaf == old else leaf))


def with_argument(statement: Statement, place: int, value: Any) -> Statement:
    return replace(statement, args=(*statement.args[:place], value, *statement.args[place + 1 :]))


def as_input(value: Value) -> Statement:
    options: dict[str, Any] = {"dtype": dtypes.strong(value.dtype), "realize": True}
    options |= {} if value.devices == (0,) else {"devices": Devices(value.devices)}
    numbers = value.array.ravel()[: 2 * PERIOD + 1].tolist() or [0]
    return Statement("data", (numbers, value.shape), options, value.name)


def computing(program: Program) -> list[Statement]:
    return [each for each in walk(program) if each.out and each.op not in ("data", "Variable")]


def at_turn(statement: Statement, turn: int) -> Statement:
    """A statement of a loop, as it is in one turn."""
    if "shift" not in statement.kwargs:
        return statement
    once = replace(statement, kwargs={key: value for key, value in statement.kwargs.items() if key != "shift"})
    place, cut = (3, turn) if statement.op == "Variable" else (0, -turn)
    values = statement.args[place]
    return with_argument(once, place, values[cut % len(values) :] + values[: cut % len(values)])


def fewer_blocks(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    for block in [each for each in walk(program) if each.body]:
        if block.op == "repeat block":
            for turn in range(block.args[0]):
                yield swapped(program, block, *(at_turn(each, turn) for each in walk(block.body) if not each.body))
        else:
            yield swapped(program, block, *block.body)


def is_converted(data: Statement) -> bool:
    """Making such an input is work of tinygrad's."""
    return bool(data.kwargs["dtype"] in (*dtypes.FP8, "bfloat16") or data.kwargs.get("from_list"))


def earlier_end(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    """Reads one value and stops, from the first value on."""
    if any(each.op == "repeat block" for each in program):
        return
    for place, statement in enumerate(program):
        if statement.out and statement.op != "Variable" and (statement.op != "data" or is_converted(statement)):
            yield (*program[: place + 1], Statement("check", (Name(statement.out),)))
        elif statement.op in OPS and OPS[statement.op].role == "write":
            yield (*program[: place + 1], Statement("check", statement.args[:1]))


def fewer_statements(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    for statement in computing(program)[::-1]:
        if not (value := reference.first_values[statement.out or ""]).is_symbol:
            yield (as_input(value), *swapped(program, statement))
    for statement in [each for each in walk(program) if not each.out and not each.body]:
        yield swapped(program, statement)
    for statement in computing(program):
        for name in dict.fromkeys(statement.names()):
            yield substituted(swapped(program, statement), Name(statement.out or ""), Name(name))
    for symbol in [value for value in reference.first_values.values() if value.is_symbol]:
        yield substituted(program, Name(symbol.name), symbol.array.item())


def plainer_forms(statement: Statement, reference: NumpyRun) -> Iterator[tuple[Statement, ...]]:
    op, (first, *others) = OPS[statement.op], statement.args
    if statement.op == "setitem":
        yield Statement("getitem", (first, others[0]), out="view"), Statement("assign", (Name("view"), others[1]))
    elif op.role == "write" and statement.op != "assign":
        yield (Statement("assign", (first, others[-1])),)
        if statement.op.removesuffix("=") in OPS.keys() - {statement.op}:
            yield replace(statement, op=statement.op[:-1], out="new"), Statement("assign", (first, Name("new")))
    tensors = [Name(name) for name in statement.names() if not reference.first_values[name].is_symbol]
    if op.role != "compute" or not tensors:
        return
    operators = [
        each for each in OPS.values() if (each.cause, each.role, each.operands) == (op.cause, "compute", (0, 1))
    ]
    if op in operators[1:] and operators[0].spelling:  # another spelling of it, perhaps with its operands exchanged
        for args in (statement.args, statement.args[::-1]):
            yield (Statement(operators[0].name, args, out=statement.out),)
    result = reference.first_values[statement.out or ""]
    for tensor in tensors if statement.op != "+" else ():
        yield (Statement("+", (tensor, 1), out=statement.out),)
    axes = {key: value for key, value in statement.kwargs.items() if key in ("axis", "keepdim")}
    plain = {  # an operation may give way to any that is listed before it
        "+": call(*(*tensors, 1)[:2]),
        "reshape": call(tensors[0], result.shape),
        "getitem": call(tensors[0], tuple(slice(size) for size in result.shape)),
        "cast": call(tensors[0], dtype=dtypes.strong(result.dtype)),
        "*": call(*(*tensors, 2)[:2]),
        "sum": call(tensors[0], **axes),
        "max": call(tensors[0], **axes),
    }
    for name, (args, kwargs) in takewhile(lambda entry: entry[0] != statement.op, plain.items()):
        yield (Statement(name, args, kwargs, statement.out),)


def plainer_operations(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    for statement in [each for each in walk(program) if each.op in OPS and set(each.names()) - {TURN.text}]:
        for plain in plainer_forms(statement, reference):
            yield swapped(program, statement, *plain)
        if statement.op == "gradient" and statement.kwargs:
            total = Statement("sum", statement.args[:1], out="total")
            yield swapped(program, statement, total, replace(with_argument(statement, 0, Name("total")), kwargs={}))
        if statement.op == "grad" and len(passes := [each for each in walk(program) if each.op == "backward"]) == 1:
            direct = Statement("gradient", (*passes[0].args, *statement.args), passes[0].kwargs, statement.out)
            yield swapped(swapped(program, statement, direct), passes[0])


def plainer_indices(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    for statement in [each for each in walk(program) if each.op in ("getitem", "setitem")]:
        index = statement.args[1]
        for place, part in enumerate(index):
            stepless = [[slice(part.start, part.stop)]] if isinstance(part, slice) and part.step else []
            for plain in ([], [slice(None)], *[[slice(1)]] * (part != slice(None)), *stepless):
                yield swapped(
                    program, statement, with_argument(statement, 1, (*index[:place], *plain, *index[place + 1 :]))
                )


def fewer_options(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    def without(each: Statement, *keys: str) -> Statement:
        return replace(each, kwargs={key: value for key, value in each.kwargs.items() if key not in keys})

    yield everywhere(program, lambda each: without(each, "devices", "axis") if each.op == "data" else each)
    for statement in walk(program):
        if statement.op == "data" and not statement.kwargs.get("realize"):
            yield swapped(program, statement, replace(statement, kwargs={**statement.kwargs, "realize": True}))
        for key in statement.kwargs:
            if statement.op != "data" or key in ("axis", "from_list"):
                yield swapped(program, statement, without(statement, key))


def smaller_shapes(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    def resized(old: int, new: int, each: Statement) -> Statement:
        changed = each.mapped(lambda leaf: new if type(leaf) is int and leaf == old else leaf)
        return with_argument(each, 1, changed.args[1]) if each.op == "data" else changed

    def reshaped(change: Callable[[tuple[int, ...]], tuple[int, ...]]) -> Program:
        return everywhere(
            program, lambda each: with_argument(each, 1, change(each.args[1])) if each.op == "data" else each
        )

    yield reshaped(lambda shape: (math.prod(shape),) if shape else (2,))
    yield reshaped(lambda shape: shape[1:] or shape)
    yield reshaped(lambda shape: shape[:-1] or shape)
    for size in sorted({size for value in reference.first_values.values() for size in value.shape}, reverse=True):
        for smaller in [2] if size < 2 else dict.fromkeys(n for n in (2, 3, 4, size // 8, size // 2) if 1 < n < size):
            yield everywhere(program, partial(resized, size, smaller))


def plainer_types(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    def retyped(old: str, new: str, tame: bool, each: Statement) -> Statement:
        if each.kwargs.get("dtype") != old:
            return each
        if each.op == "data":
            each = with_argument(
                each, 0, list(map(float if new == "float32" else int, [1, 2, 3] if tame else each.args[0]))
            )
        return replace(each, kwargs={**each.kwargs, "dtype": new})

    for old in dict.fromkeys(each.kwargs["dtype"] for each in walk(program) if each.kwargs.get("dtype")):
        plainer = ["float32"] * (old != "float32") + ["int32"] * (old != "int32" and old not in dtypes.FORMATS)
        for new, tame in product(plainer, (True, False)):
            yield everywhere(program, partial(retyped, old, new, tame))


def plainer_inputs(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    places = failure.mismatch.places if failure.mismatch else None
    for number, statement in enumerate(each for each in walk(program) if each.op == "data"):
        values, shape = statement.args
        kind, first = type(values[0]), 1 + 2 * number % 8  # inputs that differ show which of them was read
        counted = [kind(n % 2 if kind is bool else n) for n in range(first, first + min(max(1, math.prod(shape)), 7))]
        options = [counted, *([] if places is None else [[values[places[0] % len(values)]]])]
        options += [[n if abs(n) <= ORDINARY else kind(1) for n in values], [n if n == n else 1.0 for n in values]]
        options += [values[: (len(values) + 1) // 2], values[len(values) // 2 :]]
        for numbers in options if values != counted else ():
            yield swapped(program, statement, with_argument(statement, 0, numbers))


def plainer_scalars(program: Program, reference: NumpyRun, failure: Result) -> Candidates:
    for statement in [each for each in walk(program) if each.op in OPS]:
        operands = (1,) if statement.op == "full" else OPS[statement.op].operands or ()
        for place, number in enumerate(statement.args):
            if place in operands and type(number) in (int, float) and number not in (1, 2):
                for plain in (1, 2):
                    yield swapped(program, statement, with_argument(statement, place, type(number)(plain)))


PASSES: tuple[Pass, ...] = (
    *(fewer_blocks, earlier_end, fewer_statements, fewer_options, plainer_types, plainer_inputs, plainer_scalars),
    *(plainer_operations, plainer_indices, smaller_shapes),
)


def tidied(program: Program) -> Program:
    """Drops dead statements, puts the names in order, and keeps no more values than the inputs hold."""
    program = without_dead_statements(program)
    names = {each.out: f"v{number}" for number, each in enumerate(each for each in walk(program) if each.out)}

    def tidy(each: Statement) -> Statement:
        if each.op == "data" and "shift" not in each.kwargs:
            each = with_argument(each, 0, each.args[0][: max(1, math.prod(each.args[1]))])
        each = each.mapped(lambda leaf: Name(names.get(leaf.text, leaf.text)) if isinstance(leaf, Name) else leaf)
        return replace(each, out=names.get(each.out))

    return everywhere(program, tidy)

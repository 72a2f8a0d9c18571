"""Makes a new program from two others, by building one of them again with a few things changed."""

import random
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from .draw import HUGE_SIZES, LARGE_SIZES, SMALL_SIZES
from .form import Devices, Invalid, Name, Program, Statement, require, walk
from .generate import TYPE_SHARES, Builder
from .noise import VIEW
from .simplify import at_turn
from .table import GROUPS, OPS
from .values import Value

# How often each is among a mutant's one to three edits.
OF_INPUTS = {"type": 6, "size": 5, "values": 4, "constants": 1.5, "shards": 1, "variables": 1.5}
OF_STATEMENTS = {"number": 3, "arguments": 4, "operation": 1.5, "afresh": 2.5}
OF_RESULTS = {"more": 3, "splice": 3, "twin": 1.5, "bounds": 1, "write": 0.7, "gradient": 0.8}
EDITS = OF_INPUTS | OF_STATEMENTS | OF_RESULTS | {"jit block": 0.3, "function block": 0.5}
HOME = Devices((0,))
GROUP_OF = {
    op.name: group for group, ops in GROUPS.items() for op in ops if op.weight and group not in ("inputs", "steps")
}


def flattened(program: Program) -> list[Statement]:
    return [at_turn(each, 0) for each in walk(program) if not each.body]


class Mutation:
    def __init__(self, generator: random.Random, devices: int, program: Program) -> None:
        self.builder = Builder(generator, devices, on_card=False)
        self.d, self.statements = self.builder.d, flattened(program)
        d = self.d
        self.edits = edits = set(generator.choices(list(EDITS), list(EDITS.values()), k=d.pick(1, 1, 2, 2, 3)))
        self.blocks = {each.op for each in walk(program) if each.body and d.chance(0.8)} | edits
        used = [each.kwargs["dtype"] for each in self.statements if each.kwargs.get("dtype")] or ["float32"]
        drawn = generator.choices(list(TYPE_SHARES), list(TYPE_SHARES.values()))[0]
        self.types = {d.pick(*used): d.pick(drawn, drawn, "float32")} if "type" in edits else {}
        shapes = [each.args[1] for each in self.statements if each.op == "data"]
        new = d.pick(0, 1, *(d.pick(*sizes) for sizes in [SMALL_SIZES] * 2 + [LARGE_SIZES] * 4), d.pick(*HUGE_SIZES))
        self.sizes = {d.pick(*[size for shape in shapes for size in shape] or [1]): new} if "size" in edits else {}
        self.rank = d.pick(0, 0, 0, 0, 1, -1) * ("size" in edits)  # an axis more or less
        d.features = replace(
            d.features,
            dtypes=(*self.types.values(), *used),
            edge_values="values" in edits or d.chance(0.15),
            constants="constants" in edits,
            variables="variables" in edits or any(each.op == "Variable" for each in self.statements),
            shards=min(devices, d.pick(2, 2, 3, 4)) if "shards" in edits else 1,
        )
        self.reshaped: set[str] = set()  # the values whose shape or type may not be what it was
        self.subject = d.pick(*[each for each in self.statements if each.op in GROUP_OF] or self.statements)

    def input(self, statement: Statement) -> Value:
        d, (values, shape), options = self.d, statement.args, statement.kwargs
        dtype = self.types.get(options["dtype"], options["dtype"])
        if self.rank:
            shape = (d.size(), *shape) if self.rank > 0 else shape[1:]
        else:
            shape = tuple(self.sizes.get(size, size) for size in shape)
        is_redrawn = "shards" in self.edits or (self.edits & {"values", "constants", "variables"} and d.chance(0.8))
        if (dtype, shape) == (options["dtype"], statement.args[1]) and not is_redrawn:
            return d.apply("data", values, shape, **options)
        d.devices = tuple(range(d.features.shards)) if "shards" in self.edits else options.get("devices", HOME).numbers
        value = d.fresh(shape, dtype)
        return d.with_variable_length(value) if "variables" in self.edits and value.ndim else value

    def nudged(self, statement: Statement) -> Statement:
        """Changes one of its numbers. Only an operand may change its sign, which in an option has a meaning."""
        d, op = self.d, OPS[statement.op]
        is_operand = op.name != "Variable" and (op.operands == (0, 1) or op.role == "symbol")

        def is_free(leaf: Any) -> bool:
            return type(leaf) in (int, float) and (is_operand or leaf >= 0)

        turns = count(-d.number(0, sum(map(is_free, statement.leaves())) - 1))

        def nudge(leaf: Any) -> Any:
            if not is_free(leaf) or next(turns):
                return leaf
            edge = d.element("int32" if isinstance(leaf, int) else "float32", edge=True)
            return d.pick(leaf + 1, leaf + 2, leaf * 2, *[leaf - 1] * (leaf > 1), *[-leaf, edge] * is_operand)

        return statement.mapped(nudge)

    def keeps_arguments(self, statement: Statement, values: dict[str, Value]) -> bool:
        """An entry knows which tensors go together only when it draws them, unless it takes any that broadcast."""
        op, used = OPS[statement.op], [values[name] for name in statement.names()]
        is_new = any(value.name in self.reshaped for value in used)
        return not is_new or len(used) == 1 or op.name not in GROUP_OF or (op.symbolic and op.operands is not None)

    def operation(self, statement: Statement, values: dict[str, Value], edits: set[str]) -> Value:
        """Repeats the statement if it is still valid. Otherwise its arguments are drawn afresh."""
        d, op = self.d, OPS[statement.op]

        def adapted(leaf: Any) -> Any:
            if isinstance(leaf, Name):
                return values[leaf.text]
            if type(leaf) is int and leaf > 1 and (op.rounding is VIEW or op.cause in ("full", "arange")):
                return self.sizes.get(leaf, leaf)
            return self.types.get(leaf, leaf) if isinstance(leaf, str) else leaf

        if not edits & {"arguments", "operation"} and self.keeps_arguments(statement, values):
            with suppress(Invalid):
                call = (self.nudged(statement) if "number" in edits else statement).mapped(adapted)
                args = (f"n{len(d.statements)}", *call.args[1:]) if op.name == "Variable" else call.args
                return d.apply(op.name, *args, **call.kwargs, **({} if call.part is None else {"part": call.part}))
        require(op.name in GROUP_OF, "it cannot be drawn")
        for name in statement.names()[::-1]:
            self.builder.focus(values[name])
        if "operation" in edits:
            return self.builder.attempt(partial(self.builder.from_group, GROUP_OF[op.name]))
        return self.builder.attempt(partial(d.operation, op))

    def rebuilt(self, statements: list[Statement], values: dict[str, Value], edits: set[str]) -> list[Value]:
        """Gives the results. `values` stand for some of its inputs, and gains the others."""
        for each in statements:
            if each.op == "data":
                value = values[each.out or ""] = values.get(each.out or "") or self.input(each)
                if (value.shape, value.dtype) != (each.args[1], each.kwargs["dtype"]) or value.extremes:
                    self.reshaped.add(value.name)
            elif each.op != "check":
                result = self.operation(each, values, edits if each is self.subject else set())
                values |= {each.out: result} if each.out else {}
                if each is self.subject or any(values[name].name in self.reshaped for name in each.names()):
                    self.reshaped.add(result.name)
        return [values[each.names()[0]] for each in statements if each.op == "check"]

    def program(self, other: Program) -> Program:
        d, builder, edits, values = self.d, self.builder, self.edits, dict[str, Value]()
        inputs, results = [each.out or "" for each in self.statements if each.op == "data"], list[Value]()
        if "splice" in edits and inputs and d.chance():
            values[d.pick(*inputs)] = self.rebuilt(flattened(other), {}, set())[-1]
        if "afresh" in edits:  # the parent only says which operation matters
            require(self.subject.op in GROUP_OF, "it cannot be drawn")
            kin = [op for op in OPS.values() if op.cause == OPS[self.subject.op].cause and op.name in GROUP_OF]
            results, inputs, edits = [builder.attempt(partial(d.operation, d.pick(*kin)))], [], edits - {"twin"}
        spliced, results = bool(values), results or self.rebuilt(self.statements, values, edits)
        if "twin" in edits:  # nearly the same work again, on the same inputs
            twin = self.rebuilt(self.statements, {name: values[name] for name in inputs}, {"number"})[-1]
            results = [builder.joined(results[-1], twin)]
        if "splice" in edits and not spliced:
            names = [each.out or "" for each in walk(other) if each.op == "data"]
            results = self.rebuilt(flattened(other), dict.fromkeys(names[:1], results[-1]), set())
        if "more" in edits:
            builder.focus(results[-1])
            results[-1] = builder.step()
        if "bounds" in edits:
            results = [builder.against_its_bounds(results[-1])]
        if "write" in edits and inputs:
            owner = values[d.pick(*inputs)]
            results = [d.apply("assign", owner, builder.same_shape(results[-1], owner.shape))]
        if "gradient" in edits:
            results = builder.gradients(results[-1])
        program = builder.finished(results, "function block" in self.blocks, "jit block" in self.blocks)
        named = [leaf.numbers for each in walk(program) for leaf in each.leaves() if isinstance(leaf, Devices)]
        require(max(map(max, named), default=0) < d.features.devices, "there are too few devices")
        return program

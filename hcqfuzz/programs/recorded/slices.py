"""The programs that are cut from a recording, the cheapest first."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

from ..dtypes import FLOATS
from ..form import Name, Program, Statement, TensorType, free_names
from ..table import OPS
from .inputs import input_like
from .recording import Jit, Optimizer, Recording, writes
from .steps import METHOD_TURN

CONES = (4, 12, 40, 400)  # statements
MOST_TARGETS = 3  # of a gradient
RATE = 0.5  # of learning and of decay. The recorded ones would hide a step's error behind the rounding of the weights


def check(name: str | None) -> Statement:
    return Statement("check", (Name(name or ""),))


def result_of(body: Program) -> str:
    return body[-1].out or body[-1].names()[0]


class Slicer:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.statements, self.types = recording, recording.statements, recording.types
        self.places = {each.out: place for place, each in enumerate(self.statements) if each.out}
        self.stored: dict[str, int] = {}  # where each tensor was first realized or written
        for place, each in enumerate(self.statements):
            for name in each.names() if each.op == "realize" else each.names()[: writes(each)]:
                self.stored.setdefault(name, place)
        # Only these are differentiated here. tinygrad's gradient of another may be wrong, but is not this bug.
        self.differentiated: set[str | None] = set()
        for each in reversed(self.statements):
            if each.op == "gradient" or each.out in self.differentiated:
                self.differentiated.update(each.names())
        self.roots = [place for place, each in enumerate(self.statements) if each.op not in ("realize", "gradient")]

    def cone(self, root: int, size: int) -> list[int]:
        """A statement and the latest of those that lead to it, back to what was in memory already."""
        waiting, taken = [-root], set[int]()
        while waiting and len(taken) < size:
            if (place := -heapq.heappop(waiting)) not in taken:
                taken.add(place)
                for name in self.statements[place].names():
                    is_lazy = name in self.places and self.stored.get(name, root + 1) > root
                    if is_lazy and self.statements[self.places[name]].op != "gradient":
                        heapq.heappush(waiting, -self.places[name])
        return sorted(taken)

    def likeness(self, body: Program, exact: bool) -> str:
        """Equal for bodies that differ only in their names, and unless `exact` in their sizes and numbers."""

        def blurred(leaf: object) -> object:
            if isinstance(leaf, Name):
                like = self.types[leaf.text]
                return like if exact else like._replace(shape=tuple(min(size, 2) for size in like.shape))
            return leaf if exact or not isinstance(leaf, int | float) or abs(leaf) in (0, 1, 2) else type(leaf)

        return repr([replace(each.mapped(blurred), out=None) for each in body])

    def distinct(self, bodies: Iterable[Program], exact: bool = False) -> list[Program]:
        found: dict[str, Program] = {}
        for body in bodies:
            found.setdefault(self.likeness(body, exact), body)
        return list(found.values())

    def cones(self, size: int) -> list[Program]:
        """Each cone overlaps the next by half, so that a short chain lies whole in one of them."""
        covered, found = set[int](), list[Program]()
        for root in reversed(self.roots):
            if root not in covered:
                places = self.cone(root, size)
                covered.update(places[len(places) // 2 :] if len(places) == size else places)
                if len(places) > max((each for each in (1, *CONES) if each < size), default=0):
                    found.append(tuple(self.statements[place] for place in places))
        return self.distinct(found[::-1])

    def inputs(self, body: Program) -> Program:
        return tuple(input_like(name, self.types[name]) for name in free_names(body))

    def forward(self, body: Program) -> Iterator[Program]:
        yield (*self.inputs(body), *body, *(check(result_of(body)),) * bool(body[-1].out or writes(body[-1])))

    def backward(self, body: Program, within: Statement | None = None) -> Iterator[Program]:
        output = body[-1]
        if (within or output).out in self.differentiated and output.gives and output.gives.dtype in FLOATS:
            inputs = self.inputs(body)
            for target in [each for each in inputs if each.kwargs["dtype"] in FLOATS][:MOST_TARGETS]:
                args, like = (Name(result_of(body)), Name(target.out or "")), self.types[target.out or ""]
                gradient = Statement("gradient", args, {"gradient": Name("seed")}, "slopes", gives=like)
                yield (*inputs, input_like("seed", output.gives), *body, gradient, check("slopes"))

    def replayed(self, body: Program) -> Iterator[Program]:
        """Inside a JIT, if it was recorded in one."""
        place = next(place for place, each in enumerate(self.statements) if each is body[-1])
        for jit in [each for each in self.recording.jits.values() if place in each.body][:1]:
            if body[-1].out and not (body[-1].op in OPS and OPS[body[-1].op].owns):
                body = (*body, Statement("clone", (Name(result_of(body)),), out="copy", gives=body[-1].gives))
            yield in_jit(jit, self.inputs(body), body, [body[-1].out] if body[-1].out else [])

    def ladder(self) -> Iterator[Program]:
        recording, singles = self.recording, [(self.statements[place],) for place in self.roots]
        common = self.distinct(singles)
        known = [(part, self.statements[place]) for part, place in recording.parts if place < len(self.statements)]
        parts = {(part.op, *(self.types[name][1:] for name in part.names())): part for part, _ in known[::-1]}
        yield from each_of([(part,) for part in parts.values()][::-1] + common, self.forward)
        differentiated = [(part, outer) for part, outer in known[::-1] if outer.out in self.differentiated]
        inner = {(part.op, *(self.types[n][1:] for n in part.names())): (part, outer) for part, outer in differentiated}
        for part, outer in list(inner.values())[::-1]:
            yield from self.backward((part,), outer)
        yield from chain(*map(optimizing, recording.optimizers))
        yield from chain(*map(echo, recording.jits.values()))
        yield from each_of([body for body in common if body[0].op == "dropout"][:1], self.redrawn)
        yield from each_of([body for body in common if writes(body[0])], self.replayed)
        yield from each_of(self.distinct(body for body in singles if body[0].out in self.differentiated), self.backward)
        for size in CONES:
            cones = self.cones(size)
            yield from each_of(cones, self.forward)
            yield from each_of(cones, self.backward)
            yield from each_of([body for body in cones if size > CONES[1] or writes(body[-1])], self.replayed)
        yield from each_of([body for body in self.distinct(singles, exact=True) if body not in common], self.forward)

    def redrawn(self, body: Program) -> Iterator[Program]:
        x = input_like("x", self.types[body[0].names()[0]]._replace(shape=(1024,), axis=None))
        yield x, Statement("two dropouts", (Name("x"), body[0].args[1]), out="differ"), check("differ")

    def whole(self, checked: bool) -> Program:
        """Everything in its order, with each JIT as its first call. With `checked`, what is realized is also read."""
        body: list[Statement] = []
        for each in self.statements:
            body += [each, *(check(name) for name in each.names() if checked and each.op == "realize")]
        return (*self.inputs(tuple(body)), *body)


def each_of(bodies: Iterable[Program], programs: Callable[[Program], Iterator[Program]]) -> Iterator[Program]:
    return chain.from_iterable(map(programs, bodies))


def in_jit(jit: Jit, inputs: Program, body: Program, results: list[str]) -> Program:
    """What it writes is captured, and its other inputs change with each turn."""
    written = [each.names()[0] for each in body if writes(each)]
    changing = [replace(each, kwargs={**each.kwargs, "shift": Name("turn")}) for each in inputs]
    turn = [*(each for each in changing if each.out not in written), Statement("jit block", body=body)]
    # A method may take the results away, but not what was captured.
    turn += [*map(check, results), *(Statement(f"jit {name}") for name in jit.methods)]
    # Memory that is freed too soon keeps its contents until another tensor of its size is made.
    for other in [replace(each, out=f"{each.out}_other") for each in inputs if each.out in written and jit.methods]:
        turn += [other, check(other.out)]
    turn += map(check, written)
    turns = METHOD_TURN + (3 if jit.methods else 2)
    return (*(each for each in inputs if each.out in written), Statement("repeat block", (turns,), body=tuple(turn)))


def echo(jit: Jit) -> Iterator[Program]:
    """A function with the same inputs, which shows what it was given."""
    likes = [like._replace(dtype="int32") if like.dtype == "bool" else like for like in jit.inputs]
    inputs = tuple(input_like(f"given{number}", like) for number, like in enumerate(likes))
    body = tuple(Statement("+", (Name(f"given{n}"), 1), out=f"shown{n}", gives=like) for n, like in enumerate(likes))
    if body:
        yield in_jit(jit, inputs, body, [each.out or "" for each in body])


def optimizing(optimizer: Optimizer) -> Iterator[Program]:
    if (optimizer.weights.dtype, optimizer.state) != ("float32", "float32"):
        return  # the table knows no other
    name, options = f"nn.optim.{optimizer.name}", optimizer.options | {"lr": RATE}
    options |= {"weight_decay": RATE} if options.get("weight_decay") else {}
    like, names = TensorType((6,), "float32", optimizer.weights.devices), [Name(f"x{n}") for n in range(6)]
    inputs = [input_like(each.text, like) for each in names]
    yield (*inputs[:3], Statement(name, tuple(names[:3]), options), check("x0"))
    yield (*inputs, Statement(f"{name} of two", tuple(names), options), check("x0"))
    for part in (0, 1) if f"{name} moments" in OPS else ():
        moment = Statement(f"{name} moments", tuple(names[:3]), options, "moment", part, gives=like)
        yield (*inputs[:3], moment, check("moment"))

"""Watches tinygrad at work, or leaves a part of it out. Each experiment is undone when it ends."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from ..kernel import internal
from .meaning import Meaning

# Their rules print, check or walk graphs, and change no value.
BYSTANDERS = ("uop/ops.py", "uop/upat.py", "uop/render.py", "uop/spec.py", "engine/realize.py", "schedule/__init__.py")
# Every operation ends in one of these, which therefore says nothing about it.
PLUMBING = ("_binop", "_apply_uop", "alu", "_mop", "_rop", "_reduce")
SWITCHED_OFF = {"JIT": "engine.jit CapturedJit.__call__", "NO_MEMORY_PLANNER": "schedule.memory memory_plan_rewrite"}
GRADIENT, SCHEDULING, LOWERING = "the gradient", "scheduling", "lowering"


class Place(NamedTuple):
    file: str
    line: int
    name: str


def place_of(code: CodeType) -> Place:
    file = code.co_filename.rpartition("/tinygrad/")[2]
    name = f"a rule of {file}:{code.co_firstlineno}" if code.co_name == "<lambda>" else code.co_name
    return Place(file, code.co_firstlineno, name)


def place_of_rule(rule: Any) -> Place:
    """A rule that only hands its node to one function of its own module stands for that function."""
    cells = [cell.cell_contents for cell in rule.__closure__ or ()]
    named = [*map(rule.__globals__.get, rule.__code__.co_names), *cells]
    helpers = [each for each in named if isinstance(each, FunctionType) and each.__module__ == rule.__module__]
    return place_of((helpers[0] if rule.__name__ == "<lambda>" and len(helpers) == 1 else rule).__code__)


@dataclass
class Findings:
    rules: dict[Place, str] = field(default_factory=dict)  # that fired, with the stage in which each first did
    calls: dict[str, Place] = field(default_factory=dict)  # by the name that the script used, what does the work
    unused: Place | None = None  # the function that a setting has switched off
    wrong_rule: Place | None = None  # the first whose result has another value, or another slope, than it should
    wrong_bounds: Place | None = None  # that tinygrad has for a value, and decides a comparison by
    kernel: str = ""  # the source of the first that computes something other than its graph says
    overwrites: bool = False  # that kernel writes places that it reads at another turn of its loops
    lowered_rightly: bool = False  # interpreted, its instructions give what its graph says
    spellings: dict[tuple[str, str], Place] = field(default_factory=dict)  # in the renderer, by operation and type
    unknown: str = ""  # why the experiment says nothing


class Experiment(ExitStack):
    rules: dict[Any, Place] = {}  # noqa: RUF012  # by pattern

    def __init__(self, numbers: Any, findings: Findings) -> None:
        """`numbers` is the module that holds and converts numbers of each type."""
        super().__init__()
        self.meaning, self.findings, self.stage = Meaning(numbers), findings, SCHEDULING
        self.left_out: Collection[Place] = ()
        self.on_rewrite: Callable[[Place, Any, Any, Any], None] = lambda place, before, after, context: None

    def begin(self) -> None:
        """It forgets what tinygrad has worked out so far, so that every rule fires again."""
        internal("schedule").schedule_cache.clear()
        internal("codegen").to_program_cache.clear()
        for module in map(internal, ("schedule.indexing", "uop.divandmod", "uop.symbolic")):
            for value in vars(module).values():
                if hasattr(value, "cache_clear") and value.__module__ == module.__name__:
                    value.cache_clear()
        self.around(internal("uop.ops").PatternMatcher, "rewrite", self.rewrite)
        self.around(internal("codegen"), "do_to_program", self.lower)

    def around(self, owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        """`replacement` gets the original function, then its arguments."""
        original = getattr(owner, name)
        self.enter_context(patch.object(owner, name, lambda *args, **kwargs: replacement(original, *args, **kwargs)))

    @contextmanager
    def may_fail(self) -> Iterator[None]:
        """What we cannot work out is no failure of tinygrad's."""
        try:
            with np.errstate(all="ignore"):
                yield
        except Exception as error:
            self.findings.unknown = self.findings.unknown or repr(error)

    def set(self, name: str, value: int) -> None:
        self.enter_context(internal("helpers").Context(**{name: value}))
        if name in SWITCHED_OFF:
            module, path = SWITCHED_OFF[name].split()
            self.findings.unused = place_of(reduce(getattr, path.split("."), internal(module)).__code__)

    def leave_out(self, *rules: Place) -> None:
        self.left_out = rules

    def lower(self, original: Callable[..., Any], *args: Any) -> Any:
        self.stage = LOWERING
        try:
            return original(*args)
        finally:
            self.stage = SCHEDULING

    def rewrite(self, original: Callable[..., Any], matcher: Any, node: Any, ctx: Any = None) -> Any:
        inputs = {source.op for source in node.src}
        for pattern, match, needed in matcher.pdict.get(node.op, ()):
            if (place := self.rules.get(pattern)) is None:
                self.rules.update((each, place_of_rule(rule)) for each, rule in matcher.patterns)
                place = self.rules[pattern]
            if not needed <= inputs or place in self.left_out:
                continue
            if (result := match(node, ctx)) is not None and result is not node:
                if place.file not in BYSTANDERS and not isinstance(result, str):
                    is_gradient = isinstance(result, tuple) and self.stage != LOWERING
                    self.findings.rules.setdefault(place, GRADIENT if is_gradient else self.stage)
                    self.on_rewrite(place, node, result, ctx)
                return result
        return None

    def note_calls(self, script_file: str) -> None:
        """A function that does nothing but call one other leaves the work to that one."""
        stack: list[tuple[CodeType, list[CodeType]]] = []  # each function under way, with the workers of its calls

        def profile(frame: FrameType, event: str, _: Any) -> None:
            code = frame.f_code
            if "/tinygrad/" not in code.co_filename or code.co_name in ("_wrapper", "__del__"):
                return
            if event == "call":
                stack.append((code, []))
            elif event == "return":
                called = stack.pop()[1]
                worker = called[0] if len(called) == 1 and called[0].co_name not in PLUMBING else code
                if stack:
                    stack[-1][1].append(worker)
                elif is_called_from(script_file, frame) and place_of(code).file not in ("helpers.py", "dtype.py"):
                    self.findings.calls[code.co_name] = place_of(worker)

        self.callback(sys.setprofile, None)
        sys.setprofile(profile)


def is_called_from(file: str, frame: FrameType) -> bool:
    caller = frame.f_back
    if caller and caller.f_code.co_name == "_wrapper" and caller.f_locals["fn"].__name__ == frame.f_code.co_name:
        caller = caller.f_back
    return bool(caller and caller.f_code.co_filename == file)

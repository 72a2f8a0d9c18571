"""Notes which functions and branches of tinygrad run, and which rewrite rules fire. Each of those is a point.

tinygrad puts most of its logic in conditional expressions and lambdas, so the branches are those of its bytecode.
"""

import inspect
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from types import CodeType
from typing import Any

from .kernel import internal
from .patterns import all_rules

RULE = "rule"  # a point is "file:line:rule", or has a place in the bytecode for its third part
MOST_REPEATS = 40  # after which a point is no longer watched in this process, and so costs nothing
ENTRY = (-1, 0)
HIT: set[str] = set()


def within_package(file: str) -> str:
    return file.rpartition("/tinygrad/")[2]


def is_watched(file: str) -> bool:
    return "/tinygrad/" in file and "/autogen/" not in file


def points_in(code: CodeType) -> dict[tuple[int, int], str]:
    """The points by a branch's offset and side. Code that runs whenever its module is imported has none."""
    if not is_watched(code.co_filename) or not code.co_flags & inspect.CO_OPTIMIZED or code.co_name == "__annotate__":
        return {}
    file, first = within_package(code.co_filename), code.co_firstlineno
    lines = [line or first for line, *_ in code.co_positions()]  # for each two bytes
    points = {ENTRY: f"{file}:{first}:{len(lines)}"}
    for source, *targets in code.co_branches():
        for side, target in enumerate(targets):
            points[source, side] = f"{file}:{lines[target // 2]}:{len(lines)}_{source}_{side}"
    return points


@cache
def point_of(pattern: Any) -> str:
    file, line = pattern.location
    return f"{within_package(file)}:{line}:{RULE}"


def watch_points(lines: Mapping[str, Collection[int]], repeats: bool) -> None:
    """Each of `lines` is a point too. Without `repeats`, a branch is noted only the first time."""
    monitoring, hits = sys.monitoring, Counter[str]()
    tool, events = monitoring.COVERAGE_ID, monitoring.events
    known: dict[int, tuple[CodeType, dict[tuple[int, int], str]]] = {}  # by id, since equal code may be in two files

    def hit(code: CodeType, key: tuple[int, int]) -> object:
        if id(code) not in known:
            known[id(code)] = code, points_in(code)
        return counted(known[id(code)][1].get(key))

    def ran(code: CodeType, line: int) -> object:
        file = within_package(code.co_filename)
        is_wanted = line in lines.get(file, ()) and code.co_flags & inspect.CO_OPTIMIZED
        return counted(f"{file}:{line}:line" if is_wanted else None)

    def counted(point: str | None) -> object:
        if point:
            HIT.add(point)
            hits[point] += 1
        return None if repeats and point and hits[point] < MOST_REPEATS else monitoring.DISABLE

    def returned(code: CodeType, offset: int, result: object) -> object:
        """Sees a return from the loop that tries each rule. If none has fired, it ends by another instruction."""
        if result is None:
            return monitoring.DISABLE
        HIT.update(point_of(each) for each in sys._getframe(1).f_locals.values() if type(each) is ops.UPat)
        return None

    ops = internal("uop.ops")
    monitoring.use_tool_id(tool, "hcqfuzz")
    monitoring.register_callback(tool, events.PY_START, lambda code, _: hit(code, ENTRY))
    monitoring.register_callback(tool, events.BRANCH_LEFT, lambda code, source, _: hit(code, (source, 0)))
    monitoring.register_callback(tool, events.BRANCH_RIGHT, lambda code, source, _: hit(code, (source, 1)))
    monitoring.register_callback(tool, events.PY_RETURN, returned)
    monitoring.register_callback(tool, events.LINE, ran)
    monitoring.set_events(tool, events.PY_START | events.BRANCH_LEFT | events.BRANCH_RIGHT | events.LINE * bool(lines))
    monitoring.set_local_events(tool, ops.PatternMatcher.rewrite.__code__, events.PY_RETURN)


def take_reached() -> list[str]:
    """The points that were reached since the last call."""
    points = list(HIT)
    HIT.clear()
    return points


def watched_points() -> list[str]:
    """The points of the modules that have been imported."""

    def within(code: CodeType) -> Iterator[str]:
        yield from points_in(code).values()
        for inner in code.co_consts:
            yield from within(inner) if isinstance(inner, CodeType) else ()

    modules = [each for each in list(sys.modules.values()) if is_watched(getattr(each, "__file__", None) or "")]
    loaded: list[Any] = [each.__loader__ for each in modules]
    points = {point for loader in loaded for point in within(loader.get_code(loader.name))}
    return sorted(points | {point_of(pattern) for pattern, _ in all_rules()})

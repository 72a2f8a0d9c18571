"""Aims a run at some lines of tinygrad: those of a change, or those that read an unusual setting."""

import ast
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..probe.events import emit
from .depths import Depth
from .form import Program, walk

MOST_STATEMENTS = 25  # of a parent
MOST_PARENTS = 100
Lines = dict[str, list[tuple[int, int]]]  # for each file, the first and the last of some stretches


class Parent(NamedTuple):
    program: Program
    depth: Depth  # at which it has reached the lines


@dataclass
class Focus:
    """Without lines, it only reports what the run reaches."""

    lines: Lines = field(default_factory=dict)
    parents: list[Parent] = field(default_factory=list)  # passing programs that reach the lines
    finds: list[Parent] = field(default_factory=list)  # those that were the first to reach a part of them
    reached: set[str] = field(default_factory=set)

    def is_within(self, point: str) -> bool:
        file, line, _ = point.rsplit(":", 2)
        return any(first <= int(line) <= last for first, last in self.lines.get(file, ()))

    def note(self, points: Collection[str], passed: Program | None, depth: Depth) -> bool:
        """Returns whether one of the points is a new part of the lines."""
        if new := {*points} - self.reached:
            self.reached |= new
            emit("reached", points=sorted(new))
        is_find = any(map(self.is_within, new))
        if self.lines and passed and sum(1 for _ in walk(passed)) <= MOST_STATEMENTS:
            if len(self.parents) < MOST_PARENTS and any(map(self.is_within, points)):
                self.parents.append(Parent(passed, depth))
            self.finds += [Parent(passed, depth)] * is_find
        return is_find


def readers_of(settings: Collection[str], package: Path) -> Lines:
    """The functions of tinygrad that name one of these settings."""
    lines, names = Lines(), re.compile(rf"\b({'|'.join(map(re.escape, settings))})\b")
    for file in package.rglob("*.py") if settings else ():
        if "autogen" not in file.parts and names.search(text := file.read_text()):
            hits = [number for number, line in enumerate(text.splitlines(), 1) if names.search(line.partition("#")[0])]
            functions = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
            spans = [(node.lineno, node.end_lineno or 0) for node in functions]
            lines[str(file.relative_to(package))] = [(a, b) for a, b in spans if any(a <= hit <= b for hit in hits)]
    return lines

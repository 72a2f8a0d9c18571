"""Looks, from another thread, at how far the graph rewrites under way have got."""

import sys
import time
from dataclasses import dataclass, field
from itertools import pairwise
from traceback import walk_stack
from typing import Any
from weakref import WeakKeyDictionary

from ..events import notice
from .kernel import internal

DRIVER = "unified_rewrite"
# The first may only hand the graph to the second. Deeper ones are a rule's own, and an endless pass has any number.
DEEPEST_PASS = 2


@dataclass
class Pass:
    name: str
    nodes: int
    unfinished: list[Any]
    first_seen: float = field(default_factory=time.process_time)


class Rewrites:
    def __init__(self, thread: int) -> None:
        self.thread = thread
        self.seen = WeakKeyDictionary[Any, Pass]()  # weak, since a node keeps its buffer alive
        if not hasattr(getattr(internal("uop.ops"), "RewriteContext", None), DRIVER):
            notice(f"this tinygrad has no RewriteContext.{DRIVER}, so a slow pass will look like a hang")

    def advancing(self) -> list[Pass]:
        """Those that have finished more nodes of the graph that they were given, since the last look."""
        stack = [frame for frame, _ in walk_stack(sys._current_frames()[self.thread])]
        drivers = [(frame, caller) for frame, caller in pairwise(stack) if frame.f_code.co_name == DRIVER]
        found = []
        for frame, caller in drivers[-DEEPEST_PASS:]:
            context = frame.f_locals["self"]
            if is_new := context not in self.seen:
                nodes = list(frame.f_locals["root"].toposort())
                self.seen[context] = Pass(caller.f_locals.get("name") or "unnamed", len(nodes), nodes)
            this = self.seen[context]
            before, this.unfinished = this.unfinished, [n for n in this.unfinished if n not in context.replace]
            found += [this] * (not is_new and len(this.unfinished) < len(before))
        return found

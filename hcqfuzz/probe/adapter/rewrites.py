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
    nodes: int = 0
    unfinished: list[Any] = field(default_factory=list)
    first_seen: float = field(default_factory=time.process_time)


class Rewrites:
    def __init__(self, thread: int) -> None:
        self.thread = thread
        self.seen = WeakKeyDictionary[Any, Pass]()  # weak, since a node keeps its buffer alive
        if not hasattr(getattr(internal("uop.ops"), "RewriteContext", None), DRIVER):
            notice(f"this tinygrad has no RewriteContext.{DRIVER}, so a slow pass will look like a hang")

    def lasting(self) -> list[tuple[Any, Any]]:
        """The context and graph of those that the last look saw too.

        Others are let go at once. They may end any moment, and tinygrad's nodes should not be freed by this thread.
        """
        top = sys._current_frames().get(self.thread)  # it has none once the program has ended
        stack = [frame for frame, _ in walk_stack(top)] if top else []
        drivers = [(frame, caller) for frame, caller in pairwise(stack) if frame.f_code.co_name == DRIVER]
        found = []
        for frame, caller in drivers[-DEEPEST_PASS:]:
            if (context := frame.f_locals["self"]) in self.seen:
                found.append((context, frame.f_locals["root"]))
            else:
                self.seen[context] = Pass(caller.f_locals.get("name") or "unnamed")
        return found

    def advancing(self) -> list[Pass]:
        """The passes that have finished more nodes of the graph that they were given, since the last look."""
        found = []
        for context, root in self.lasting():
            this = self.seen[context]
            before = this.unfinished
            nodes = before if this.nodes else root.toposort()
            this.nodes, this.unfinished = this.nodes or len(nodes), [n for n in nodes if n not in context.replace]
            found += [this] * (len(this.unfinished) < len(before))
        return found

"""One run: draws or replays programs, as its settings and files say."""

import json
import os
import sys
import tempfile
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from ..probe import adapter
from ..probe.events import emit, setting
from . import dtypes
from .algebra import is_algebraic
from .corners import SWEPT
from .focus import Focus, Lines, readers_of
from .form import MAX_DEVICES, to_json
from .session import HANG_SECONDS, QUICK, Session, open_tinygrad, own_faults, package_folder, settings
from .supply import Supply
from .worker import Worker


def listed_in(variable: str) -> Any:
    return json.loads(Path(path).read_text()) if (path := os.environ.get(variable)) else None


def open_base(folder: str, scratch: str) -> None:
    os.environ["CACHEDB"] = f"{scratch}/base.db"
    sys.path.insert(0, folder)
    open_tinygrad(scratch)


def ask(session: Session, call: str) -> Any:
    notes = session.worker.run(f"from {adapter.__name__} import *; note({call})", HANG_SECONDS).notes
    return notes[0] if notes else []


def supply_for(session: Session, change: dict[str, Any]) -> Supply:
    def patterns(spans: object = None) -> list[adapter.Pattern]:
        return list(filter(is_algebraic, ask(session, f"rule_patterns({(*dtypes.ALL, 'weakint')}, {spans!r})")))

    devices = min(setting("GPUS") or MAX_DEVICES, MAX_DEVICES)
    changed_rules = patterns(change["spans"]) if change else []
    changed_operations = [op for op, _ in SWEPT if {op.name, op.cause} & {*change.get("functions", ())}]
    return Supply(
        *(setting("SEED"), devices, session.on_card, session.depths),
        *(patterns(), session.focus, changed_rules, changed_operations),
    )


def draw(session: Session, change: dict[str, Any]) -> None:
    session.find_depths()
    supply, numbers = supply_for(session, change), range(setting("HCQFUZZ_SKIP"), setting("PROGRAMS"))
    emit("watched", points=ask(session, "watched_points()"))
    # Its bugs are listed, and spared the other runs, only once it ends.
    enough = len(session.known) + (1 if change else setting("NEW_BUGS") or len(numbers))
    for number in takewhile(lambda _: len(session.known) < enough, numbers):
        with own_faults():
            stored = to_json(())
            try:
                stored = to_json((drawn := supply(number)).program) | {"depth": drawn.depth}
            finally:  # every number is a case, or HCQFUZZ_SKIP would count wrongly
                emit("case", program=stored)
            session.check(drawn, QUICK)  # the others are shrunk once, when they are replayed
    emit("watched", points=ask(session, "watched_points()"))  # with the modules that were imported on the way


def lines_in_focus(change: dict[str, Any]) -> Lines:
    lines = readers_of(settings().keys() - {"DEV", "PARALLEL"}, package_folder())
    for file, spans in change.get("spans", {}).items():
        lines[file] = [*lines.get(file, ()), *spans]
    return lines


def main() -> None:
    np.seterr(all="ignore")  # infinities and NaN are drawn on purpose
    stored = listed_in("HCQFUZZ_PROGRAMS")
    # Beside tinygrad's cache, in the folder that the supervisor removes even if the run is killed.
    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.environ.get("CACHEDB", "")) or None) as scratch:
        change = listed_in("HCQFUZZ_CHANGE") or {} if stored is None else {}
        focus = Focus(lines_in_focus(change) if stored is None else {})
        watch = partial(adapter.watch_points, change.get("lines", {}), repeats=bool(focus.lines))
        worker = Worker(partial(open_tinygrad, scratch, watch if stored is None else lambda: None))
        base = Worker(partial(open_base, change["base"], scratch)) if change else None
        known = {bug["signature"] for bug in listed_in("HCQFUZZ_KNOWN") or []}
        session = Session(worker, known, focus, base)
        try:
            worker.start()
            if stored is not None:
                session.replay(stored)
            else:
                draw(session, change)
        finally:
            for each in filter(None, (base, worker)):  # the later child holds the pipe of the earlier one too
                each.stop()

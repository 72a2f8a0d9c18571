"""How the trainer talks to a supervisor: one JSON object a line, when one is listening."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def emit(event: str, **fields: Any) -> None:
    if path := os.environ.get("HCQFUZZ_EVENTS"):
        with open(path, "a") as events:
            events.write(json.dumps({"event": event, **fields}) + "\n")


@contextmanager
def busy(doing: str) -> Iterator[None]:
    """Marks long work that is not tinygrad's, and so must never be taken for a hang of tinygrad."""
    done = threading.Event()

    def report() -> None:
        while not done.wait(2):
            emit("progress", doing=doing)

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        done.set()


class Failure(Exception):
    """Ends the run. `title` holds only what stays the same each time this fault shows."""

    def __init__(self, verdict: str, title: str, detail: str = "", **facts: Any) -> None:
        super().__init__(f"{verdict}: {title}" + (f": {detail}" if detail else ""))
        self.fields = {"verdict": verdict, "title": title, "detail": detail, **facts}


class BadSetting(Failure):
    def __init__(self, problem: str) -> None:
        super().__init__("setup-error", problem)

"""Tells the supervisor what is going on, when there is one."""

import json
import os
import sys
from functools import cache
from typing import Any

PROCESS = os.getpid()  # a forked child speaks for its parent


@cache
def channel() -> int | None:
    path = os.environ.get("HCQFUZZ_EVENTS")
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666) if path else None


def emit(event: str, **fields: Any) -> None:
    if (descriptor := channel()) is not None:
        os.write(descriptor, json.dumps({"event": event, **fields}).encode() + b"\n")


def announce(opts: list[list[Any]]) -> None:
    """Names the variant that is about to be built or run. If the run ends on it, a replay tries it again."""
    emit("candidate", pid=PROCESS, opts=opts)


@cache
def notice(text: str) -> None:
    if channel() is None:  # otherwise it could pass for the run's last words
        print(f"hcqfuzz: {text}", file=sys.stderr)
    emit("notice", text=text)


def setting(name: str) -> int:
    text = os.environ.get(name) or "0"
    if not text.isdecimal():
        raise ValueError(f"{name} must be a whole number, not {text!r}")
    return int(text)

"""Reads the JSON lines that the probe and the trainer send. docs/architecture.md lists them."""

import hashlib
import json
import math
from contextlib import suppress
from typing import Any

from .outcome import Reported

LONGEST_LINE = 1 << 16
MOST_NOTICES = 20
FIRST_STEPS, MOST_STEPS = 10, 100  # that are kept for the run's charts; a long run's are thinned out
CACHE_RESULTS = ("hits", "misses", "audited", "stale")


def finite(number: Any) -> float | None:
    """To six digits, and within what a chart can scale its axis to."""
    return float(f"{float(number):.6g}") if float(number) == 0 or 1e-30 < abs(float(number)) < 1e30 else None


class EventReader:
    def __init__(self) -> None:
        self.reported = Reported()
        self.count, self.step_stride = 0, 1
        self.doing = "starting"
        self.partial_line = b""
        self.compiling: set[int] = set()  # processes whose compiler has a large kernel
        self.binaries: set[str] = set()
        self.variants: set[str] = set()  # that were checked one by one
        self.searching: dict[str, Any] = {}
        self.candidates: dict[int, list[Any]] = {}  # by process: compile workers try theirs side by side

    def feed(self, data: bytes) -> None:
        *lines, rest = (self.partial_line + data).split(b"\n")
        self.partial_line = rest[:LONGEST_LINE]
        for line in lines:
            # Any command may write here, and one that is crashing may write anything.
            with suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
                self.handle(json.loads(line))
                self.count += 1

    def handle(self, event: dict[str, Any]) -> None:
        reported = self.reported
        match event["event"]:
            case "progress":
                self.doing = str(event["doing"])
            case "kernel":
                self.binaries.add(str(event["binary"]))
                self.doing = f"built {len(self.binaries)} kernels"
            case "compiling":
                (self.compiling.add if event["under_way"] else self.compiling.discard)(int(event["pid"]))
            case "cache" if event["result"] in CACHE_RESULTS:
                reported.cache[event["result"]] = reported.cache.get(event["result"], 0) + 1
            case "libraries":
                reported.libraries = [str(name) for name in event["names"]]
            case "replayed":
                reported.replayed += 1
            case "step":
                self.doing = f"step {event['step']} of {event['steps']}, loss {event['loss']}"
                if (step := int(event["step"])) % self.step_stride == 0 or step <= FIRST_STEPS:
                    reported.steps.append([finite(step), finite(event["loss"]), finite(event.get("seconds", 0))])
                if len(reported.steps) > MOST_STEPS:
                    self.step_stride *= 2
                    del reported.steps[FIRST_STEPS + 1 :: 2]
            case "reference" if len(reported.reference) < MOST_STEPS:
                reported.reference.append([finite(event["step"]), finite(event["loss"])])
            case "search":
                self.searching, self.candidates = {"kernel": event["kernel"], "name": event["name"]}, {}
                self.doing = f"trying variants of {event['name']}"
            case "candidate":
                self.candidates[int(event["pid"])] = list(event["opts"])
            case "searched":
                self.searching, self.candidates = {}, {}
                if event["opts"] is not None:
                    reported.choices[str(event["kernel"])] = list(event["opts"])
            case "checks":
                for name, count in dict(event["counts"]).items():
                    reported.checks[str(name)] = reported.checks.get(name, 0) + int(count)
                self.variants.update(map(str, event.get("kernels", ())))
                reported.closest |= dict(event.get("closest", {}))
            case "metrics":
                reported.metrics = {
                    str(k): float(v) for k, v in dict(event["metrics"]).items() if v is not None and math.isfinite(v)
                }
            case "digest":
                reported.digest, reported.repeatable = str(event["digest"]), bool(event["repeatable"])
            case "failure" if reported.failure is None:
                reported.failure = event | {name: str(event[name]) for name in ("verdict", "title")}
            case "notice" if len(reported.notices) < MOST_NOTICES and event["text"] not in reported.notices:
                reported.notices.append(str(event["text"]))

    def finish(self) -> Reported:
        reported = self.reported
        reported.kernels = len(self.binaries)
        reported.kernels_digest = hashlib.sha256("".join(sorted(self.binaries)).encode()).hexdigest()[:16]
        if self.searching:
            reported.suspects = [self.searching | {"opts": opts} for opts in self.candidates.values()]
        return reported

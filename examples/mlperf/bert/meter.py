"""Times a run, leaving out what its checks take."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple


class Call(NamedTuple):
    seconds: float
    compute_seconds: float  # without copying the batch in and the results out
    replayed: bool  # and not traced and compiled


def waited_seconds() -> float:
    """How long this process has waited for a core so far."""
    with suppress(OSError):
        return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9
    return 0.0


class Meter:
    def __init__(self) -> None:
        self.started, self.waited = time.perf_counter(), waited_seconds()
        self.seconds: dict[str, float] = defaultdict(float)
        self.calls: dict[str, list[Call]] = defaultdict(list)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - started

    def figures(self, main: str, batch_size: int) -> dict[str, float | None]:
        """`main` is the step that the run is about: train, or eval."""
        compiling, usual = 0.0, {}
        for name, calls in self.calls.items():
            replays = [call for call in calls if call.replayed] or calls[-1:]
            usual[name] = [statistics.median(call[part] for call in replays) for part in (0, 1)]
            compiling += sum(max(0, call.seconds - usual[name][0]) for call in calls if not call.replayed)
        if main not in usual:
            return {}
        samples, (step, compute) = batch_size * len(self.calls[main]), usual[main]
        return {
            "compile_seconds": compiling,
            "step_seconds": step,
            "samples_per_second": samples / sum(self.seconds.values()),
            "samples_per_second_without_eval": samples / self.seconds[main],
            "samples_per_second_compute": batch_size / compute,
            "waiting_share": (waited_seconds() - self.waited) / (time.perf_counter() - self.started),
        }

"""Runs the failing command with the recorder on, and a finished script as its reader would."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ...probe.events import emit
from ..worker import EXIT_SECONDS, IDLE_FACTOR, LOOK_SECONDS, Worker
from .recording import Recording, read

# What a script may count on. All else it must set itself.
MACHINE = ("PATH", "HOME", "TMPDIR", "CC", "ZIG", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")


class Exit(NamedTuple):
    status: int | None  # None if it was stopped at a limit
    log: str
    seconds: float


def usage(process: psutil.Process) -> tuple[float, int]:
    """Processor time and memory, with those of its descendants."""
    return Worker().usage(process)


def run_within(command: Sequence[str], env: Mapping[str, str], seconds: float, memory: int) -> Exit:
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=log)
        deadline, used, status = time.monotonic() + IDLE_FACTOR * seconds, (0.0, 0), None
        while status is None and used[0] < seconds and used[1] < memory and time.monotonic() < deadline:
            emit("progress", doing="writing a script")
            with suppress(psutil.Error):
                used = usage(process)
                status = process.wait(LOOK_SECONDS)
        if status is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                process.send_signal(signal.SIGINT)  # a card that is not closed may need a reset
                for each in psutil.wait_procs(family, EXIT_SECONDS)[1]:
                    each.kill()
        log.seek(max(0, log.seek(0, os.SEEK_END) - 100_000))
        return Exit(status, log.read().decode(errors="replace"), used[0])


def record(command: Sequence[str], folder: Path, seconds: float, memory: int) -> tuple[Recording, Exit]:
    """If the command has several processes, this records one with an exception, or else the longest."""
    folder.mkdir()
    env = os.environ | {"HCQFUZZ_RECORD": str(folder), "HCQFUZZ_EVENTS": os.devnull}
    ended, recordings = run_within(command, env, seconds, memory), [Recording()]
    for file in folder.iterdir():
        with file.open() as lines:
            recordings.append(read(lines))
    return max(recordings, key=lambda each: (bool(each.error and each.statements), len(each.statements))), ended


def run_alone(script: str, folder: Path, seconds: float, memory: int) -> Exit:
    """Runs the script without the probe, a cache or any of the run's settings."""
    (file := folder / "script.py").write_text(script)
    path = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if not each.endswith("/probe/site")]
    env = {name: os.environ[name] for name in MACHINE if name in os.environ}
    env |= {"PYTHONPATH": os.pathsep.join(path), "CACHELEVEL": "0", "OPENBLAS_NUM_THREADS": "1"}
    return run_within([sys.executable, str(file)], env, seconds, memory)

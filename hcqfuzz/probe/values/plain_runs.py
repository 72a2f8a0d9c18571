"""Runs this process's own command line again under plain settings, and keeps what it has read."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..events import emit
from .agreement import Array
from .reading import WHOLE

SETTING, OUTPUT = "PLAIN_WITHOUT", "HCQFUZZ_VALUES"
OF_THIS_RUN = ("HCQFUZZ_", "CACHEDB", "POCL_CACHE_DIR")  # these name its own files
HANDED_ON = ("HCQFUZZ_PROGRAMS", "HCQFUZZ_SKIP", "HCQFUZZ_BYTECODE")
FILES_KEPT = 12


class Read(NamedTuple):
    values: dict[str, list[Array]]
    problems: dict[str, str]  # of the parts that have failed


def save(file: Path, read: Read) -> None:
    index = {"counts": {part: len(each) for part, each in read.values.items()}, "problems": read.problems}
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
        np.savez(draft, json.dumps(index), *(array for each in read.values.values() for array in each))
    os.replace(draft.name, file)


def load(file: Path) -> Read:
    with np.load(file) as stored:
        index, arrays = json.loads(stored["arr_0"].item()), (stored[f"arr_{n}"] for n in range(1, len(stored)))
        return Read({part: [next(arrays) for _ in range(n)] for part, n in index["counts"].items()}, index["problems"])


def text_of(setting: str, env: Mapping[str, str]) -> str:
    return Path(env[setting]).read_text() if setting in env else ""


class PlainRuns:
    def __init__(self, started_with: Mapping[str, str], folder: str) -> None:
        """These are the environment and the working folder that the process had at its start."""
        without, self.folder, self.cache = started_with[SETTING].split(","), folder, started_with.get("HCQFUZZ_CACHE")
        kept = [name for name in started_with if name not in without and not name.startswith(OF_THIS_RUN)]
        self.env = {name: started_with[name] for name in sorted(kept)} | {SETTING: ""}
        if target := started_with.get("DEV"):  # with its interface and cards, and without its renderer
            cards, plus, device = target.rpartition("+")
            self.env["DEV"] = cards + plus + device.partition(":")[0]
        if base := json.loads(text_of("HCQFUZZ_CHANGE", started_with) or "{}").get("base"):
            self.env["PYTHONPATH"] = os.pathsep.join([base, self.env["PYTHONPATH"]])
        self.handed_on = {name: started_with[name] for name in HANDED_ON if name in started_with}
        cases = text_of("HCQFUZZ_PROGRAMS", started_with), started_with.get("HCQFUZZ_SKIP")
        self.key = hashlib.sha256(json.dumps([sys.orig_argv, folder, self.env, cases]).encode()).hexdigest()[:20]

    def run(self, file: Path, settings: Mapping[str, str]) -> Read:
        with tempfile.TemporaryDirectory() as scratch, open(f"{scratch}/log", "w+", errors="replace") as log:
            env = self.env | self.handed_on | {OUTPUT: str(file), "CACHEDB": f"{scratch}/cache.db", **settings}
            command = [sys.executable, *sys.orig_argv[1:]]
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder, env=env
            )
            while child.poll() is None:
                emit("progress", doing="running it under plain settings")
                with suppress(subprocess.TimeoutExpired):
                    child.wait(1)
            read = load(file) if file.exists() else Read({}, {})
            if child.returncode and not read.problems:
                file.unlink(missing_ok=True)
                log.seek(0)
                return Read({}, {WHOLE: [f"exit code {child.returncode}", *filter(str.strip, log)][-1].strip()})
            return read

    def reads(self, afresh: bool) -> tuple[list[Read], bool]:
        """What two plain runs and a reordered one have read, and whether any of that is from an earlier time."""
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(self.cache).parent / "values" if self.cache else Path(scratch)).mkdir(
                parents=True, exist_ok=True
            )
            found, is_old = list[Read](), False
            for number, settings in enumerate(({}, {}, {"NOOPT": "1"})):
                file = folder / f"{self.key}-{number}.npz"
                if afresh:
                    file.unlink(missing_ok=True)
                try:
                    os.utime(file)  # so that those in use are the last to go
                    found, is_old = [*found, load(file)], True
                except FileNotFoundError:
                    found.append(found[0] if found and WHOLE in found[0].problems else self.run(file, settings))
            with suppress(OSError):  # another run may be at it too
                for file in sorted(folder.glob("*.npz"), key=lambda each: each.stat().st_mtime)[:-FILES_KEPT]:
                    file.unlink()
            return found, is_old

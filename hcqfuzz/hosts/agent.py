"""Runs on each host as a Ray actor, and does there what a daemon does on its own machine.

It lives only as long as the driver. When it ends, the keepers of its runs end those.
"""

import os
import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from ..devices.leases import Unavailable, foreign_users, lease
from ..devices.spec import HOST, Card, Device, Reading
from ..errors import UserError
from ..execution.caches import MOST_CACHE_BYTES, keep_newest, trim_cache
from ..execution.events import EventReader
from ..execution.job import Job, execute
from ..execution.outcome import LOG_FILES, Outcome
from ..execution.toolchain import Toolchain, find_toolchain, source_stamp
from ..paths import SHIPPED
from ..planning.catalog import Catalog
from .shipping import Files, unpack

CardKey = tuple[str, int]  # the kind's name, and the card's index
LEASE_WAIT_SECONDS = 1
ORPHANED_SECONDS = 90  # without a word from the driver, which has given this host up by then
TAIL_BYTES = 4096


@dataclass
class News:
    doing: dict[str, str] = field(default_factory=dict)  # by the name of the run's folder
    tails: dict[str, dict[str, bytes]] = field(default_factory=dict)  # of its logs, in case the host goes down
    readings: dict[CardKey, Reading] = field(default_factory=dict)
    foreign_users: dict[CardKey, list[int]] = field(default_factory=dict)


def key_of(device: Device) -> CardKey:
    return device.kind.name(), device.card.index


def tail(file: Path) -> bytes:
    with suppress(OSError), file.open("rb") as log:
        log.seek(max(0, file.stat().st_size - TAIL_BYTES))
        return log.read(TAIL_BYTES)
    return b""


class Agent:
    def __init__(self) -> None:
        self.state = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hcqfuzz", HOST)
        self.scratch = self.state / "agents" / str(os.getpid())
        self.devices: dict[CardKey, Device] = {}
        self.leases: dict[int, ExitStack] = {}
        self.running: dict[str, Job] = {}
        self.toolchains: dict[str, tuple[Toolchain, int]] = {}
        self.stopped, self.heard = threading.Event(), time.monotonic()
        threading.Thread(target=self.watch_driver, daemon=True).start()

    def watch_driver(self) -> None:
        while time.monotonic() - self.heard < ORPHANED_SECONDS:
            time.sleep(1)
        os._exit(1)

    def start(self, specs: Sequence[Path], files: Files, checkout: Path | None) -> tuple[str, list[tuple[str, Card]]]:
        """Returns this host's name and all its cards."""
        for earlier in self.scratch.parent.glob("[0-9]*"):
            if not psutil.pid_exists(int(earlier.name)) or earlier == self.scratch:
                shutil.rmtree(earlier, ignore_errors=True)
        if not os.access(compiler := SHIPPED / "examples/mlperf/zig-cc", os.X_OK):  # Ray's archives drop the mode
            compiler.chmod(0o755)
        places = unpack(files, self.scratch / "specs")
        places |= {file.parent: place.parent for file, place in places.items()}
        for kind in reversed(Catalog([places[path] for path in specs], checkout).kinds):
            self.devices |= {(kind.name(), card.index): Device(kind, card) for card in kind.cards()}
        return HOST, [(kind, device.card) for (kind, _), device in self.devices.items()]

    def toolchain(self, wanted: Toolchain) -> tuple[Toolchain, int]:
        known = self.toolchains.get(repr(wanted))
        if known is None or source_stamp(known[0].tinygrad) != known[1]:
            workdir = Path(wanted.workdir) if Path(wanted.workdir).is_dir() else self.state
            own = find_toolchain(None if wanted.own_tinygrad else Path(wanted.tinygrad), wanted.tool_settings, workdir)
            known = self.toolchains[repr(wanted)] = own, source_stamp(own.tinygrad)
            keep_newest(self.state / "bytecode")
        if (own := known[0]).source_hash != wanted.source_hash:
            ours, theirs = (each.revision for each in (own, wanted))
            raise UserError(f"its tinygrad ({ours}) differs from the campaign's ({theirs})")
        return known

    def lease(self, number: int, keys: Sequence[CardKey]) -> bool:
        """Under this host's own locks, which other daemons honour too."""
        give_up, held = threading.Event(), ExitStack()
        (timer := threading.Timer(LEASE_WAIT_SECONDS, give_up.set)).start()
        with suppress(Unavailable):
            held.enter_context(lease(lambda: [self.devices[key] for key in keys], len(keys), give_up))
            self.leases[number] = held
        timer.cancel()
        return number in self.leases

    def release(self, number: int) -> None:
        self.leases.pop(number).close()

    def execute(
        self, job: Job, keys: Sequence[CardKey], workdir: Path, scripts: Files
    ) -> tuple[Outcome, dict[str, bytes]]:
        """The outcome without its logs, and all that is in the run's folder."""
        name, scratch = job.folder.name, self.scratch / job.folder.name
        try:
            places = unpack(scripts, scratch / "scripts")
            plan = job.plan.with_case(cmd=[str(places.get(workdir / word, word)) for word in job.plan.case.cmd])
            devices = [self.devices[key] for key in keys]
            self.running[name] = job = replace(
                job, plan=plan, devices=devices, folder=scratch / "run", events=EventReader()
            )
            outcome = replace(execute(job, self.state, self.stopped), **dict.fromkeys(LOG_FILES, ""))  # type: ignore[arg-type]
            files = [file for file in job.folder.glob("*") if file.is_file() and not file.is_symlink()]
            return outcome, {file.name: file.read_bytes() for file in files if file.stat().st_size <= 8 << 20}
        finally:
            self.running.pop(name, None)
            shutil.rmtree(scratch, ignore_errors=True)

    def stop(self) -> None:
        self.stopped.set()

    def news(self, keys: Sequence[CardKey]) -> News:
        self.heard, running = time.monotonic(), dict(self.running)
        trim_cache(self.state, MOST_CACHE_BYTES)
        return News(
            {name: job.events.doing for name, job in running.items()},
            {name: {log: tail(job.folder / log) for log in LOG_FILES.values()} for name, job in running.items()},
            {key: self.devices[key].kind.read(self.devices[key].card) for key in keys},
            {key: foreign_users(self.devices[key]) for key in keys},
        )

"""Takes a plan through all the stages: cards, execution, triage, store."""

import shutil
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from .devices.leases import Unavailable
from .devices.spec import Device
from .errors import explained
from .execution.caches import keep_newest
from .execution.job import Job
from .execution.kernel_log import KMSG
from .execution.outcome import Outcome
from .execution.sources import keep_source
from .execution.toolchain import Toolchain, refreshed, source_stamp
from .hosts.fleet import Fleet, Need
from .listeners import Listener
from .masking import GIVEN
from .planning.plan import Plan
from .store.bugs import known_cases
from .store.database import Database
from .store.holds import holds
from .store.results import finish_run
from .store.runs import CardModel, Run, begin_run, get_run, run_folder
from .triage.rules import triage
from .triage.verdict import Verdict
from .units import show_size

LEAST_FREE_BYTES = 64 << 20  # room for the capped logs and caches of the runs under way
FULL_DISK_POLL_SECONDS = 1


class UnderWay(NamedTuple):
    job: Job
    started: float


def safely_triaged(outcome: Outcome) -> Verdict:
    """A run can print anything, and nothing that it prints may stop the campaign."""
    try:
        return triage(outcome)
    except Exception as error:
        return triage(Outcome("set-up", problem=explained(error)))


@dataclass
class Runner:
    db: Database
    daemon: int
    toolchain: Toolchain
    fleet: Fleet
    listener: Listener = field(default_factory=Listener)
    kernel_log: Path = KMSG
    stop: threading.Event = field(default_factory=threading.Event)
    caches: bool = True
    change: str = "{}"  # as JSON: the tinygrad that this one is compared with, and where they differ
    grace: threading.Event | None = None  # once time is up, it stops what is still worth a moment
    active: dict[int, UnderWay] = field(default_factory=dict)
    paused: str = ""  # why
    noticed: set[str] = field(default_factory=set)
    stamped: dict[tuple[str, int], Toolchain] = field(default_factory=dict)

    def usable(self, backend: str) -> list[Device]:
        held = holds(self.db)
        return [d for d in self.fleet.devices if d.kind.name() == backend and (d.host, d.key) not in held]

    def room_for(self, plan: Plan) -> int:
        """How many runs of it fit at once."""
        return max(1, len(self.usable(plan.process.backend)) // plan.process.cards)

    @contextmanager
    def lease(self, plan: Plan, avoid: Sequence[str] = ()) -> Iterator[list[Device]]:
        def candidates() -> list[Device]:
            return [device for device in self.usable(plan.process.backend) if device.label not in avoid]

        alone = plan.rerun.timed and any(
            device.kind.on_host for device in candidates()
        )  # a host's cores are one device
        with self.fleet.lease(Need(candidates, None if alone else plan.process.cards), self.stop) as held:
            yield held[: plan.process.cards]

    def run(self, plan: Plan, devices: Sequence[Device], purpose: str, *, cached: bool = False) -> tuple[Run, bool]:
        """Runs the plan as one process, on devices that the caller holds. Also says whether it opened a new bug."""
        number, job = self.begin(plan, devices, purpose, cached)
        outcome = self.execute(number, job)
        return self.finish(number, job, outcome, safely_triaged(outcome))

    def job(self, plan: Plan, devices: Sequence[Device], folder: Path, cached: bool = False) -> Job:
        toolchain, stamp = self.fleet.toolchain_for(devices[0], *self.current_toolchain())
        cached = cached and self.caches and plan.process.cached and not plan.rerun.timed
        known = [] if plan.case.programs else known_cases(self.db, plan.spec)
        secrets = {name: GIVEN[name] for name in plan.case.secrets if name in GIVEN}
        return Job(plan, devices, toolchain, stamp, cached, folder, self.kernel_log, known, secrets, self.change)

    def unrecorded(self, plan: Plan, devices: Sequence[Device]) -> Outcome:
        """It is stored as no run, so that nothing which goes wrong in it can become a bug."""
        job = self.job(plan, devices, self.db.folder / "daemons" / f"aside-{uuid.uuid4().hex}", cached=True)
        try:
            return self.fleet.execute(job, self.db.folder, self.stop)
        finally:
            shutil.rmtree(job.folder, ignore_errors=True)

    def begin(self, plan: Plan, devices: Sequence[Device], purpose: str, cached: bool = False) -> tuple[int, Job]:
        return self.begin_job(self.job(plan, devices, Path(), cached), purpose)

    def begin_job(self, job: Job, purpose: str) -> tuple[int, Job]:
        ids = [device.id for device in job.devices]
        number = self.with_room(lambda: begin_run(self.db, self.daemon, purpose, job.plan, ids, job.toolchain))
        return number, replace(job, folder=run_folder(self.db, number))

    def execute(self, number: int, job: Job) -> Outcome:
        self.active[number] = UnderWay(job, time.monotonic())
        try:
            outcome = self.fleet.execute(job, self.db.folder, self.stop)
        except Exception as error:
            return Outcome("set-up", problem=explained(error), spec=job.plan.spec)
        finally:
            del self.active[number]
        for text in outcome.reported.notices:
            self.notice_once(text)
        return outcome

    def finish(self, number: int, job: Job, outcome: Outcome, found: Verdict, **facts: object) -> tuple[Run, bool]:
        cards = {d.id: CardModel(d.card.name, d.card.pci, d.card.driver, d.card.memory) for d in job.devices}
        is_new = self.with_room(lambda: finish_run(self.db, number, outcome, found, cards=cards, **facts), least_free=0)
        run = get_run(self.db, number)
        if run.bug and self.fleet.is_local:
            keep_source(self.db.folder, job.toolchain)
        self.listener.finished(run, is_new)
        return run, is_new

    def current_toolchain(self) -> tuple[Toolchain, int]:
        """What tinygrad's folder holds now, with its stamp."""
        toolchain = self.toolchain
        stamp = source_stamp(toolchain.tinygrad)  # first, so that whatever happens after the next line changes it
        if not Path(toolchain.tinygrad, "tinygrad/__init__.py").is_file():  # or a run would import the installed one
            raise Unavailable(f"{toolchain.tinygrad} no longer holds a tinygrad package")
        if (known := self.stamped.get((toolchain.tinygrad, stamp))) is None:
            known = self.stamped[toolchain.tinygrad, stamp] = refreshed(toolchain)
            keep_newest(self.db.folder / "bytecode")
        return known, stamp

    def live(self) -> dict[str, object]:
        """What others can see of the daemon between its runs' beginnings and ends."""
        cards = [
            {"host": d.host, "id": d.id, "key": d.key, "name": d.card.name, "capacity": d.card.memory}
            | self.fleet.read(d)._asdict()
            for d in {device.label: device for device in self.fleet.devices}.values()
        ]
        return {
            "cards": cards,
            "doing": {f"r{number}": run.job.events.doing for number, run in list(self.active.items())},
        }

    def notice_once(self, text: str) -> None:
        if text not in self.noticed and len(self.noticed) < 1000:
            self.noticed.add(text)
            self.listener.notice(text)

    def with_room[T](self, write: Callable[[], T], least_free: int = LEAST_FREE_BYTES) -> T:
        """Waits for as long as the disk is too full for `write`, which must be safe to repeat."""
        while True:
            if shutil.disk_usage(self.db.folder).free >= least_free:
                try:
                    result = write()
                except OSError, sqlite3.OperationalError:
                    if shutil.disk_usage(self.db.folder).free >= LEAST_FREE_BYTES:
                        raise
                else:
                    if self.paused and least_free:
                        self.paused = ""
                        self.listener.notice("the disk has room again")
                    return result
            if not self.paused:
                self.paused = f"paused: less than {show_size(LEAST_FREE_BYTES)} is free on the disk of {self.db.folder}"
                self.listener.notice(self.paused)
            if self.stop.wait(FULL_DISK_POLL_SECONDS):
                raise Unavailable

"""Leases the devices of a cluster's hosts, and executes jobs on them."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..devices.leases import Unavailable
from ..devices.spec import Device
from ..errors import UserError
from ..execution.job import Job, write_plan
from ..execution.outcome import Outcome
from ..execution.toolchain import Toolchain
from .agent import key_of
from .fleet import Need
from .members import PING_SECONDS, SILENT_SECONDS, Host, Members
from .shipping import scripts_of


class Cluster(Members):
    def __init__(self, *members: Any) -> None:
        super().__init__(*members)
        self.taken: dict[Device, Host] = {}
        self.reserved: dict[int, str] = {}  # hosts that plans for several cards wait for, by lease
        self.leases = itertools.count()

    def choose(self, number: int, need: Need) -> list[Device]:
        """Free cards of the least busy host, or none for now. A plan for several keeps later ones off one host."""
        by_host: dict[str, list[Device]] = defaultdict(list)
        for device in need.candidates():
            if device.host in self.hosts and not self.foreign_users(device):
                by_host[device.host].append(device)
        if not (by_host := {name: own for name, own in by_host.items() if len(own) >= (need.cards or 1)}):
            raise Unavailable(f"no host has the {need.cards or 1} device(s) needed, in service and free of other users")
        promised = {name for other, name in self.reserved.items() if other < number}
        free = {name: [d for d in own if d not in self.taken] for name, own in by_host.items() if name not in promised}
        for name in sorted(free, key=lambda name: (-len(free[name]), self.hosts[name].last_tried)):
            if len(free[name]) >= (count := need.cards or len(by_host[name])):
                self.hosts[name].last_tried = time.monotonic()
                turn = number % len(free[name]) if count == 1 else 0  # past one that another daemon holds
                return free[name][turn : turn + count]
            if count > 1 and self.reserved.get(number) not in free:
                self.reserved[number] = name
        return []

    @contextmanager
    def lease(self, need: Need, stop: threading.Event) -> Iterator[list[Device]]:
        number = next(self.leases)
        try:
            while not stop.is_set():
                with self.changed:
                    if not (chosen := self.choose(number, need)):
                        self.changed.wait(0.5)
                        continue
                    self.taken |= dict.fromkeys(chosen, host := self.hosts[chosen[0].host])
                    self.reserved.pop(number, None)
                try:
                    if self.call(host, host.agent.lease.remote(number, list(map(key_of, chosen)))):
                        try:
                            yield chosen
                        finally:
                            with suppress(Unavailable):
                                self.call(host, host.agent.release.remote(number))
                        return
                finally:
                    with self.changed:
                        for device in chosen:
                            del self.taken[device]
                        self.changed.notify_all()
                number = next(self.leases)  # another daemon has those; try others
            raise Unavailable
        finally:
            with self.changed:
                self.reserved.pop(number, None)

    def toolchain_for(self, device: Device, toolchain: Toolchain, stamp: int) -> tuple[Toolchain, int]:
        host = self.taken[device]
        if toolchain.tinygrad == self.toolchain.tinygrad:  # hosts that join later must have its edits
            self.toolchain = toolchain
        found: tuple[Toolchain, int] = self.call(host, host.agent.toolchain.remote(toolchain))
        return replace(found[0], host=host.name), found[1]

    def execute(self, job: Job, state: Path, stop: threading.Event) -> Outcome:
        host, name, workdir = self.taken[job.devices[0]], job.folder.name, Path(self.toolchain.workdir)
        started, files = time.monotonic(), dict[str, bytes]()

        def watch() -> None:
            job.events.doing = host.news.doing.get(name, job.events.doing)
            if stop.is_set():
                host.agent.stop.remote()

        try:
            write_plan(job.folder, job.plan)
            sent = replace(job, devices=[]), list(map(key_of, job.devices)), workdir, scripts_of(job.plan, workdir)
            outcome, files = self.call(host, host.agent.execute.remote(*sent), watch)
        except (UserError, OSError) as error:
            outcome = Outcome("set-up", problem=str(error), spec=job.plan.spec)
        except Unavailable:
            seconds, files = time.monotonic() - started, host.news.tails.get(name, {})
            host.settled.wait(SILENT_SECONDS + PING_SECONDS)
            outcome = Outcome("host-lost" if host.went_down else "stopped", seconds=seconds, spec=job.plan.spec)
            outcome.problem = self.refusals.get(host.node, f"the agent on {host.name} ended")
            outcome.cards = {device.id: [] for device in job.devices}
        with suppress(OSError):  # on a full disk
            for file, content in files.items():
                if content:
                    (job.folder / Path(file).name).write_bytes(content)
                    (job.folder / Path(file).name).chmod(0o755 if file == "repro.sh" else 0o644)
        result: Outcome = outcome.read_logs(job.folder)
        return result

"""Starts a run, watches it, and ends it when it has to."""

import os
import selectors
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from ..devices.spec import Device
from ..masking import MaskedStream, Masker
from ..planning.plan import Plan
from .events import EventReader
from .kernel_log import KernelLog
from .launch import CHANGE_FILE, KNOWN_FILE, SCRATCH, Launch, case_files
from .logs import CappedLog
from .outcome import ENDED_HERE, LOG_FILES, Ending, Outcome
from .tree import TICK_SECONDS, Tree

KEEPER = Path(__file__).with_name("keeper.py")
SENSOR_SECONDS = 5
COMPILER_PATIENCE = 8  # a compiler reports nothing until it is done, and is slow on a large kernel
PIPE_BYTES = 1 << 16
LONGEST_TICK_SECONDS = 1  # in a longer one we were stopped ourselves, and nobody emptied the run's pipes
LEAST_SHARE, MOST_STARVED_SECONDS = 0.05, 600  # a run that gets less of its time, for longer, is given up


class Supervisor:
    def __init__(
        self,
        plan: Plan,
        launch: Launch,
        devices: Sequence[Device],
        folder: Path,
        events: EventReader,
        secrets: Mapping[str, str],
    ) -> None:
        self.plan, self.launch, self.devices, self.folder = plan, launch, devices, folder
        self.events, self.env = events, launch.environment() | dict(secrets)
        self.started = time.monotonic()
        self.outcome = Outcome(
            spec=plan.spec,
            target=plan.case.env["DEV"],
            memory_limit=plan.process.memory_limit,
            expected_digest=plan.rerun.expected_digest,
            time_limit=plan.rerun.time_limit,
            cards={d.id: [d.card.pci, *d.card.bridges] if d.card.pci else [] for d in devices},
        )
        self.output_bytes, self.watched_seconds, self.given_seconds = 0, 0.0, 0.0
        self.progress_seen, self.stalled_seconds, self.next_reading = (0, 0), 0.0, 0.0

    def execute(self, stop: threading.Event, kernel_log: Path) -> Outcome:
        outcome = self.outcome
        try:
            with ExitStack() as cleanup:
                self.supervise(stop, kernel_log, cleanup)
        except OSError as error:
            outcome.ending, outcome.problem = "set-up", f"{error.strerror}: {error.filename or self.folder}"
        outcome.seconds, outcome.reported = time.monotonic() - self.started, self.events.finish()
        outcome.built, outcome.variants = self.events.binaries, self.events.variants
        outcome.cases = self.events.cases
        if self.events.problem and outcome.ending == "exit":
            outcome.ending, outcome.problem = "set-up", self.events.problem
        return outcome.read_logs(self.folder)

    def supervise(self, stop: threading.Event, kernel_source: Path, cleanup: ExitStack) -> None:
        scratch = self.folder / SCRATCH
        cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        cleanup.callback(remove_semaphores, self.folder.stat())
        os.mkfifo(scratch / "events")  # by name, because spawned workers inherit no descriptors
        events = os.open(scratch / "events", os.O_RDWR)
        cleanup.callback(os.close, events)
        kernel_log = cleanup.enter_context(closing(KernelLog(kernel_source, self.folder / LOG_FILES["kernel_log"])))
        keeper, report_pipe = self.start_keeper(scratch, cleanup)
        assert keeper.stdin and keeper.stdout and keeper.stderr

        report = bytearray()
        selector = cleanup.enter_context(selectors.PollSelector())
        selector.register(report_pipe, selectors.EVENT_READ, report.extend)
        masker, streams = Masker(self.env[name] for name in self.plan.case.secrets), {}
        for pipe, name in ((keeper.stdout, "stdout"), (keeper.stderr, "stderr")):
            log = cleanup.enter_context(closing(CappedLog(self.folder / LOG_FILES[name])))
            streams[name] = cleanup.enter_context(closing(MaskedStream(masker, log.write)))
            selector.register(pipe, selectors.EVENT_READ, partial(self.hear, streams[name]))
        event_log = cleanup.enter_context(closing(CappedLog(self.folder / "events.jsonl")))
        selector.register(events, selectors.EVENT_READ, lambda data: event_log.write(self.events.feed(data, masker)))

        tree, last_tick = Tree(keeper.pid), self.started
        while report_pipe in selector.get_map():
            pump(selector, TICK_SECONDS / 2)
            if not keeper.stdin.closed and (elapsed := time.monotonic() - last_tick) >= TICK_SECONDS:
                last_tick += elapsed
                kernel_log.catch_up()
                if not report and (ending := self.reason_to_end(tree, min(elapsed, LONGEST_TICK_SECONDS), stop)):
                    self.outcome.ending = ending
                    if ending != "stopped":
                        # Asking for its stacks can make it die, and that death is not tinygrad's.
                        streams["stderr"].write(f"\n{ENDED_HERE}\n".encode())
                        tree.take_stacks(self.folder / LOG_FILES["stacks"])
                    if ending == "memory" and self.devices[0].kind.on_host:
                        tree.kill()  # no time to grow further, and no driver to shut down
                    keeper.stdin.close()
        for _ in range(32):  # more than pipes hold, but an unkillable process cannot keep us here
            if not pump(selector, 0):
                break
        kernel_log.catch_up()
        self.outcome.kernel_log_state, self.outcome.pids = kernel_log.state, sorted(tree.pids)
        self.read_report(report.decode(errors="replace"), tree, stop)

    def start_keeper(self, scratch: Path, cleanup: ExitStack) -> tuple[subprocess.Popen[bytes], int]:
        env = {"CACHEDB": str(scratch / "cache.db"), "POCL_CACHE_DIR": str(scratch)} | self.env
        env |= {"HCQFUZZ_EVENTS": str(scratch / "events"), "HCQFUZZ_FOLDER": str(self.folder)}
        env |= {setting: str(self.folder / name) for setting, (name, _) in case_files(self.plan.case).items()}
        env |= {"HCQFUZZ_KNOWN": str(scratch / KNOWN_FILE), "HCQFUZZ_CHANGE": str(scratch / CHANGE_FILE)}
        report, keepers_end = os.pipe()
        cleanup.callback(os.close, report)
        try:
            keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", KEEPER, str(keepers_end), *self.launch.command],
                env=env,
                cwd=self.launch.workdir,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[keepers_end],
                start_new_session=True,
            )
        finally:
            os.close(keepers_end)
        return cleanup.enter_context(keeper), report

    def hear(self, stream: MaskedStream, data: bytes) -> None:
        self.output_bytes += len(data)
        stream.write(data)

    def reason_to_end(self, tree: Tree, elapsed: float, stop: threading.Event) -> Ending | None:
        tree.refresh()
        memory, age = tree.memory(self.plan.process.memory_limit), time.monotonic() - self.started
        self.outcome.peak_memory = max(self.outcome.peak_memory, memory)
        if age >= self.next_reading:
            self.next_reading = age + SENSOR_SECONDS
            self.read_sensors()
        # Once a command sends events, its output no longer counts: a hung run may well keep printing.
        progress = (self.events.count, 0 if self.events.count else self.output_bytes)
        self.given_seconds += (given := tree.time_given(elapsed))
        self.watched_seconds += elapsed
        given /= COMPILER_PATIENCE if self.events.compiling else 1
        self.stalled_seconds = self.stalled_seconds + given if progress == self.progress_seen else 0.0
        self.progress_seen = progress
        if stop.is_set():
            return "stopped"
        if memory > self.plan.process.memory_limit:
            return "memory"
        if self.plan.process.stall_seconds and self.stalled_seconds >= self.plan.process.stall_seconds:
            return "stall"
        if self.watched_seconds > self.plan.process.timeout / LEAST_SHARE + MOST_STARVED_SECONDS:
            self.outcome.problem = "it was stopped or starved of a core for nearly all of its time"
            return "stopped"
        return "timeout" if self.given_seconds >= self.plan.process.timeout else None

    def read_sensors(self) -> None:
        for device in self.devices:
            for sensor, value in device.kind.read(device.card)._asdict().items():
                if value is not None:
                    highest = self.outcome.readings.setdefault(device.id, {})
                    highest[sensor] = max(value, highest.get(sensor, 0.0))

    def read_report(self, report: str, tree: Tree, stop: threading.Event) -> None:
        outcome = self.outcome
        match report.split():
            case ["exit", status, survivors]:
                outcome.status, outcome.survivors = int(status), survivors == "1"
                if stop.is_set() and outcome.ending == "exit" and outcome.status in (-1, -2, -15):
                    outcome.ending = "stopped"  # the signal that stops us was sent to the run as well
            case ["error", *words]:
                outcome.ending, outcome.problem = "set-up", " ".join(words)
            case _:
                tree.kill()
                outcome.ending, outcome.problem = "stopped", "the process that kept the run was killed"


def remove_semaphores(folder: os.stat_result) -> None:
    """The probe names those of a run's worker pools after the run's folder."""
    for path in Path("/dev/shm").glob(f"sem.hcq-{folder.st_dev}-{folder.st_ino}-*"):
        path.unlink(missing_ok=True)


def pump(selector: selectors.BaseSelector, timeout: float) -> bool:
    """Hands what each pipe has to its reader. False if none had anything."""
    ready = selector.select(timeout)
    for key, _ in ready:
        if data := os.read(key.fd, PIPE_BYTES):
            key.data(data)
        else:
            selector.unregister(key.fd)
    return bool(ready)

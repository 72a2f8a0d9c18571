"""The fuzz loop: a worker for each device, each taking one plan after another."""

import math
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..devices.leases import Unavailable
from ..devices.spec import DeviceSpec
from ..errors import UserError, explained
from ..investigate.cases import run_plan
from ..investigate.checkouts import newest
from ..investigate.health import Health
from ..planning.catalog import Catalog
from ..planning.knobs import Request, chance
from ..planning.plan import Plan
from ..planning.spec import TestSpec
from ..runner import Runner
from ..store.daemons import heartbeat
from ..store.database import StoreLost
from ..store.retention import fit_budget
from ..store.runs import Run
from ..units import show_duration, show_size
from .blame import blame
from .investigator import Investigator
from .picker import Picker, Share
from .steering import Steering

IDLE_SECONDS = 0.5
MOST_WORKERS = 10_000
HEAD_START_SECONDS = 600
CASES_EARN = 0.1  # of the time for investigation that other runs do, as their failures come shrunk
HEARTBEAT_SECONDS = 5
GRACE_SECONDS = 10  # after --for, to confirm the last runs' failing cases
CONFIRMING_SECONDS = 4  # for one of them, on a slow core
LOCAL_FOLLOW_SECONDS, REMOTE_FOLLOW_SECONDS = 2, 60
FATAL = (StoreLost, sqlite3.DatabaseError, BrokenPipeError)  # there is nowhere to put results


@dataclass(frozen=True)
class Campaign:
    specs: Sequence[type[TestSpec]]
    requests: dict[DeviceSpec, Request]  # for each kind of device in use
    seed: int
    jobs: int | None  # None: one for each device
    runs: int | None
    seconds: float | None
    repeat_share: float
    random_share: float
    disk_budget: int
    reset_command: str | None
    investigate: bool
    experimental: bool
    follow: tuple[Path, str] | None  # a repository and a branch
    favoured: Collection[str] = ()  # settings that get half of the runs of a spec with such a knob

    def specs_for(self, kind: DeviceSpec) -> list[type[TestSpec]]:
        try:
            return [spec for spec in self.specs if spec().runs_on(kind)]
        except Exception as error:
            raise UserError(f"a spec fails to say whether it runs on {kind.name()}: {error!r}") from error


class Daemon:
    def __init__(self, campaign: Campaign, catalog: Catalog, runner: Runner) -> None:
        self.campaign, self.runner = campaign, runner
        specs = [s for s in campaign.specs if any(s in campaign.specs_for(k) for k in campaign.requests)]
        # Who asks for a number of runs, or for plain ones, expects to see each spec.
        each_first = campaign.runs is not None or any(request.plain for request in campaign.requests.values())
        self.picker = Picker(specs, campaign.seed, campaign.random_share, each_first)
        self.steering = Steering(runner.db, campaign.experimental, campaign.favoured)
        self.started = time.monotonic()
        self.health = Health(runner, campaign.reset_command)
        self.investigator = Investigator(runner, catalog, partial(self.picker.seconds, CASES_EARN), campaign.seconds)
        self.job_slots = threading.Semaphore(campaign.jobs or MOST_WORKERS)
        self.run_slots = None if campaign.runs is None else threading.Semaphore(campaign.runs)
        self.last_problem = ""
        self.waiting: dict[DeviceSpec, str] = {}  # why

    def run(self) -> None:
        campaign, runner = self.campaign, self.runner
        next_beat, hired = 0.0, Counter[DeviceSpec]()
        if campaign.follow:  # on the side, since a fetch can take minutes
            threading.Thread(target=self.follow, args=campaign.follow, daemon=True).start()
        with ThreadPoolExecutor(MOST_WORKERS) as threads:
            workers: set[Future[None]] = set()
            try:
                while workers or not (hired or runner.stop.wait(0.1)):
                    for kind, devices in Counter(device.kind for device in runner.fleet.devices).items():
                        wanted = min(devices, campaign.jobs or devices)  # more whenever a host joins
                        workers |= {threads.submit(self.work, kind) for _ in range(hired[kind], wanted)}
                        hired[kind] = max(hired[kind], wanted)
                    if time.monotonic() >= next_beat:
                        next_beat = time.monotonic() + HEARTBEAT_SECONDS
                        self.keep_house()
                    done, workers = wait(workers, 0.1, FIRST_EXCEPTION)
                    for worker in done:
                        worker.result()
                    spare = (campaign.seconds or math.inf) - (time.monotonic() - self.started)
                    if spare <= 0 or spare + GRACE_SECONDS <= self.seconds_to_confirm():
                        runner.grace = runner.grace if runner.stop.is_set() else threading.Event()
                        runner.stop.set()
                    if runner.grace and spare <= -GRACE_SECONDS:
                        runner.grace.set()
            finally:
                runner.stop.set()
        self.keep_house()

    def seconds_to_confirm(self) -> float:
        """What the runs under way would need for their new bugs, which are the failing cases that have a script."""
        failed = (list(run.job.events.cases.failed.values()) for run in list(self.runner.active.values()))
        return CONFIRMING_SECONDS * max((sum(bool(case.script) for case in own) for own in failed), default=0)

    def keep_house(self) -> None:
        runner, budget = self.runner, self.campaign.disk_budget
        with suppress(sqlite3.OperationalError):  # on a full disk; the workers say so
            heartbeat(runner.db, runner.daemon, runner.paused or "; ".join(list(self.waiting.values())), runner.live())
            if not fit_budget(runner.db, budget):
                runner.notice_once(
                    f"each bug's first and fastest run alone exceed the disk budget of {show_size(budget)}"
                )

    def follow(self, repository: Path, ref: str) -> None:
        runner = self.runner
        fetches = runner.toolchain.repository != str(repository.absolute())
        while not runner.stop.wait(REMOTE_FOLLOW_SECONDS if fetches else LOCAL_FOLLOW_SECONDS):
            try:
                latest = newest(runner.db, runner.toolchain, repository, ref)
            except (UserError, OSError) as error:
                runner.notice_once(f"cannot follow {ref} for now: {error}")
            else:
                if latest.commit != runner.toolchain.commit:
                    runner.toolchain = latest
                    runner.listener.notice(f"{ref} has moved: fuzzing tinygrad {latest.revision}")

    def work(self, kind: DeviceSpec) -> None:
        runner, specs = self.runner, self.campaign.specs_for(kind)
        while not runner.stop.is_set():
            with self.job_slots:
                if self.run_slots and not self.run_slots.acquire(blocking=False):
                    return
                self.guarded(self.health.retest, [device for device in runner.fleet.devices if device.kind is kind])
                if self.campaign.investigate:
                    self.guarded(self.investigator.take_turn, kind, self.discovery_goes_first())
                ran = self.fuzz_once(kind, specs)
            if not ran:
                if self.run_slots:
                    self.run_slots.release()
                    if self.picker.hopeless():  # or the runs that were asked for would take days of back-off
                        raise UserError(f"every run ends in a set-up error: {self.last_problem}")
                runner.stop.wait(IDLE_SECONDS)
            elif len(self.campaign.requests) > 1:
                time.sleep(0.001)  # let a worker of another kind take the job slot

    def guarded(self, work: Callable[..., None], *arguments: object) -> None:
        """A fault of ours in one worker costs its turn, and nothing of the others'."""
        try:
            work(*arguments)
        except FATAL:
            raise
        except Exception as error:
            self.runner.notice_once(explained(error))

    def discovery_goes_first(self) -> bool:
        """While new bugs keep coming, early in a campaign. Investigation gets the time that it is owed afterwards."""
        early = min(HEAD_START_SECONDS, (self.campaign.seconds or math.inf) / 2)
        if self.picker.each_first or time.monotonic() - self.started > early:
            return False
        return any(share.on_a_streak for share in self.picker.shares)

    def fuzz_once(self, kind: DeviceSpec, specs: Sequence[type[TestSpec]]) -> bool:
        usable = Counter(d.host for d in self.runner.usable(kind.name()) if not self.runner.fleet.foreign_users(d))
        if usable:
            self.waiting.pop(kind, None)
        else:
            why = f"waiting: every {kind.name()} device is gone, drained, quarantined or used by another process"
            self.waiting[kind] = why
            self.runner.notice_once(why)
        if not usable or (picked := self.picker.pick(specs)) is None:
            return False
        (share, seed, blind), request = picked, replace(self.campaign.requests[kind], cards=max(usable.values()))
        try:
            with self.steering.plan(share.spec, kind, request, seed, blind) as plan:
                return self.run_and_follow_up(plan, share)
        except FATAL:
            raise
        except Exception as error:
            self.runner.listener.notice(problem := explained(error))
            self.note(share, problem)
            return False

    def run_and_follow_up(self, plan: Plan, share: Share) -> bool:
        runner, run = self.runner, None
        try:
            with runner.lease(plan) as devices, self.picker.charged(share, len(devices)):
                run, news = run_plan(runner, plan, devices, "fuzz", cached=True)
                self.note(share, run.title if run.verdict == "setup-error" else None)
                # An unfinished feature fails in many ways, which says nothing for the spec that has tried it.
                self.picker.found(share, 0 if plan.case.experimental else len(news), run.facts.new_points)
                share.has_cases |= bool(run.facts.case_verdicts)
                if news:
                    self.investigator.wake()
                if run.verdict == "host-lost":  # trying it elsewhere could take another host down
                    return True
                if self.should_repeat(run):
                    again = run.plan_to_repeat.with_rerun(expected_digest=run.facts.digest)
                    run, news = run_plan(runner, again, devices, "repeat")
                # A card that has gone away gives only set-up errors, and gives them fast.
                broken = self.health.broken(devices) if run.failed or run.verdict == "setup-error" else []
            for failed in [] if devices[0].kind.on_host else news or [run] * bool(run.bug and broken):
                blame(runner, self.health, failed, broken)
        except Unavailable as reason:
            if run is None and not runner.stop.is_set():
                runner.notice_once(f"waiting: {reason}")
        return run is not None

    def should_repeat(self, run: Run) -> bool:
        repeatable = run.verdict == "pass" and run.facts.repeatable and not self.runner.stop.is_set()
        return bool(repeatable) and chance(run.plan.seed, "repeat") < self.campaign.repeat_share

    def note(self, share: Share, problem: str | None) -> None:
        self.last_problem = problem or self.last_problem
        if seconds := self.picker.note(share, problem is not None):
            rest = f"{share.spec.__name__} rests for {show_duration(seconds)}"
            self.runner.listener.notice(f"{rest} after {share.strikes} set-up errors in a row")

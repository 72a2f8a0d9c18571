"""Counts how often plans show one symptom, and remembers it, so that an investigation can stop and resume."""

import hashlib
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace

from ..devices.leases import Unavailable
from ..execution.toolchain import Toolchain
from ..planning.plan import Plan
from ..runner import Runner
from ..store.runs import Run
from ..store.trials import Tally, add_tally, forget_inquiry, get_tally
from .attempts import attempts
from .health import Health

ENOUGH_HITS, MOST_CONFIRMING_RUNS = 3, 10
ENOUGH_OTHERS = 2  # failures of another kind, before a plan counts as one that cannot tell


class Moved(Unavailable):
    pass


@dataclass
class Trials:
    runner: Runner
    original: Run
    purpose: str
    inquiry: str  # what the counts are kept under
    jobs: int = 1
    before_run: Callable[[], None] = lambda: None  # may raise, to pause
    cached: bool = False
    last: list[Run] = field(default_factory=list)  # the latest trial, once there is one

    def on(self, toolchain: Toolchain) -> Trials:
        """The trials get a runner of their own, which stays on this tinygrad when the daemon's moves on."""
        return replace(self, runner=replace(self.runner, toolchain=toolchain))

    def key(self, plan: Plan) -> str:
        case = plan.case
        facts = [case.env, case.cmd, case.replay and asdict(case.replay), self.runner.toolchain.source_hash]
        return hashlib.sha256(json.dumps(facts + case.programs, sort_keys=True).encode()).hexdigest()[:20]

    def tally(self, plan: Plan) -> Tally:
        return get_tally(self.runner.db, self.inquiry, self.key(plan))

    def try_once(self, plan: Plan) -> Run | None:
        self.before_run()
        runner = self.runner
        with runner.lease(plan) as devices:
            if runner.current_toolchain()[0].source_hash != runner.toolchain.source_hash:
                raise Moved("tinygrad's source changed during the investigation")
            runs = list(attempts(runner, plan, devices, 1, self.purpose, self.cached))
            if not runs or runs[0].verdict == "interrupted":
                raise Unavailable(runs[0].title if runs else "")
            if runs[0].verdict not in ("pass", "host-lost") and Health(runner).broken(devices):
                return None  # that was the card's doing
        hit, passed = runs[0].symptom == self.original.symptom, runs[0].verdict == "pass"
        tally = Tally(hit, passed, not hit and not passed, runs[0].number if hit else None)
        add_tally(runner.db, self.inquiry, self.key(plan), tally)
        self.last[:] = runs
        return runs[0]

    def run_all(self, plans: Sequence[Plan]) -> None:
        with ThreadPoolExecutor(self.jobs) as threads:
            list(threads.map(self.try_once, plans))

    def confirm(self, plan: Plan, hits: int = ENOUGH_HITS, most: int = MOST_CONFIRMING_RUNS) -> Tally:
        while (tally := self.tally(plan)).hits < hits and tally.tries < most:
            if tally.others >= ENOUGH_HITS and not tally.hits + tally.passes:
                break
            self.run_all([plan] * min(self.jobs, hits - tally.hits, most - tally.tries))
        return tally

    def look_for(self, plans: Sequence[Plan], passes: int) -> list[Tally]:
        """Runs each plan until it shows the symptom or has passed so often."""

        def still_needed(tally: Tally) -> int:
            cannot_tell = tally.others >= min(passes, ENOUGH_OTHERS) + tally.passes
            return 0 if tally.hits or cannot_tell else max(0, passes - tally.passes)

        while True:
            tallies = [self.tally(plan) for plan in plans]
            waiting = [(plan, n) for plan, tally in zip(plans, tallies, strict=True) if (n := still_needed(tally))]
            if not waiting:
                return tallies
            self.run_all([plan for plan, n in waiting for _ in range(min(n, max(1, self.jobs // len(waiting))))])

    def forget(self) -> None:
        forget_inquiry(self.runner.db, self.inquiry)

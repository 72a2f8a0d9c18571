"""Counts how often plans show one symptom, and remembers it, so that an investigation can stop and resume."""

import hashlib
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from ..devices.leases import Unavailable
from ..planning.plan import Plan
from ..runner import Runner
from ..store.runs import Run
from .attempts import attempts, same_symptom
from .health import Health

ENOUGH_HITS, MOST_CONFIRMING_RUNS = 3, 10
ENOUGH_OTHERS = 2  # failures of another kind, before a plan counts as one that cannot tell


class Tally(NamedTuple):
    hits: int = 0
    passes: int = 0
    others: int = 0
    run: int | None = None  # the last hit

    @property
    def tries(self) -> int:
        return self.hits + self.passes + self.others


@dataclass
class Trials:
    runner: Runner
    original: Run
    purpose: str
    inquiry: str  # what the counts are kept under
    jobs: int = 1
    before_run: Callable[[], None] = lambda: None  # may raise, to pause
    cached: bool = False

    def key(self, plan: Plan) -> str:
        facts = [plan.env, plan.cmd, plan.replay, self.runner.current_toolchain()[0].source_hash]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:20]

    def tally(self, plan: Plan) -> Tally:
        query = "SELECT hits, passes, others, run FROM trials WHERE inquiry = ? AND plan = ?"
        rows = self.runner.db.execute(query, self.inquiry, self.key(plan))
        return Tally(*rows[0]) if rows else Tally()

    def try_once(self, plan: Plan) -> Run | None:
        self.before_run()
        runner, key = self.runner, self.key(plan)
        with runner.lease(plan) as devices:
            runs = list(attempts(runner, plan, devices, 1, self.purpose, self.cached))
            if not runs or runs[0].verdict == "interrupted":
                raise Unavailable(runs[0].title if runs else "")
            if runs[0].verdict not in ("pass", "host-lost") and Health(runner).broken(devices):
                return None  # that was the card's doing
        hit, passed = same_symptom(runs[0], self.original), runs[0].verdict == "pass"
        runner.db.execute(
            "INSERT INTO trials VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET hits = hits + excluded.hits,"
            " passes = passes + excluded.passes, others = others + excluded.others, run = coalesce(excluded.run, run)",
            *(self.inquiry, key, hit, passed, not hit and not passed, runs[0].number if hit else None),
        )
        return runs[0]

    def run_all(self, plans: Sequence[Plan]) -> None:
        with ThreadPoolExecutor(self.jobs) as threads:
            list(threads.map(self.try_once, plans))

    def confirm(self, plan: Plan) -> Tally:
        while (tally := self.tally(plan)).hits < ENOUGH_HITS and tally.tries < MOST_CONFIRMING_RUNS:
            if tally.others >= ENOUGH_HITS and not tally.hits + tally.passes:
                break
            self.run_all([plan] * min(self.jobs, ENOUGH_HITS - tally.hits, MOST_CONFIRMING_RUNS - tally.tries))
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
        self.runner.db.execute("DELETE FROM trials WHERE inquiry = ?", self.inquiry)

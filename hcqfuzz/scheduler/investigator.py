"""The daemon's work on bugs that it has found: verifying and minimising, within a share of device time."""

import math
import threading
import time
from collections.abc import Callable

from ..devices.leases import Unavailable
from ..devices.spec import DeviceSpec
from ..errors import UserError
from ..investigate.inquiries import Taken, inquiry, spec_of
from ..investigate.minimize import minimize
from ..investigate.verify import verify
from ..planning.catalog import Catalog
from ..runner import Runner
from ..store.bugs import Bug, example_run, get_bug

SHARE = 0.5  # at most. A bug that is minimised is steered around, which wins much of that time back
LAST_PART = 0.2  # of a campaign of set length, in which finishing the bugs that it has comes first
LOOK_SECONDS = 1
RETRY_SECONDS = 600
# Open bugs of the software that have not been seen, or replayed, on the tinygrad with this hash.
WAITING = """
    SELECT id, minimised, coalesce(verified_with = ?1, 0) OR EXISTS (
        SELECT 1 FROM runs JOIN toolchains ON toolchains.id = toolchain
        WHERE runs.id = (SELECT max(id) FROM runs WHERE bug = bugs.id) AND toolchains.facts LIKE '%' || ?1 || '%'
    ) AS current
    FROM bugs
    WHERE state IN ('open', 'regressed') AND merged_into IS NULL AND suspect IS NULL AND verdict != 'host-lost'
        AND (NOT minimised OR NOT current) AND EXISTS (SELECT 1 FROM runs WHERE bug = bugs.id)
    ORDER BY verdict = 'timeout', id
"""


class OutOfTime(Exception):
    pass


class Investigator:
    def __init__(
        self, runner: Runner, catalog: Catalog, fuzzing_seconds: Callable[[], float], campaign_seconds: float | None
    ) -> None:
        self.runner, self.catalog, self.fuzzing_seconds = runner, catalog, fuzzing_seconds
        self.unlimited_from = time.monotonic() + (1 - LAST_PART) * (campaign_seconds or math.inf)
        self.lock = threading.Lock()
        self.spent, self.since = 0.0, dict[int, float]()  # seconds, and when each bug's present turn began
        self.not_before: dict[int, float] = {}
        self.next_look = 0.0

    def check_budget(self) -> None:
        with self.lock:
            spent = self.spent + sum(time.monotonic() - start for start in self.since.values())
        if time.monotonic() < self.unlimited_from and spent >= SHARE * (spent + self.fuzzing_seconds()):
            raise OutOfTime

    def take_turn(self, kind: DeviceSpec) -> None:
        """Works on one bug until it is done or the share is used up. The next turn resumes it."""
        if time.monotonic() < self.next_look:
            return None
        try:
            self.check_budget()
            db = self.runner.db
            for row in db.execute(WAITING, self.runner.current_toolchain()[0].source_hash):
                if self.not_before.get(row["id"], 0) <= time.monotonic() and row["id"] not in self.since:
                    bug = get_bug(db, row["id"])
                    if example_run(db, bug).plan.backend == kind.name():
                        return self.work_on(bug, "minimize" if row["current"] else "verify", kind)
            self.next_look = time.monotonic() + LOOK_SECONDS
        except (OutOfTime, Unavailable):
            pass

    def work_on(self, bug: Bug, purpose: str, kind: DeviceSpec) -> None:
        runner = self.runner
        with self.lock:
            if self.since.setdefault(bug.number, started := time.monotonic()) != started:
                return
        try:
            with inquiry(runner, bug, purpose, 1, self.check_budget) as trials:
                if purpose == "verify":
                    verify(trials, bug)
                else:
                    minimize(trials, bug, spec_of(trials.original.plan, self.catalog), kind)
            after = get_bug(runner.db, bug.number)
            if purpose == "minimize" or after.state != bug.state:
                runner.listener.investigated(bug, after)
        except (Unavailable, UserError) as error:
            self.not_before[bug.number] = time.monotonic() + RETRY_SECONDS
            if isinstance(error, UserError) and not isinstance(error, Taken):
                runner.notice_once(f"cannot {purpose} {bug.id}: {error}")
        finally:
            with self.lock:
                self.spent += time.monotonic() - self.since.pop(bug.number)

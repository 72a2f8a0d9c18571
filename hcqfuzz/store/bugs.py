"""Bugs: a grouping of failed runs that can be revised, under ids that stay valid."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import UserError
from ..triage.verdict import BUG_VERDICTS
from .database import Database
from .runs import Run, get_run, select_runs

COPIED = ("signature", "verdict", "title", "state", "reason", "blame", "suspect", "hits", "tries", "example")
NEW_SECONDS = 24 * 3600
LIVE_STATES = ("open", "regressed")


@dataclass(frozen=True)
class Bug:
    number: int
    signature: str
    verdict: str
    title: str
    state: str
    blame: str | None
    suspect: str | None
    reason: str
    hits: int
    tries: int
    minimised: bool
    trigger: dict[str, str] | None
    experimental: list[str]  # the settings of its trigger that are
    example: int | None
    bisected: dict[str, Any] | None
    count: int
    devices: dict[str, int]
    hosts: dict[str, int]
    first_seen: float
    last_seen: float

    @property
    def id(self) -> str:
        return f"b{self.number}"

    @property
    def is_new(self) -> bool:
        return self.state == "regressed" or (self.state == "open" and time.time() - self.first_seen < NEW_SECONDS)


def list_bugs(db: Database, condition: str = "1", *values: object) -> list[Bug]:
    query = f"""
        SELECT *,
            (SELECT started FROM runs WHERE bug = bugs.id ORDER BY id LIMIT 1) AS first_seen,
            (SELECT started FROM runs WHERE bug = bugs.id ORDER BY id DESC LIMIT 1) AS last_seen,
            (SELECT json_extract(plan, '$.experimental') FROM runs WHERE id = example) AS experimental,
            (SELECT json_group_array(json_array(host, devices, fuzzing)) FROM sightings WHERE bug = bugs.id AND runs)
                AS sightings
        FROM bugs WHERE merged_into IS NULL AND first_seen IS NOT NULL AND {condition}
    """
    bugs = []
    for row in db.execute(query, *values):
        sightings, devices, hosts = json.loads(row["sightings"]), Counter[str](), Counter[str]()
        trigger = json.loads(row["cause"] or "null")
        for host, held, count in sightings:
            hosts[host] += count
            for device in held.split():
                devices[device] += count
        bugs.append(
            Bug(
                number=row["id"],
                count=max(1, hosts.total()),  # replays of it are not new sightings
                devices=dict(devices),
                hosts=dict(hosts),
                minimised=bool(row["minimised"]),
                trigger=trigger,
                experimental=[name for name in json.loads(row["experimental"] or "[]") if name in (trigger or ())],
                bisected=json.loads(row["bisected"] or "null"),
                **{name: row[name] for name in (*COPIED, "first_seen", "last_seen")},
            )
        )
    return sorted(bugs, key=rank)


def rank(bug: Bug) -> tuple[int, ...]:
    """Those that ordinary settings give, those not minimised yet, and those that need an experimental setting."""
    tier = 1 if bug.trigger is None else 2 if bug.experimental else 0
    return bug.state not in LIVE_STATES, bug.verdict == "timeout", tier, BUG_VERDICTS.index(bug.verdict), bug.number


def newest_first(bugs: Sequence[Bug]) -> list[Bug]:
    """The new ones, then the others, each in the order that they had."""
    return sorted(bugs, key=lambda bug: not bug.is_new)


def get_bug(db: Database, number: int) -> Bug:
    number = db.value("SELECT merged_into FROM bugs WHERE id = ?", number) or number
    if bugs := list_bugs(db, "id = ?", number):
        return bugs[0]
    raise UserError(f"{db.folder} has no bug b{number}")


def example_run(db: Database, bug: Bug) -> Run:
    """The easiest to look into: one with logs, the fewest unusual settings, then the quickest."""
    if bug.example:
        return get_run(db, bug.example)
    runs = select_runs(db, "bug = ? AND bytes IS NOT NULL ORDER BY id LIMIT 20", bug.number)
    runs = runs or select_runs(db, "bug = ? ORDER BY id LIMIT 20", bug.number)
    return min(runs, key=lambda run: (run.signature != bug.signature, len(run.plan.changed), run.seconds))


def related(bug: Bug, bugs: Sequence[Bug]) -> list[Bug]:
    """Other symptoms of the same settings, of some of them, or of those and more."""
    trigger = (bug.trigger or {}).items()
    return [
        other
        for other in bugs
        if trigger and other.trigger and other.number != bug.number
        if other.trigger.items() <= trigger or trigger <= other.trigger.items()
    ]


def other_cases(db: Database, bug: Bug) -> list[dict[str, Any]]:
    """The minimised bugs that were merged into it."""
    query = "SELECT verdict, title, cause, example FROM bugs WHERE merged_into = ? AND cause IS NOT NULL ORDER BY id"
    return [
        {"verdict": verdict, "title": title, "trigger": json.loads(cause), "example": f"r{example}"}
        for verdict, title, cause, example in db.execute(query, bug.number)
    ]


def update_bug(db: Database, number: int, **columns: object) -> None:
    db.execute(
        f"UPDATE bugs SET {', '.join(f'{name} = ?' for name in columns)} WHERE id = ?", *columns.values(), number
    )

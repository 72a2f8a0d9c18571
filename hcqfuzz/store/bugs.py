"""Bugs: a grouping of failed runs that can be revised, under ids that stay valid."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import UserError
from ..triage.verdict import BUG_VERDICTS
from .database import Database
from .runs import Run, get_run, select_runs

COPIED = ("signature", "verdict", "title", "state", "reason", "blame", "suspect", "hits", "tries", "example")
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
    example: int | None
    bisected: dict[str, Any] | None
    count: int
    devices: dict[str, int]
    first_seen: float
    last_seen: float

    @property
    def id(self) -> str:
        return f"b{self.number}"


def list_bugs(db: Database, condition: str = "1", *values: object) -> list[Bug]:
    bugs = []
    for row in db.execute(f"SELECT * FROM bugs WHERE merged_into IS NULL AND {condition}", *values):
        groups = db.execute(
            "SELECT devices, sum(purpose = 'fuzz'), min(started), max(started) FROM runs WHERE bug = ? GROUP BY 1",
            row["id"],
        )
        devices: dict[str, int] = {}
        for held, count, _, _ in groups:
            devices |= {device: devices.get(device, 0) + count for device in held.split()}
        if groups:
            bugs.append(
                Bug(
                    number=row["id"],
                    count=max(1, sum(group[1] for group in groups)),  # replays of it are not new sightings
                    devices=devices,
                    first_seen=min(group[2] for group in groups),
                    last_seen=max(group[3] for group in groups),
                    minimised=bool(row["minimised"]),
                    trigger=json.loads(row["cause"] or "null"),
                    bisected=json.loads(row["bisected"] or "null"),
                    **{name: row[name] for name in COPIED},
                )
            )
    return sorted(bugs, key=lambda bug: (bug.state not in LIVE_STATES, BUG_VERDICTS.index(bug.verdict), bug.number))


def get_bug(db: Database, number: int) -> Bug:
    while merged_into := db.value("SELECT merged_into FROM bugs WHERE id = ?", number):
        number = merged_into
    if bugs := list_bugs(db, "id = ?", number):
        return bugs[0]
    raise UserError(f"{db.folder} has no bug b{number}")


def example_run(db: Database, bug: Bug) -> Run:
    """The easiest to look into: one with logs, the fewest unusual settings, then the quickest."""
    if bug.example:
        return get_run(db, bug.example)
    runs = select_runs(db, "bug = ? ORDER BY bytes IS NULL, id LIMIT 20", bug.number)
    return min(runs, key=lambda run: (run.folder is None, run.purpose != "fuzz", len(run.plan.changed), run.seconds))


def related(bug: Bug, bugs: Sequence[Bug]) -> list[Bug]:
    """Other symptoms of the same settings, or the same symptom under other values of them."""
    trigger = bug.trigger or {}
    return [
        other
        for other in bugs
        if trigger and other.trigger and other.number != bug.number
        if other.trigger == trigger or (other.signature == bug.signature and other.trigger.keys() == trigger.keys())
    ]


def update_bug(db: Database, number: int, **columns: object) -> None:
    db.execute(
        f"UPDATE bugs SET {', '.join(f'{name} = ?' for name in columns)} WHERE id = ?", *columns.values(), number
    )

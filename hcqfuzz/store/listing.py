"""Pages of runs, and counts over time."""

import json
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..triage.verdict import BUG_VERDICTS
from .database import Database
from .runs import FUZZING, Run, select_runs

RUN_FILTERS = {
    "verdict": "coalesce(verdict, 'running') = ?",
    "spec": "spec = ?",
    "purpose": "purpose = ?",
    "host": "host = ?",
    "device": "instr(' ' || devices || ' ', ' ' || ? || ' ')",
    "bug": "bug = ?",
}
RUN_ORDERS = {"newest": "id DESC", "oldest": "id", "slowest": "seconds DESC", "fastest": "seconds"}
YOUNG_HOURS, YOUNG_RUNS = 6, 10_000  # a store with less than both is shown by the minute
RECENT_RUNS_OF_BUG = 500
LEAST_LIFT = 1.5


def page_of_runs(db: Database, filters: Mapping[str, object], order: str, skip: int, size: int) -> list[Run]:
    # One bug's runs, and all runs by their time, have an index of their own, which SQLite finds if it needs no more.
    has_own = not filters if "seconds" in RUN_ORDERS[order] else filters.keys() == {"bug"}
    index = "" if has_own else "INDEXED BY runs_listed"
    conditions = " AND ".join(["1" if has_own else "id > 0", *(RUN_FILTERS[name] for name in filters)])
    ids = f"SELECT id FROM runs {index} WHERE {conditions} ORDER BY {RUN_ORDERS[order]} LIMIT ? OFFSET ?"
    return select_runs(db, f"id IN ({ids}) ORDER BY {RUN_ORDERS[order]}", *filters.values(), size, skip)


def runs_over_time(db: Database, most_bars: int) -> list[tuple[float, int, int]]:
    """When each stretch of time began, up to now, and how many of its fuzzing runs did not find a bug, and did."""
    unit, rows = 3600, db.execute("SELECT * FROM hours")
    if not rows:
        return []
    if time.time() / 3600 - rows[0]["hour"] < YOUNG_HOURS and db.value("SELECT max(id) FROM runs") < YOUNG_RUNS:
        by_minute = "SELECT CAST(started / 60 AS INT), verdict, count(*) FROM runs WHERE purpose = 'fuzz' GROUP BY 1, 2"
        unit, rows = 60, db.execute(by_minute)
    first, now = rows[0][0], int(time.time() / unit)
    width = max(0, now - first) // most_bars + 1
    bars = [[0, 0] for _ in range(max(0, now - first) // width + 1)]
    for moment, verdict, runs in rows:
        bars[min(len(bars) - 1, max(0, moment - first) // width)][verdict in BUG_VERDICTS] += runs
    return [((first + place * width) * unit, others, failures) for place, (others, failures) in enumerate(bars)]


def recent_sightings(db: Database, bug: int) -> list[tuple[float, dict[str, str]]]:
    """When the bug's latest fuzzing runs began, and their changed settings."""
    query = "SELECT started, json_extract(plan, '$.changed') FROM runs WHERE bug = ?"
    rows = db.execute(f"{query} AND purpose IN {FUZZING} ORDER BY id DESC LIMIT {RECENT_RUNS_OF_BUG}", bug)
    return [(started, json.loads(changed)) for started, changed in rows]


def sightings_by_card(db: Database, bugs: list[int]) -> Counter[tuple[int, str, str]]:
    """How many fuzzing runs showed each bug, by host and device."""
    query = "SELECT bug, host, devices, fuzzing FROM sightings WHERE bug IN (SELECT value FROM json_each(?))"
    counts = Counter[tuple[int, str, str]]()
    for bug, host, held, runs in db.execute(query, json.dumps(bugs)):
        counts.update({(bug, host, device): runs for device in held.split()})
    return counts


def over_represented(db: Database, settings: list[dict[str, str]]) -> list[dict[str, Any]]:
    """Settings that far more of these runs have than of all runs, the most telling first."""
    counts = Counter(item for changed in settings for item in changed.items())
    verdicts = json.dumps(["pass", *BUG_VERDICTS])
    total = db.value("SELECT total(runs) FROM tallies WHERE verdict IN (SELECT value FROM json_each(?))", verdicts)
    found = [
        {"name": name, "value": value, "here": counts[name, value] / len(settings), "everywhere": runs / total}
        for name, value, runs in db.execute("SELECT name, value, runs FROM changed WHERE runs")
        if counts[name, value] and total
    ]
    found = [row for row in found if row["here"] >= LEAST_LIFT * row["everywhere"]]
    return sorted(found, key=lambda row: row["everywhere"] - row["here"])

"""The latest result and the baseline of each cell of the matrix, for each host and set of cards."""

import json
from typing import Any

from .database import Database
from .runs import Run


def baseline_of(db: Database, run: Run, key: str) -> dict[str, float] | None:
    query = "SELECT times FROM baselines WHERE (host, devices, cell) = (?, ?, ?)"
    found: dict[str, float] | None = json.loads(db.value(query, run.host, " ".join(run.devices), key) or "null")
    return found


def save_baseline(db: Database, run: Run, key: str, times: dict[str, float]) -> None:
    db.execute("REPLACE INTO baselines VALUES (?, ?, ?, ?)", run.host, " ".join(run.devices), key, json.dumps(times))


def save_cell(db: Database, run: Run, key: str, record: dict[str, Any]) -> None:
    db.execute("REPLACE INTO cells VALUES (?, ?, ?, ?)", run.host, " ".join(run.devices), key, json.dumps(record))


def latest_cells(db: Database) -> list[dict[str, Any]]:
    return [json.loads(row[0]) for row in db.execute("SELECT record FROM cells ORDER BY rowid")]

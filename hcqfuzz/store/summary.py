"""The counts behind `status` and `devices`."""

import statistics
import time
from collections import Counter, defaultdict
from typing import Any

from ..triage.verdict import BUG_VERDICTS
from .coverage import coverage
from .daemons import is_alive, open_daemons
from .database import Database
from .runs import select_runs


def card_rates(db: Database) -> dict[tuple[str, str], dict[str, Any]]:
    """Each card's failure rate, and the median of the other cards of its kind, by host and id."""
    runs: Counter[tuple[str, str]] = Counter()
    failures: Counter[tuple[str, str]] = Counter()
    for row in db.execute("SELECT * FROM tallies WHERE runs > 0"):
        if row["verdict"] in ("pass", *BUG_VERDICTS):
            for device in row["devices"].split():
                runs[row["host"], device] += row["runs"]
                failures[row["host"], device] += row["runs"] * (row["verdict"] != "pass")
    rates = {card: failures[card] / runs[card] for card in sorted(runs)}
    cards = {}
    for card, rate in rates.items():
        peers = [r for other, r in rates.items() if other != card and other[1].split(":")[0] == card[1].split(":")[0]]
        cards[card] = {"runs": runs[card], "failures": failures[card], "failure_rate": rate}
        cards[card]["peer_failure_rate"] = statistics.median(peers) if peers else None  # type: ignore[assignment]
    return cards


def not_tried(db: Database) -> list[dict[str, Any]]:
    """Runs that say nothing about tinygrad, grouped by why."""
    query = (
        "SELECT verdict, title, runs AS count, 'r' || last AS last FROM not_tried"
        " WHERE runs ORDER BY not_tried.last DESC LIMIT 20"
    )
    return [dict(row) for row in db.execute(query)]


def status(db: Database) -> dict[str, Any]:
    verdicts: Counter[str] = Counter()
    specs: dict[str, Counter[str]] = defaultdict(Counter)
    for row in db.execute("SELECT * FROM tallies WHERE runs > 0"):
        verdicts[row["verdict"]] += row["runs"]
        failures = row["runs"] * (row["verdict"] in BUG_VERDICTS)
        specs[row["spec"]].update(runs=row["runs"], failures=failures, seconds=round(row["seconds"]))
    daemons = [
        {name: row[name] for name in ("id", "command", "host", "pid", "started", "seen", "note")}
        | {"alive": is_alive(db, row)}
        for row in open_daemons(db)
    ]
    running = [
        {"id": run.id, "spec": run.plan.spec, "seed": run.plan.seed, "devices": run.devices, "purpose": run.purpose}
        | {"seconds": round(time.time() - run.started, 1)}
        for daemon in daemons
        if daemon["alive"]
        for run in select_runs(db, "verdict IS NULL AND daemon = ?", daemon["id"])
    ]
    return {
        "runs": verdicts.total(),
        "bugs": db.value("SELECT count(*) FROM bugs WHERE EXISTS (SELECT 1 FROM runs WHERE bug = bugs.id)"),
        "verdicts": dict(verdicts.most_common()),
        "specs": {
            spec: {name: tally[name] for name in ("runs", "failures", "seconds")} for spec, tally in specs.items()
        },
        "devices": [{"host": host, "id": device, **rates} for (host, device), rates in card_rates(db).items()],
        "holds": [dict(row) for row in db.execute("SELECT * FROM holds")],
        "daemons": daemons,
        "running": running,
        "not_tried": not_tried(db),
        "coverage": coverage(db),
        "cache": dict(map(tuple, db.execute("SELECT * FROM cache_results"))),
    }

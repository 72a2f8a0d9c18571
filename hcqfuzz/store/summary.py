"""The counts behind `status` and `devices`."""

import json
import statistics
import time
from collections import Counter, defaultdict
from typing import Any

from ..triage.verdict import BUG_VERDICTS
from .bugs import LISTED
from .coverage import coverage
from .daemons import is_alive, open_daemons
from .database import Database
from .runs import select_runs

QUIET_SECONDS = 60  # twelve missed heartbeats


def card_rates(db: Database) -> dict[tuple[str, str], dict[str, Any]]:
    """Each card's failure rate, and the median of the other cards of its kind, by host and id.

    Only runs that had the card alone count, as a failure on several says nothing about any one of them.
    """
    runs: Counter[tuple[str, str]] = Counter()
    failures: Counter[tuple[str, str]] = Counter()
    for row in db.execute("SELECT * FROM tallies WHERE runs > 0"):
        if row["verdict"] in ("pass", *BUG_VERDICTS):
            for device in (held := row["devices"].split()):
                runs[row["host"], device] += row["runs"] * (len(held) == 1)
                failures[row["host"], device] += row["runs"] * (len(held) == 1 and row["verdict"] != "pass")
    rates = {card: failures[card] / runs[card] for card in runs if runs[card]}
    by_kind: dict[str, list[float]] = defaultdict(list)
    for (_, device), rate in sorted(rates.items(), key=lambda item: item[1]):
        by_kind[device.partition(":")[0]].append(rate)
    cards: dict[tuple[str, str], dict[str, Any]] = {}
    for card in sorted(runs):
        peers = by_kind[card[1].partition(":")[0]].copy()
        if card in rates:
            peers.remove(rates[card])
        cards[card] = {"runs": runs[card], "failures": failures[card], "failure_rate": rates.get(card)}
        cards[card]["peer_failure_rate"] = statistics.median(peers) if peers else None
    return cards


def not_tried(db: Database) -> list[dict[str, Any]]:
    """Runs that say nothing about tinygrad, grouped by why."""
    query = (
        "SELECT verdict, title, runs AS count, 'r' || last AS last FROM not_tried"
        " WHERE runs ORDER BY not_tried.last DESC LIMIT 20"
    )
    return [dict(row) for row in db.execute(query)]


def counters(db: Database, column: str) -> list[tuple[str, str, str, float]]:
    """The totals of runs, seconds or cases, by host, spec and verdict."""
    return list(map(tuple, db.execute(f"SELECT host, spec, verdict, {column} FROM counters")))


def status(db: Database) -> dict[str, Any]:
    verdicts: Counter[str] = Counter()
    specs: dict[str, Counter[str]] = defaultdict(Counter)
    for row in db.execute("SELECT * FROM tallies WHERE runs > 0"):
        verdicts[row["verdict"]] += row["runs"]
        failures = row["runs"] * (row["verdict"] in BUG_VERDICTS)
        specs[row["spec"]].update(runs=row["runs"], failures=failures, seconds=round(row["seconds"]))
    rows = open_daemons(db)
    daemons = [
        {name: row[name] for name in ("id", "command", "host", "pid", "started", "seen", "note")}
        | {"alive": is_alive(db, row), "quiet": row["command"] == "run" and time.time() - row["seen"] > QUIET_SECONDS}
        for row in rows
    ]
    doing = {run: text for row in rows for run, text in json.loads(row["live"]).get("doing", {}).items()}
    running = [
        {"id": run.id, "spec": run.plan.spec, "seed": run.plan.seed, "devices": run.devices, "purpose": run.purpose}
        | {"host": run.host, "seconds": round(time.time() - run.started, 1), "doing": doing.get(run.id, "")}
        for daemon in daemons
        if daemon["alive"]
        for run in select_runs(db, "verdict IS NULL AND daemon = ?", daemon["id"])
    ]
    return {
        "runs": verdicts.total(),
        "cases": int(db.value("SELECT total(cases) FROM counters")),
        "bugs": db.value(f"SELECT count(*) FROM bugs WHERE {LISTED}"),
        "last_run": db.value("SELECT started FROM runs ORDER BY id DESC LIMIT 1"),
        "verdicts": dict(verdicts.most_common()),
        "specs": {
            spec: {name: tally[name] for name in ("runs", "failures", "seconds")} for spec, tally in specs.items()
        },
        "devices": [{"host": host, "id": device, **rates} for (host, device), rates in card_rates(db).items()],
        # The graver one last, which is the one that shows.
        "holds": [dict(row) for row in db.execute("SELECT * FROM holds ORDER BY state = 'quarantined'")],
        "daemons": daemons,
        "running": running,
        "not_tried": not_tried(db),
        "coverage": coverage(db),
        "cache": dict(map(tuple, db.execute("SELECT * FROM cache_results"))),
    }


def cards(db: Database, state: dict[str, Any]) -> list[dict[str, Any]]:
    """Every card that has had a run or a daemon, with all that is known of it. `state` is `status`'s."""
    found = {(card["host"], card["id"]): dict(card) for card in state["devices"]}
    living = {daemon["id"] for daemon in state["daemons"] if daemon["alive"] and not daemon["quiet"]}
    latest = db.execute("SELECT id, live FROM daemons WHERE command = 'run' ORDER BY id DESC LIMIT 20")
    for hold in state["holds"]:  # only a daemon that had the card knows its name, however long ago that was
        query = "SELECT id, live FROM daemons WHERE instr(live, json_quote(?)) AND instr(live, json_quote(?))"
        latest += db.execute(f"{query} ORDER BY id DESC LIMIT 1", hold["host"], hold["card"])
    for host, held in db.execute("SELECT DISTINCT host, devices FROM cells"):
        for device in held.split():
            found.setdefault((host, device), {"host": host, "id": device})
    for daemon, live in sorted(latest, key=lambda row: (row["id"] in living, row["id"])):
        for card in json.loads(live).get("cards", []):
            # A reading is news only while its daemon keeps taking them.
            known = (
                card | {"state": "idle"} if daemon in living else {k: card[k] for k in ("host", "id", "key", "name")}
            )
            found.setdefault((card["host"], card["id"]), {}).update(known)
    for run in state["running"]:
        for device in run["devices"]:
            card = found.setdefault((run["host"], device), {"host": run["host"], "id": device})
            card.update(state="busy", running=[*card.get("running", []), run])
    by_key = defaultdict[tuple[str, str | None], list[dict[str, Any]]](list)
    for card in found.values():
        card.setdefault("state", "unused")
        by_key[card["host"], card.get("key")].append(card)
    for hold in state["holds"]:
        for card in by_key[hold["host"], hold["card"]]:
            card.update(state=hold["state"], reason="; ".join(filter(None, [hold["reason"], card.get("reason")])))
    return sorted(found.values(), key=lambda card: (card["host"], len(card["id"]), card["id"]))

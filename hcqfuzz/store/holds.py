"""Cards that get no runs: quarantined by a failed health test, or drained for a colleague."""

import sqlite3
import time

from ..devices.spec import Device
from .database import Database

FIRST_RETEST_SECONDS = 60
LONGEST_RETEST_SECONDS = 3600


def holds(db: Database) -> dict[tuple[str, str], sqlite3.Row]:
    """The hold of each host's card. A drain hides a quarantine, since a card that is lent out is not tested."""
    return {(row["host"], row["card"]): row for row in db.execute("SELECT * FROM holds ORDER BY state DESC")}


def hold(db: Database, device: Device, state: str, reason: str) -> bool:
    """False if it was held so already."""
    now = time.time()
    since: float = db.value(
        "INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?)"
        " ON CONFLICT DO UPDATE SET reason = excluded.reason RETURNING since",
        *(device.host, device.key, state, reason, now, now + FIRST_RETEST_SECONDS if state == "quarantined" else None),
    )
    return since == now


def release(db: Database, device: Device, state: str) -> bool:
    delete = "DELETE FROM holds WHERE host = ? AND card = ? AND state = ? RETURNING 1"
    return bool(db.execute(delete, device.host, device.key, state))


def claim_retest(db: Database, device: Device) -> bool:
    """True for the one caller that is to test the card now. The wait doubles each time."""
    now = time.time()
    claim = "UPDATE holds SET next_test = ? + min(?, max(?, ? - since)) WHERE host = ? AND card = ? AND next_test <= ?"
    values = (now, LONGEST_RETEST_SECONDS, FIRST_RETEST_SECONDS, now, device.host, device.key, now)
    return bool(db.execute(claim + " RETURNING 1", *values))

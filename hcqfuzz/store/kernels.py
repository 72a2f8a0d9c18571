"""How many distinct kernels have been checked, in bounded room.

The table keeps the smallest hashes. While all fit, the count is exact. After that, the share of the
range that they fill says how many there were, to about half a percent.
"""

import hashlib
from collections.abc import Collection

from .database import Database

KEPT = 50_000
HASH_BYTES = 7


def sampled_share(db: Database) -> float:
    full = db.value("SELECT count(*) FROM kernels") >= KEPT
    return float(db.value("SELECT max(hash) FROM kernels") / 256**HASH_BYTES) if full else 1.0


def add_kernels(db: Database, kernels: Collection[str]) -> int:
    """Returns how many of them are new."""
    if not kernels:
        return 0
    share = sampled_share(db)
    hashes = (
        int.from_bytes(hashlib.blake2b(ascii(name).encode(), digest_size=HASH_BYTES).digest()) for name in kernels
    )
    insert = "INSERT OR IGNORE INTO kernels VALUES (?) RETURNING 1"
    new = sum(len(db.execute(insert, value)) for value in hashes if value <= share * 256**HASH_BYTES)
    surplus = max(0, db.value("SELECT count(*) FROM kernels") - KEPT)
    db.execute("DELETE FROM kernels WHERE hash IN (SELECT hash FROM kernels ORDER BY hash DESC LIMIT ?)", surplus)
    return round(new / share)


def count_kernels(db: Database) -> int:
    return round(int(db.value("SELECT count(*) FROM kernels")) / sampled_share(db))

"""The branches and rules of each tinygrad, and when a small program first reached each."""

import json
import time
from collections.abc import Collection
from typing import NamedTuple

from .database import Database

REVISIONS_KEPT = 3


class Point(NamedTuple):
    file: str
    line: int
    is_rule: bool
    reached: float | None  # when first


def add_points(db: Database, source_hash: str, watched: Collection[str], reached: Collection[str]) -> int:
    """Gives the number of points that were reached for the first time."""
    count = "SELECT count(reached) FROM points WHERE source_hash = ?"
    take = """
        INSERT INTO points (source_hash, point, reached) SELECT ?1, value, ?3 FROM json_each(?2) WHERE 1
        ON CONFLICT DO UPDATE SET reached = ?3 WHERE reached IS NULL AND ?3 IS NOT NULL
    """
    newest = "SELECT source_hash FROM points GROUP BY 1 ORDER BY source_hash != ?, max(reached) DESC LIMIT ?"
    if not watched and not reached:
        return 0
    with db.transaction():
        before = db.value(count, source_hash)
        for points, when in ((watched, None), (reached, time.time())):
            db.execute(take, source_hash, json.dumps([*points]), when)
        if not before:
            db.execute(f"DELETE FROM points WHERE source_hash NOT IN ({newest})", source_hash, REVISIONS_KEPT)
        return int(db.value(count, source_hash) - before)


def latest_source(db: Database) -> str | None:
    """The hash of the tinygrad that was fuzzed last, of those that have points."""
    query = """
        SELECT json_extract(facts, '$.source_hash') AS hash FROM toolchains
        WHERE EXISTS (SELECT 1 FROM points WHERE source_hash = hash)
        ORDER BY id = (SELECT toolchain FROM runs WHERE purpose = 'fuzz' ORDER BY id DESC) DESC, id DESC
    """
    found: str | None = db.value(query)
    return found


def points_of(db: Database, source_hash: str | None) -> list[Point]:
    rows = db.execute("SELECT point, reached FROM points WHERE source_hash = ?", source_hash)
    parts = [(*point.rsplit(":", 2), reached) for point, reached in rows]
    return [Point(file, int(line), place == "rule", reached) for file, line, place, reached in parts]

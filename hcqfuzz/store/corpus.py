"""The points of each tinygrad that programs have reached, and the corpus: the cheapest program for each point."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..execution.reported import Reach
from .database import Database

REVISIONS_KEPT = 3


class Point(NamedTuple):
    file: str
    line: int
    is_rule: bool
    reached: float | None  # when first


def add_reach(db: Database, source_hash: str, reaches: Sequence[Reach]) -> int:
    """Gives the number of points that were reached for the first time."""
    count = "SELECT count(reached) FROM points WHERE source_hash = ?"
    take = """
        INSERT INTO points SELECT ?1, value, ?3, ?4, iif(?3 IS NULL, NULL, ?5) FROM json_each(?2) WHERE 1
        ON CONFLICT DO UPDATE SET cost = ?3, entry = ?4, reached = coalesce(reached, ?5)
        WHERE ?3 < coalesce(cost, ?3 + 1)
    """
    keep = "INSERT INTO corpus (program) VALUES (?1) ON CONFLICT DO UPDATE SET program = ?1 RETURNING id"
    newest = "SELECT source_hash FROM points GROUP BY 1 ORDER BY source_hash != ?, max(reached) DESC LIMIT ?"
    if not reaches:
        return 0
    with db.transaction():
        before = db.value(count, source_hash)
        for points, cost, program in reaches:
            db.execute(take, source_hash, json.dumps(points), cost, program and db.value(keep, program), time.time())
        if not before:
            db.execute(f"DELETE FROM points WHERE source_hash NOT IN ({newest})", source_hash, REVISIONS_KEPT)
        db.execute("DELETE FROM corpus WHERE id NOT IN (SELECT entry FROM points WHERE entry IS NOT NULL)")
        return int(db.value(count, source_hash) - before)


def corpus_for(db: Database, source_hash: str) -> str:
    """The corpus as JSON, for `programs.feedback`. A program from another tinygrad has no points."""
    query = """
        WITH own AS (SELECT entry, json_group_array(point) AS points FROM points WHERE source_hash = ?1 GROUP BY 1)
        SELECT json_object(
            'costs', json((SELECT json_group_object(point, cost) FROM points WHERE source_hash = ?1)),
            'entries', json((
                SELECT json_group_array(json_object('program', json(program), 'points', json(coalesce(points, '[]'))))
                FROM corpus LEFT JOIN own ON entry = id
            ))
        )
    """
    return str(db.value(query, source_hash))


def corpus_size(db: Database) -> int:
    return int(db.value("SELECT count(*) FROM corpus"))


def whole_corpus(db: Database) -> dict[str, list[tuple[Any, ...]]]:
    with db.transaction():
        return {table: list(map(tuple, db.execute(f"SELECT * FROM {table}"))) for table in ("corpus", "points")}


def restore_corpus(db: Database, tables: dict[str, list[tuple[Any, ...]]]) -> None:
    with db.transaction():
        for table, rows in tables.items():
            for row in rows:
                db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)


def corpus_near(db: Database, spans: Mapping[str, Sequence[tuple[int, int]]], most: int) -> list[Any]:
    """The programs whose points are nearest to these lines. They are another tinygrad's, so lines may have moved."""
    distances: dict[str, int] = {}
    for point, program in db.execute("SELECT point, program FROM points JOIN corpus ON entry = id"):
        file, line, _ = point.rsplit(":", 2)
        for first, last in spans.get(file, ()):
            distance = max(first - int(line), int(line) - last, 0)
            distances[program] = min(distance, distances.get(program, distance))
    return [json.loads(program) for program in sorted(distances, key=distances.__getitem__)[:most]]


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

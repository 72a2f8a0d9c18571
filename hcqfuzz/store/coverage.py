"""Which changed settings, and which pairs of them, fuzzing has tried, and whether it still finds anything new."""

import itertools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..text import printable
from .database import Database
from .kernels import count_kernels

MOST_SETTINGS = 200  # names; with MOST_VALUES it bounds the tables, whatever a spec draws
MOST_VALUES = 16  # a setting with more, like a random size, counts only as turned or not
LONGEST_VALUE = 80
OTHER_VALUES = "(others)"
FEWEST_RUNS_TO_TELL = 100
TRICKLE = 0.01  # of all pairs, met for the first time in the last tenth of the runs


def fuzz_runs(db: Database) -> int:
    return int(db.value("SELECT total(runs) FROM tallies"))


def value_id(db: Database, name: str, value: str) -> int | None:
    name, value = printable(name[:LONGEST_VALUE]), printable(value[:LONGEST_VALUE])
    known = dict(map(tuple, db.execute("SELECT value, id FROM changed WHERE name = ?", name)))
    value = value if value in known or len(known) < MOST_VALUES else OTHER_VALUES
    if value in known:
        return int(known[value])
    if not known and db.value("SELECT count(DISTINCT name) FROM changed") >= MOST_SETTINGS:
        return None
    return int(db.value("INSERT INTO changed (name, value) VALUES (?, ?) RETURNING id", name, value))


def offer_values(db: Database, values: Mapping[str, Sequence[str]]) -> None:
    """Notes the values that a spec can draw, so that the untried ones are known too."""
    with db.transaction():
        for name, own in values.items():
            for value in own if len(own) <= MOST_VALUES else ():
                value_id(db, name, value)


def add_coverage(db: Database, changed: Mapping[str, str], failed: bool) -> None:
    ids = sorted(filter(None, (value_id(db, name, value) for name, value in changed.items())))
    count = "UPDATE changed SET runs = runs + 1, failures = failures + ? WHERE id IN (SELECT value FROM json_each(?))"
    db.execute(count, failed, json.dumps(ids))
    ordinal = fuzz_runs(db)
    db.connection.executemany(
        "INSERT INTO pairs VALUES (?, ?, 1, ?3, ?4)"
        " ON CONFLICT DO UPDATE SET runs = runs + 1, failures = failures + ?3",
        ((one, other, failed, ordinal) for one, other in itertools.combinations(ids, 2)),
    )


def coverage(db: Database) -> dict[str, Any]:
    runs, values = fuzz_runs(db), Counter(row[0] for row in db.execute("SELECT name FROM changed"))
    query = "SELECT count(*), total(runs > failures), total(found_after > ?) FROM pairs"
    pairs, passed, recent = map(int, db.execute(query, 0.9 * runs)[0])
    since_bug = runs - db.value("SELECT coalesce(max(found_after), 0) FROM bugs WHERE merged_into IS NULL")
    return {
        "values": db.value("SELECT count(*) FROM changed WHERE runs"),
        "values_possible": values.total(),
        "pairs": pairs,
        "pairs_passed": passed,
        "pairs_possible": (values.total() ** 2 - sum(count**2 for count in values.values())) // 2,
        "pairs_recent": recent,
        "kernels": count_kernels(db),
        "runs_since_new_bug": max(0, since_bug),
        "levelled_off": runs >= FEWEST_RUNS_TO_TELL and since_bug >= runs / 2 and recent <= TRICKLE * pairs,
    }


def never_passed(db: Database, changed: Mapping[str, str]) -> list[tuple[dict[str, str], int]]:
    """The given settings that no passing run had, then the pairs that none had, each with its failures."""
    ids = {
        row["id"]: (row["name"], row["value"])
        for row in db.execute("SELECT id, name, value FROM changed")
        if changed.get(row["name"]) == row["value"]
    }
    query = """
        WITH own AS (SELECT value FROM json_each(?))
        SELECT id, id, failures, 0 FROM changed WHERE id IN own AND runs = failures
        UNION ALL
        SELECT one, other, pairs.failures, min(a.runs - a.failures, b.runs - b.failures) AS passes
        FROM pairs JOIN changed AS a ON a.id = one JOIN changed AS b ON b.id = other
        WHERE one IN own AND other IN own AND pairs.runs = pairs.failures AND passes
        ORDER BY 4
    """
    rows = db.execute(query, json.dumps(list(ids)))
    return [(dict([ids[one], ids[other]]), failures) for one, other, failures, _ in rows]


def changed_values(db: Database) -> dict[int, dict[str, Any]]:
    """The `name`, `value`, `runs` and `failures` of each changed value, by its id."""
    rows = db.execute("SELECT id, name, value, runs, failures FROM changed ORDER BY name, value")
    return {row["id"]: {name: row[name] for name in ("name", "value", "runs", "failures")} for row in rows}


def unsupported_values(db: Database) -> dict[str, int]:
    """For each `NAME=VALUE`, how many of the last 2,000 runs had it and ended as unsupported."""
    query = """
        SELECT key || '=' || value, count(*) FROM runs, json_each(plan, '$.changed')
        WHERE runs.id > (SELECT max(id) FROM runs) - 2000 AND verdict = 'unsupported'
        GROUP BY 1
    """
    return dict(map(tuple, db.execute(query)))


def tried_pairs(db: Database) -> list[tuple[int, int, int, int]]:
    """The ids of two values, and how many runs and failures had both."""
    return list(map(tuple, db.execute("SELECT one, other, runs, failures FROM pairs")))

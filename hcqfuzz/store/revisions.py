"""On which tinygrads a bug was seen, and on which it passed."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from ..execution.toolchain import Toolchain
from .database import Database
from .runs import FUZZING, select_runs, toolchain_of


@dataclass(frozen=True)
class Revision:
    tinygrad: str
    version: str
    ref: str | None
    commit: str | None
    modified: bool
    source_hash: str
    seen: int
    passed: int


def revisions(db: Database, bugs: Sequence[int]) -> dict[int, list[Revision]]:
    """For each of these bugs, in the order in which the store met them."""
    query = """
        SELECT * FROM (
            SELECT bug, toolchain, runs AS seen, 0 AS passed FROM seen WHERE runs
            UNION ALL SELECT bug, passed.toolchain, 0, passed.runs FROM passed CROSS JOIN runs ON runs.id = passed.run
        ) WHERE bug IN (SELECT value FROM json_each(?)) ORDER BY toolchain
    """

    @cache
    def toolchain_with(number: int) -> Toolchain:
        return Toolchain(**json.loads(db.value("SELECT facts FROM toolchains WHERE id = ?", number)))

    toolchains: dict[tuple[int, str, str | None], Toolchain] = {}
    seen, passed = Counter[object](), Counter[object]()
    for bug, number, failures, passes in db.execute(query, json.dumps(bugs)):
        toolchain = toolchain_with(number)
        toolchains.setdefault(key := (bug, toolchain.source_hash, toolchain.commit), toolchain)
        seen[key] += failures
        passed[key] += passes
    found: dict[int, list[Revision]] = {}
    for key, each in toolchains.items():
        names = each.revision, each.version, each.ref, each.commit, each.modified, each.source_hash
        found.setdefault(key[0], []).append(Revision(*names, seen[key], passed[key]))
    return found


def add_pass(db: Database, original: int, rerun: int) -> None:
    add = """
        INSERT INTO passed SELECT ?1, toolchain, 1 FROM runs WHERE id = ?2 AND (SELECT bug FROM runs WHERE id = ?1)
        ON CONFLICT DO UPDATE SET runs = runs + 1
    """
    db.execute(add, original, rerun)


def home_of(db: Database, bug: int) -> Toolchain:
    """Where fuzzing last saw it, or else where it was first seen. A bug's state is its state there."""
    runs = select_runs(db, f"bug = ? AND purpose IN {(*FUZZING, 'matrix')} ORDER BY id DESC LIMIT 1", bug)
    return toolchain_of(db, (runs or select_runs(db, "bug = ? ORDER BY id LIMIT 1", bug))[0])


def is_proven(db: Database, toolchain: Toolchain, backend: str, check: str) -> bool:
    query = "SELECT 1 FROM canaries WHERE (source_hash, backend, name) = (?, ?, ?)"
    return bool(db.value(query, toolchain.source_hash, backend, check))


def mark_proven(db: Database, toolchain: Toolchain, backend: str, check: str) -> None:
    db.execute("INSERT OR IGNORE INTO canaries VALUES (?, ?, ?)", toolchain.source_hash, backend, check)

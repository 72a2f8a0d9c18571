"""Bugs: a grouping of failed runs that can be revised, under ids that stay valid."""

import json
import re
import sqlite3
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..devices.spec import OLDEST_LLVM
from ..errors import UserError
from ..grouping import unexplained
from ..triage.verdict import BUG_VERDICTS
from .database import Database
from .runs import FUZZING, Run, get_run, runs_of, select_runs

LISTED = "merged_into IS NULL AND EXISTS (SELECT 1 FROM runs WHERE bug = bugs.id)"
NEW_SECONDS = 24 * 3600
LIVE_STATES = ("open", "regressed")


@dataclass(frozen=True)
class Bug:
    number: int
    key: str  # of its group
    signature: str
    verdict: str
    title: str
    state: str
    blame: str | None
    blamed_cards: str | None
    reason: str
    hits: int
    tries: int
    minimised: bool
    trigger: dict[str, str] | None
    experimental: list[str]  # the settings of its trigger that are
    of_machine: bool  # a library of the system is too old for it
    example: int | None
    bisected: dict[str, Any] | None
    count: int
    first_seen: float
    last_seen: float
    db: Database = field(compare=False, repr=False)

    @cached_property
    def sightings(self) -> list[sqlite3.Row]:
        """Read only when they are needed, since a page shows few of all the bugs that it ranks."""
        return self.db.execute("SELECT host, devices, fuzzing FROM sightings WHERE bug = ? AND runs", self.number)

    @property
    def devices(self) -> dict[str, int]:
        return totals((device, runs) for _, held, runs in self.sightings for device in held.split())

    @property
    def hosts(self) -> dict[str, int]:
        return totals((host, runs) for host, _, runs in self.sightings)

    @property
    def id(self) -> str:
        return f"b{self.number}"

    @property
    def is_minor(self) -> bool:
        return self.of_machine or bool(self.experimental)

    @property
    def is_new(self) -> bool:
        return self.state == "regressed" or (self.state == "open" and time.time() - self.first_seen < NEW_SECONDS)


def totals(counts: Iterable[tuple[str, int]]) -> dict[str, int]:
    found: dict[str, int] = {}
    for name, count in counts:
        found[name] = found.get(name, 0) + count
    return found


def list_bugs(db: Database, condition: str = "1", *values: object) -> list[Bug]:
    # Replays of a bug are not new sightings, so they are not counted.
    query = f"""
        SELECT id AS number, key, signature, verdict, title, state, reason, blame, suspect AS blamed_cards,
            hits, tries, example, minimised, cause AS "trigger", bisected,
            (SELECT started FROM runs WHERE bug = bugs.id ORDER BY id LIMIT 1) AS first_seen,
            (SELECT started FROM runs WHERE bug = bugs.id ORDER BY id DESC LIMIT 1) AS last_seen,
            (SELECT json_extract(plan, '$.experimental') FROM runs WHERE id = example AND cause != '{{}}')
                AS unfinished,
            (SELECT max(1, coalesce(sum(fuzzing), 0)) FROM sightings WHERE bug = bugs.id) AS count
        FROM bugs WHERE {LISTED} AND {condition}
    """
    bugs = []
    for row in db.execute(query, *values):
        own = dict(zip(row.keys(), row, strict=True))
        trigger, unfinished = json.loads(own["trigger"] or "null"), own.pop("unfinished")
        own |= {
            "trigger": trigger,
            "minimised": bool(own["minimised"]),
            "bisected": own["bisected"] and json.loads(own["bisected"]),
        }
        experimental = [name for name in json.loads(unfinished) if name in trigger] if unfinished else []
        bugs.append(Bug(**own, experimental=experimental, of_machine=is_of_machine(db, own, trigger or {}), db=db))
    return sorted(bugs, key=rank)


def bugs_by_state(db: Database) -> list[tuple[str, str, int]]:
    """How many have each state and verdict."""
    return list(map(tuple, db.execute(f"SELECT state, verdict, count(*) FROM bugs WHERE {LISTED} GROUP BY 1, 2")))


def devices_with_bugs(db: Database) -> list[str]:
    rows = db.execute("SELECT DISTINCT devices FROM sightings WHERE runs")
    return sorted({device for (held,) in rows for device in held.split()})


def is_of_machine(db: Database, bug: dict[str, Any], trigger: dict[str, str]) -> bool:
    """Code that needs a compiler's routine which the system's libgcc lacks, or that an old libLLVM refuses."""
    if bug["verdict"] != "compile-error":
        return False
    used = get_run(db, bug["example"]).facts.libraries if bug["example"] and "LLVM" in trigger.get("DEV", "") else []
    versions = re.findall(r"libLLVM\D*(\d\d)", " ".join(used))
    return "undefined symbol __" in bug["title"] or any(int(version) < OLDEST_LLVM for version in versions)


def rank(bug: Bug) -> tuple[int, ...]:
    """First come bugs that need no setting, or ordinary ones; then those not minimised; then minor ones."""
    tier = 4 if bug.of_machine else 3 if bug.experimental else 2 if bug.trigger is None else int(bool(bug.trigger))
    return bug.state not in LIVE_STATES, bug.verdict == "timeout", tier, BUG_VERDICTS.index(bug.verdict), bug.number


def former_names(db: Database) -> dict[int, str]:
    """For each bug, the ids and titles of those that have become part of it."""
    query = "SELECT merged_into, group_concat('b' || id || ' ' || title, ' ') FROM bugs WHERE merged_into GROUP BY 1"
    return dict(map(tuple, db.execute(query)))


def newest_first(bugs: Sequence[Bug]) -> list[Bug]:
    """The new ones, then the others, each in the order that they had."""
    return sorted(bugs, key=lambda bug: not bug.is_new)


def get_bug(db: Database, number: int) -> Bug:
    number = db.value("SELECT merged_into FROM bugs WHERE id = ?", number) or number
    if bugs := list_bugs(db, "id = ?", number):
        return bugs[0]
    raise UserError(f"{db.folder} has no bug b{number}")


def example_run(db: Database, bug: Bug) -> Run:
    """The easiest to look into: one with logs, the fewest changed settings, a script, then the quickest."""
    if bug.example:
        return get_run(db, bug.example)
    # Not a replay on somebody's private tree, which commands would then take for the bug's own.
    found_on = f"SELECT toolchain FROM runs WHERE bug = ?1 ORDER BY purpose NOT IN {FUZZING}, id"
    query = f"bug = ?1 AND bytes IS NOT NULL AND (purpose IN {FUZZING} OR toolchain = ({found_on}))"
    runs = select_runs(db, f"{query} ORDER BY id LIMIT 20", bug.number)

    def effort(run: Run) -> tuple[float, ...]:
        return run.signature != bug.signature, len(run.plan.case.changed), not run.facts.script, run.seconds

    return min(runs or runs_of(db, bug.number, 20), key=effort)


def related(db: Database, bug: Bug) -> list[Bug]:
    """Other symptoms of the same settings, of some of them, or of those and more."""
    trigger = (bug.trigger or {}).items()
    others = db.execute("SELECT id, cause FROM bugs WHERE cause != '{}' AND id != ?", bug.number) if trigger else []
    numbers = [number for number, cause in others if (own := json.loads(cause).items()) <= trigger or trigger <= own]
    return list_bugs(db, "id IN (SELECT value FROM json_each(?))", json.dumps(numbers))


def unminimised_like(db: Database, symptoms: Sequence[str]) -> list[Bug]:
    keys = json.dumps(list(map(unexplained, symptoms)))
    return list_bugs(db, "key IN (SELECT value FROM json_each(?)) AND NOT minimised", keys)


def ignored_bugs(db: Database) -> set[int]:
    return {number for (number,) in db.execute("SELECT id FROM bugs WHERE state = 'ignored'")}


def waiting_bugs(db: Database, source_hash: str) -> list[tuple[int, bool]]:
    """Open bugs of the software that there is work on, each with whether it has been tried on this tinygrad."""
    query = """
        SELECT id, coalesce(verified_with = ?1, 0) OR EXISTS (
            SELECT 1 FROM runs JOIN toolchains ON toolchains.id = toolchain
            WHERE runs.id = (SELECT max(id) FROM runs WHERE bug = bugs.id)
                AND json_extract(toolchains.facts, '$.source_hash') = ?1
        ) AS current
        FROM bugs
        WHERE state IN ('open', 'regressed') AND merged_into IS NULL AND suspect IS NULL AND verdict != 'host-lost'
            AND (NOT minimised OR NOT current) AND EXISTS (SELECT 1 FROM runs WHERE bug = bugs.id)
        ORDER BY verdict = 'timeout', id
    """
    return [(number, bool(current)) for number, current in db.execute(query, source_hash)]


def bugs_without_scripts(db: Database) -> list[Bug]:
    """Minimised bugs of the software, which have not been given a reason for that either."""
    query = """
        state IN ('open', 'regressed') AND suspect IS NULL AND cause IS NOT NULL AND EXISTS (
            SELECT 1 FROM runs WHERE runs.id = example AND NOT coalesce(json_array_length(plan, '$.programs'), 0)
                AND coalesce(json_extract(facts, '$.script'), json_extract(facts, '$.no_script')) IS NULL
        )
    """
    return list_bugs(db, query)


def known_cases(db: Database, spec: str) -> list[object]:
    """A failing program of this spec for each symptom that a bug has, unless that is fixed."""
    query = """
        id IN (
            SELECT coalesce(own.example, (SELECT min(id) FROM runs WHERE bug = own.id))
            FROM bugs AS own LEFT JOIN bugs AS kept ON kept.id = own.merged_into
            WHERE coalesce(kept.state, own.state) != 'fixed'
        ) AND spec = ? AND json_array_length(plan, '$.programs')
    """
    return [
        {"signature": run.signature, "program": json.loads(run.facts.program or run.plan.case.programs[-1])}
        for run in select_runs(db, query, spec)
    ]


def blame_cards(db: Database, number: int, cards: str | None) -> None:
    """If `cards` is None, the software is to blame."""
    update_bug(db, number, blame="hardware" if cards else "software", suspect=cards)


def update_bug(db: Database, number: int, **columns: object) -> None:
    db.execute(
        f"UPDATE bugs SET {', '.join(f'{name} = ?' for name in columns)} WHERE id = ?", *columns.values(), number
    )

"""Runs: their rows and their folders."""

import json
import re
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..devices.spec import label
from ..errors import UserError
from ..execution.toolchain import Toolchain
from ..planning.plan import Plan
from .causes import SLOW_PASS
from .database import Database


@dataclass(frozen=True)
class Run:
    number: int
    purpose: str  # fuzz, or the follow-up that it was
    host: str
    devices: list[str]
    started: float
    seconds: float
    verdict: str | None  # None while it runs
    title: str
    signature: str
    detail: str
    device: str | None
    bug: int | None
    folder: Path | None
    facts: dict[str, Any]
    plan: Plan

    @property
    def id(self) -> str:
        return f"r{self.number}"

    @property
    def labels(self) -> list[str]:
        return [label(self.host, device) for device in self.devices]

    @property
    def plan_to_repeat(self) -> Plan:
        """With the kernels that its search chose, and the variant that it failed on."""
        plan = self.plan
        if self.signature.startswith(SLOW_PASS) and plan.pass_seconds and plan.stall_seconds:
            # It may have been only just over its limit, and would then seem to come and go.
            plan = replace(plan, time_limit={"pass_seconds": max(plan.pass_seconds / 2, plan.stall_seconds / 4)})
        if given := plan.replay:
            return replace(plan, replay=given | {"suspects": given["suspects"] or self.suspects})
        return replace(plan, replay=self.facts.get("replay"))

    @property
    def suspects(self) -> list[dict[str, Any]]:
        """The kernel variants that were under way when it ended."""
        return list(self.facts.get("replay", {}).get("suspects", []))

    def compilers(self, toolchain: Toolchain) -> str:
        return ", ".join([toolchain.compiler, *self.facts.get("libraries", [])])

    @property
    def card_models(self) -> str:
        return ", ".join(sorted({f"{c['name']} {c['driver']}".strip() for c in self.facts.get("cards", {}).values()}))


def run_folder(db: Database, number: int) -> Path:
    return db.folder / "logs" / f"r{number}"


def as_run(db: Database, row: sqlite3.Row) -> Run:
    copied = ("purpose", "host", "started", "seconds", "verdict", "title", "signature", "detail", "device", "bug")
    return Run(
        number=row["id"],
        devices=row["devices"].split(),
        folder=None if row["bytes"] is None else run_folder(db, row["id"]),
        facts=json.loads(row["facts"]),
        plan=Plan(**json.loads(row["plan"])),
        **{name: row[name] for name in copied},
    )


def select_runs(db: Database, condition: str, *values: Any) -> list[Run]:
    return [as_run(db, row) for row in db.execute(f"SELECT * FROM runs WHERE {condition}", *values)]


def get_run(db: Database, number: int) -> Run:
    if runs := select_runs(db, "id = ?", number):
        return runs[0]
    raise UserError(f"{db.folder} has no run r{number}")


def parse_id(text: str) -> tuple[str, int]:
    """('r', number) for a run, ('b', number) for a bug, ('', number) for a seed."""
    if not (match := re.fullmatch(r"([rb]?)(\d{1,18})", text.strip().lower())):
        raise UserError(f"{text!r} is not a run id (r12), a bug id (b3) or a seed")
    return match[1], int(match[2])


def run_with_seed(db: Database, seed: int) -> Run:
    """The first finished run of the one plan that has this seed."""
    runs = select_runs(
        db, "seed = ? AND purpose = 'fuzz' ORDER BY coalesce(verdict, 'interrupted') = 'interrupted', id", seed
    )
    plans: dict[str, Run] = {}
    for run in runs:
        plans.setdefault(json.dumps([run.plan.spec, run.plan.env]), run)
    if len(plans) > 1:
        listed = ", ".join(f"{run.id} ({run.plan.spec}, {run.verdict})" for run in list(plans.values())[:20])
        raise UserError(f"{len(plans)} plans have seed {seed}; name one of their runs: {listed}")
    if not runs:
        raise UserError(
            f"{db.folder} has no run with seed {seed}; for one that never ran, use --spec NAME --seed {seed}"
        )
    return runs[0]


def toolchain_of(db: Database, run: Run) -> Toolchain:
    query = "SELECT toolchains.facts FROM runs JOIN toolchains ON toolchains.id = toolchain WHERE runs.id = ?"
    return Toolchain(**json.loads(db.value(query, run.number)))


def begin_run(db: Database, daemon: int, purpose: str, plan: Plan, devices: Sequence[str], toolchain: Toolchain) -> int:
    """Once this returns, the plan would survive a loss of power."""
    facts = json.dumps(asdict(toolchain))
    with db.transaction():
        db.execute("INSERT OR IGNORE INTO toolchains (facts) VALUES (?)", facts)
        number: int = db.value(
            "INSERT INTO runs (daemon, toolchain, purpose, spec, seed, host, devices, started, bytes, plan)"
            " VALUES (?, (SELECT id FROM toolchains WHERE facts = ?), ?, ?, ?, ?, ?, ?, 0, ?) RETURNING id",
            *(daemon, facts, purpose, plan.spec, plan.seed, toolchain.host, " ".join(devices), time.time()),
            json.dumps(asdict(plan)),
        )
    return number

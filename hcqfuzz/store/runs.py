"""Runs: their rows and their folders."""

import json
import re
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..devices.spec import label
from ..errors import UserError
from ..execution.reported import Culprit, Reported
from ..execution.toolchain import Toolchain
from ..grouping import Observation
from ..planning.case import Replay, Suspect
from ..planning.plan import Plan
from ..triage.verdict import BUG_VERDICTS, Kind, Verdict
from .database import Database

FUZZING = ("fuzz", "case")  # the purposes of a run that the daemon drew, and of one failing case of such a run


@dataclass(frozen=True)
class CardModel:
    name: str = ""
    pci: str = ""
    driver: str = ""
    memory: int = 0


@dataclass
class Facts(Reported):
    peak_memory: int = 0
    readings: dict[str, dict[str, float]] = field(default_factory=dict)
    kernel_log: str = ""  # whether it could be read
    cards: dict[str, CardModel] = field(default_factory=dict)
    new_kernels: int = 0
    new_points: int = 0  # of tinygrad, that its programs were the first to reach
    regressed: bool = False  # it brought a fixed bug back
    cases: int = 0  # that were checked
    case_verdicts: dict[str, int] = field(default_factory=dict)  # of a run that has many
    failed_cases: list[int] = field(default_factory=list)  # the runs that those are stored as
    no_script: str = ""  # why recording it gave no script, as a full sentence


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
    symptom: str
    kind: Kind
    detail: str
    device: str | None
    bug: int | None
    folder: Path | None
    facts: Facts
    plan: Plan

    @property
    def id(self) -> str:
        return f"r{self.number}"

    @property
    def labels(self) -> list[str]:
        return [label(self.host, device) for device in self.devices]

    @property
    def failed(self) -> bool:
        return self.verdict in BUG_VERDICTS

    @property
    def found(self) -> Verdict:
        return Verdict(
            self.verdict or "", self.title, self.signature, self.device, self.detail, self.symptom, self.kind
        )

    @property
    def observation(self) -> Observation:
        plan, names_cause = self.plan, self.kind != Kind.VAGUE
        base = f"{plan.spec} {plan.scale} {plan.process.backend}"
        case = plan.case
        return Observation(
            self.number, self.symptom, names_cause, case.env, case.experimental, base, plan.rerun.repeats
        )

    @property
    def plan_to_repeat(self) -> Plan:
        """The plan with the kernels that the search chose, the failing variant, and the shrunk program."""
        plan, case = self.plan.without_secrets().with_rerun(repeats=self.number, altered=False), self.plan.case
        if self.kind == Kind.SLOW_PASS and plan.pass_seconds and (stall := plan.process.stall_seconds):
            # It may have been only just over its limit, and would then seem to come and go.
            plan = plan.with_rerun(time_limit={"pass_seconds": max(plan.pass_seconds / 2, stall / 4)})
        replay = replace(case.replay, suspects=case.suspects or self.suspects) if case.replay else self.facts.replay
        programs = [*case.programs[:-1], self.facts.program] if self.facts.program else case.programs
        return plan.with_case(replay=replay, programs=programs)

    @property
    def plan_to_take_elsewhere(self) -> Plan:
        """The plan for another tinygrad, on which the same seed would draw other optimisations."""
        plan, by_shape = self.plan_to_repeat, self.facts.by_shape
        replay = replace(plan.case.replay or Replay(), elsewhere=True, by_shape=by_shape)
        return plan.with_case(replay=replay) if by_shape or plan.case.replay else plan

    @property
    def suspects(self) -> list[Suspect]:
        return self.facts.replay.suspects if self.facts.replay else []

    def compilers(self, toolchain: Toolchain) -> str:
        return ", ".join([toolchain.compiler, *self.facts.libraries])

    @property
    def card_models(self) -> str:
        return ", ".join(sorted({f"{card.name} {card.driver}".strip() for card in self.facts.cards.values()}))


def run_folder(db: Database, number: int) -> Path:
    return db.folder / "logs" / f"r{number}"


def as_run(db: Database, row: sqlite3.Row) -> Run:
    copied = ("purpose", "host", "started", "seconds", "verdict", "title", "signature", "symptom", "detail", "device")
    return Run(
        number=row["id"],
        devices=row["devices"].split(),
        folder=None if row["bytes"] is None else run_folder(db, row["id"]),
        bug=row["bug"],
        kind=Kind(row["kind"]),
        facts=Facts.from_json(json.loads(row["facts"])),
        plan=Plan.from_json(json.loads(row["plan"])),
        **{name: row[name] for name in copied},
    )


def select_runs(db: Database, condition: str, *values: Any) -> list[Run]:
    return [as_run(db, row) for row in db.execute(f"SELECT * FROM runs WHERE {condition}", *values)]


def get_run(db: Database, number: int) -> Run:
    if runs := select_runs(db, "id = ?", number):
        return runs[0]
    raise UserError(f"{db.folder} has no run r{number}")


def runs_of(db: Database, bug: int, most: int, *, newest: bool = False, only_fuzzing: bool = False) -> list[Run]:
    condition = f"bug = ? AND purpose IN {FUZZING}" if only_fuzzing else "bug = ?"
    return select_runs(db, f"{condition} ORDER BY id {'DESC' * newest} LIMIT ?", bug, most)


def keep_script(
    db: Database, number: int, script: str = "", culprit: Culprit | None = None, no_script: str = ""
) -> None:
    facts = {"script": script or None, "culprit": culprit and asdict(culprit), "no_script": no_script or None}
    db.execute("UPDATE runs SET facts = json_patch(facts, ?) WHERE id = ?", json.dumps(facts), number)
    if culprit and culprit.name:
        for table, key in (("runs", "id"), ("bugs", "example")):
            add = f"UPDATE {table} SET title = title || ?1 WHERE {key} = ?2 AND NOT instr(title, ltrim(?1, ','))"
            db.execute(add, f", in {culprit.name}", number)


def runs_with_logs(db: Database) -> list[Run]:
    return select_runs(db, "bytes IS NOT NULL AND verdict IS NOT NULL")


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
        plans.setdefault(json.dumps([run.plan.spec, run.plan.case.env]), run)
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


def toolchains_in_use(db: Database) -> list[Toolchain]:
    query = "SELECT toolchains.facts FROM runs JOIN toolchains ON toolchains.id = toolchain WHERE verdict IS NULL"
    return [Toolchain(**json.loads(facts)) for (facts,) in db.execute(query)]


def begin_run(db: Database, daemon: int, purpose: str, plan: Plan, devices: Sequence[str], toolchain: Toolchain) -> int:
    """Once this returns, the plan would survive a loss of power."""
    facts = json.dumps(asdict(toolchain))
    with db.transaction():
        db.execute("INSERT OR IGNORE INTO toolchains (facts) VALUES (?)", facts)
        number: int = db.value(
            "INSERT INTO runs (daemon, toolchain, purpose, spec, seed, host, devices, started, bytes, plan)"
            " VALUES (?, (SELECT id FROM toolchains WHERE facts = ?), ?, ?, ?, ?, ?, ?, 0, ?) RETURNING id",
            *(daemon, facts, purpose, plan.spec, plan.seed, toolchain.host, " ".join(devices), time.time()),
            json.dumps(plan.to_json()),
        )
    return number

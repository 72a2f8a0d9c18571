"""Runs and bugs as JSON, for `--json` and the API."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ..store.bugs import Bug, example_run, related
from ..store.database import Database
from ..store.filing import other_forms
from ..store.revisions import revisions
from ..store.runs import Run, runs_of, toolchain_of
from .evidence import culprit_of

NOT_SHOWN = ("number", "key", "blamed_cards", "db", "sightings")  # of a bug's fields


def run_json(run: Run) -> dict[str, Any]:
    return {
        "id": run.id,
        "spec": run.plan.spec,
        "seed": run.plan.seed,
        "devices": run.devices,
        "host": run.host,
        "started": run.started,
        "env": run.plan.case.env,
        "verdict": run.verdict,
        "title": run.title,
        "bug": run.bug and f"b{run.bug}",
        "seconds": round(run.seconds, 3),
        "path": run.folder and str(run.folder),
        "changed": run.plan.case.changed,
        "signature": run.signature,
        "detail": run.detail,
        "device": run.device,
        "purpose": run.purpose,
        **{
            name: getattr(run.facts, name)
            for name in ("checks", "cache", "metrics", "closest", "cases", "case_verdicts")
        },
        **{name: getattr(run.facts, name) or None for name in ("digest", "kernels_digest", "peak_memory")},
        "failure": run.facts.failure and run.facts.failure.event,
        "failed_cases": [f"r{number}" for number in run.facts.failed_cases],
    }


def bugs_json(db: Database, bugs: Sequence[Bug]) -> list[dict[str, Any]]:
    known = revisions(db, [bug.number for bug in bugs])
    return [
        {
            "id": bug.id,
            **{name: value for name, value in vars(bug).items() if name not in NOT_SHOWN},
            "suspect": bug.blamed_cards,
            "devices": list(bug.devices),
            "hosts": list(bug.hosts),
            "new": bug.is_new,
            "example": bug.example and f"r{bug.example}",
            "revisions": list(map(vars, known.get(bug.number, []))),
        }
        for bug in bugs
    ]


def bug_json(db: Database, bug: Bug) -> dict[str, Any]:
    return bugs_json(db, [bug])[0]


def culprit_json(run: Run) -> dict[str, Any] | None:
    if not (culprit := culprit_of(run)) or not culprit.name:
        return None
    return {name: getattr(culprit, name) for name in ("file", "line", "name", "stage", "how")}


def run_details(db: Database, run: Run) -> dict[str, Any]:
    toolchain = toolchain_of(db, run)
    parts = {"plan": run.plan.to_json(), "toolchain": asdict(toolchain), "facts": run.facts.to_json()}
    return run_json(run) | parts | {"tinygrad": toolchain.revision, "culprit": culprit_json(run)}


def bug_details(db: Database, bug: Bug) -> dict[str, Any]:
    example = run_details(db, example_run(db, bug))
    return bug_json(db, bug) | {
        "runs": [run.id for run in runs_of(db, bug.number, 10, newest=True)],
        "related": [other.id for other in related(db, bug)],
        "also": [
            {"verdict": run.verdict, "title": run.title, "trigger": trigger, "example": run.id}
            for run, trigger in other_forms(db, bug)
        ],
        "run": example,
        "culprit": example["culprit"],
    }

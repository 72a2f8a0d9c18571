"""Runs and bugs as JSON, for `--json` and the API."""

from dataclasses import asdict
from typing import Any

from ..store.bugs import Bug, example_run, list_bugs, other_cases, related
from ..store.database import Database
from ..store.runs import Run, toolchain_of


def run_json(run: Run) -> dict[str, Any]:
    return {
        "id": run.id,
        "spec": run.plan.spec,
        "seed": run.plan.seed,
        "devices": run.devices,
        "host": run.host,
        "started": run.started,
        "env": run.plan.env,
        "verdict": run.verdict,
        "title": run.title,
        "bug": run.bug and f"b{run.bug}",
        "seconds": round(run.seconds, 3),
        "path": run.folder and str(run.folder),
        "changed": run.plan.changed,
        "signature": run.signature,
        "detail": run.detail,
        "device": run.device,
        "purpose": run.purpose,
        **{name: run.facts.get(name) for name in ("digest", "kernels_digest", "failure", "peak_memory")},
        "checks": run.facts.get("checks", {}),
        "cache": run.facts.get("cache", {}),
        "metrics": run.facts.get("metrics", {}),
        "closest": run.facts.get("closest", {}),
    }


def bug_json(bug: Bug) -> dict[str, Any]:
    facts = {name: value for name, value in vars(bug).items() if name != "number"}
    return {
        "id": bug.id,
        **facts,
        "devices": list(bug.devices),
        "hosts": list(bug.hosts),
        "new": bug.is_new,
        "example": bug.example and f"r{bug.example}",
    }


def run_details(db: Database, run: Run) -> dict[str, Any]:
    return run_json(run) | {"plan": asdict(run.plan), "toolchain": asdict(toolchain_of(db, run)), "facts": run.facts}


def bug_details(db: Database, bug: Bug) -> dict[str, Any]:
    recent = db.execute("SELECT id FROM runs WHERE bug = ? ORDER BY id DESC LIMIT 10", bug.number)
    return bug_json(bug) | {
        "runs": [f"r{row['id']}" for row in recent],
        "related": [other.id for other in related(bug, list_bugs(db, "cause IS NOT NULL"))],
        "also": other_cases(db, bug),
        "run": run_details(db, example_run(db, bug)),
    }

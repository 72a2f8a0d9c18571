"""For other programs: JSON, Prometheus metrics, and files to download."""

import io
import json
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.exceptions import HTTPException
from starlette.responses import Response

from ..outputs.reach import reach_json
from ..outputs.records import bug_details, bugs_json, run_details, run_json
from ..outputs.report import write_report
from ..store.bugs import bugs_by_state, example_run, list_bugs
from ..store.coverage import changed_values
from ..store.database import Database
from ..store.matrix import latest_cells
from ..store.runs import toolchain_of
from ..store.summary import cards, counters, status
from ..store.targets import find_bug, find_run
from ..text import printable
from .logs import files_of
from .query import MOST_PER_PAGE, Params, chosen_bugs, chosen_runs, page_of

COUNTERS = [
    ("runs", "runs", "Fuzzing runs"),
    ("run_seconds", "seconds", "Their time"),
    ("cases", "cases", "Their cases"),
]


def as_json(value: Any, status_code: int = 200) -> Response:
    return Response(json.dumps(value), status_code, media_type="application/json")  # ASCII, whatever a run printed


def download(content: bytes, name: str, media_type: str) -> Response:
    return Response(content, headers={"Content-Disposition": f'attachment; filename="{name}"'}, media_type=media_type)


def report(db: Database, params: Params, target: str, form: str) -> Response:
    bug = find_bug(db, target)
    run, archive = example_run(db, bug), io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, bug.id)
        markdown, _ = write_report(folder, bug, run, toolchain_of(db, run))
        if form == "md":
            return download(markdown.encode(), f"{bug.id}.md", "text/markdown")
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as files:
            for file in sorted(folder.rglob("*")):
                files.write(file, file.relative_to(scratch))
    return download(archive.getvalue(), f"{bug.id}.zip", "application/zip")


def log_file(db: Database, params: Params, target: str, name: str) -> Response:
    run = find_run(db, target)
    if name not in (files := files_of(run)):
        raise HTTPException(404, f"{run.id} has no such file")
    return download(files[name].read_bytes(), f"{run.id}-{name}", "text/plain")


@dataclass(frozen=True)
class Metrics:
    db: Database

    def collect(self) -> Iterator[Metric]:
        def family(kind: Any, name: str, about: str, labels: list[str], rows: Any) -> Any:
            metric = kind(f"hcqfuzz_{name}", about, labels=labels)
            for *texts, value in rows:
                if value is not None:
                    metric.add_metric([printable(text) for text in texts], value)
            return metric

        db, state, counter, gauge = self.db, status(self.db), CounterMetricFamily, GaugeMetricFamily
        for name, column, about in COUNTERS:
            yield family(counter, name, about, ["host", "spec", "verdict"], counters(db, column))
        yield family(gauge, "bugs", "Distinct bugs", ["state", "verdict"], bugs_by_state(db))
        fuzzing = sum(d["command"] == "run" and d["alive"] and not d["quiet"] for d in state["daemons"])
        for name, about, value in (
            ("daemons", "Daemons that are fuzzing and were heard within a minute", fuzzing),
            ("last_run_timestamp_seconds", "When the last run began", state["last_run"]),
            ("running", "Runs under way", len(state["running"])),
            ("pairs", "Pairs of changed values that were tried", state["coverage"]["pairs"]),
            ("kernels", "Distinct kernels that were checked", state["coverage"]["kernels"]),
        ):
            yield family(gauge, name, about, [], [(value,)])
        yield family(counter, "cache_lookups", "Look-ups in the kernel cache", ["result"], state["cache"].items())
        known = [card | {"quarantined": card["state"] == "quarantined"} for card in cards(db, state)]
        for name, field, about in (
            ("quarantined", "quarantined", "1 while it is quarantined"),
            ("failure_ratio", "failure_rate", "Share of its runs that found a bug"),
            ("temperature_celsius", "temperature", "Its temperature"),
            ("memory_bytes", "memory", "Its memory in use"),
        ):
            readings = [(card["host"], card["id"], card.get(field)) for card in known]
            yield family(gauge, f"device_{name}", about, ["host", "device"], readings)


ENDPOINTS: dict[str, Any] = {
    "/api/status": lambda db, params: as_json(status(db)),
    "/api/devices": lambda db, params: as_json(cards(db, status(db))),
    "/api/coverage": lambda db, params: as_json(list(changed_values(db).values())),
    "/api/reach": lambda db, params: as_json(reach_json(db)),
    "/api/matrix": lambda db, params: as_json(latest_cells(db)),
    "/api/bugs": lambda db, params: as_json(
        bugs_json(db, page_of(params, MOST_PER_PAGE, chosen_bugs(params, db, list_bugs(db))).items)
    ),
    "/api/bugs/{target}": lambda db, params, target: as_json(bug_details(db, find_bug(db, target))),
    "/api/runs": lambda db, params: as_json([run_json(run) for run in chosen_runs(params, db, 100).items]),
    "/api/runs/{target}": lambda db, params, target: as_json(run_details(db, find_run(db, target))),
    "/metrics": lambda db, params: Response(generate_latest(Metrics(db)), media_type=CONTENT_TYPE_LATEST),
    "/bugs/{target}/report.md": lambda db, params, target: report(db, params, target, "md"),
    "/bugs/{target}/report.zip": lambda db, params, target: report(db, params, target, "zip"),
    "/runs/{target}/files/{name}": log_file,
}

"""Pieces of output that several commands share. Every cell is text, never markup."""

import json
import shlex
import shutil
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..store.bugs import Bug
from ..store.runs import Run
from ..triage.verdict import BUG_VERDICTS
from ..units import show_duration
from .text import printable, show_settings

STYLES = {"pass": "green", "timeout": "yellow", "setup-error": "magenta", "unsupported": "dim", "interrupted": "dim"}


class PipeConsole(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit 1, which means that a bug was found


def console(*, stderr: bool = False) -> Console:
    file = sys.stderr if stderr else sys.stdout
    # In a pipe or a log file nothing is wrapped, so that grep finds whole lines.
    return PipeConsole(file=file, markup=False, highlight=False, emoji=False, width=None if file.isatty() else 100_000)


def print_json(value: Any) -> None:
    # Not sys.stdout, which another thread points at stderr while a spec's code runs.
    print(json.dumps(value), file=sys.__stdout__, flush=True)


def text(value: object, style: str = "") -> Text:
    return value if isinstance(value, Text) else Text("" if value is None else printable(str(value)), style)


def verdict_text(verdict: str | None) -> Text:
    return text(verdict or "running", "bold red" if verdict in BUG_VERDICTS else STYLES.get(verdict or "", ""))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], wraps: Sequence[str] = ()) -> Table:
    result = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headings))
    for heading in headings:
        result.add_column(heading, no_wrap=heading not in wraps, overflow="fold")
    for row in rows:
        result.add_row(*map(text, row))
    return result


def print_facts(out: Console, facts: Mapping[str, object]) -> None:
    """Unwrapped, so that a command can be copied whole."""
    for name, value in facts.items():
        if value:
            out.print(Text.assemble((f"{name:<11}", "bold"), text(value)), soft_wrap=True)


def ago(moment: float) -> str:
    return f"{show_duration(max(0, round(time.time() - moment)))} ago"


def command(words: str, folder: Path) -> str:
    """As the user can type it: `make fuzz` runs us from a virtual environment that is not on the PATH."""
    found_by_name = shutil.which("hcqfuzz") or Path(sys.argv[0]).name != "hcqfuzz"
    program = "hcqfuzz" if found_by_name else shlex.quote(sys.argv[0])
    return f"{program} {words}" + ("" if folder == Path("runs") else f" --dir {shlex.quote(str(folder))}")


def run_json(run: Run) -> dict[str, Any]:
    return {
        "id": run.id,
        "spec": run.plan.spec,
        "seed": run.plan.seed,
        "devices": run.devices,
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
        "closest": run.facts.get("closest", {}),
    }


def bug_json(bug: Bug) -> dict[str, Any]:
    facts = {name: value for name, value in vars(bug).items() if name != "number"}
    return {"id": bug.id, **facts, "devices": list(bug.devices), "example": bug.example and f"r{bug.example}"}


def show_blame(bug: Bug) -> str:
    return f"suspect {bug.suspect}" if bug.suspect else bug.blame or ""


def show_trigger(bug: Bug) -> str:
    return "" if bug.trigger is None else show_settings(bug.trigger) or "no unusual setting"


def show_bisected(found: Mapping[str, Any]) -> str:
    others = len(found["candidates"]) - 1
    unsure = f", or one of the {others} before it that could not be tried" if others else ""
    commit = f"{found['commit'][:12]} ({found['subject']}){unsure}"
    return f"{'fixed by' if found['fixed'] else 'came with'} {commit}; confidence {found['confidence']:.1%}"


def bug_table(bugs: Sequence[Bug]) -> Table:
    def row(bug: Bug) -> list[object]:
        name = bug.id if bug.state == "open" else f"{bug.id} {bug.state}"
        devices = " ".join(bug.devices) + (f" ({show_blame(bug)})" if bug.blame else "")
        return [name, verdict_text(bug.verdict), bug.count, devices, bug.title, show_trigger(bug)]

    return table(
        ["bug", "verdict", "runs", "devices", "title", "trigger"], map(row, bugs), ["devices", "title", "trigger"]
    )


def not_tried_table(groups: Sequence[Mapping[str, Any]]) -> Table:
    rows = [[group["last"], verdict_text(group["verdict"]), group["count"], group["title"]] for group in groups]
    return table(["last", "not a bug", "runs", "why"], rows, wraps=["why"])

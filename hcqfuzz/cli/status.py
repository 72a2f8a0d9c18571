"""`hcqfuzz status`."""

import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live

from ..devices.spec import label
from ..outputs.wording import ago, daemon_lines, percent, progress_lines
from ..store.bugs import Bug, list_bugs, newest_first
from ..store.database import Database
from ..store.summary import status
from ..text import count
from ..units import show_duration
from .output import bug_table, console, not_tried_table, print_json, table, text
from .state import existing_store

WATCH_SECONDS = 2
MOST_BUGS = 8


def main(args: Namespace) -> int:
    out = console()
    existing_store(args)

    def look() -> Group:
        db = Database(args.dir, create=False)
        return render(status(db), newest_first(list_bugs(db))[:MOST_BUGS], args.dir)

    if args.watch and out.is_terminal and not args.json:
        with Live(console=out, auto_refresh=False) as live:
            while True:
                live.update(look(), refresh=True)
                time.sleep(WATCH_SECONDS)
    while True:
        if args.json:
            print_json(status(Database(args.dir, create=False)))
        else:
            out.print(look())
        if not args.watch:
            return 0
        time.sleep(WATCH_SECONDS)


def render(state: dict[str, Any], bugs: Sequence[Bug], folder: Path) -> Group:
    parts: list[RenderableType] = [text(line, "bold red" * warns) for line, warns in daemon_lines(state, folder)]
    verdicts = ", ".join(f"{number} {verdict}" for verdict, number in state["verdicts"].items())
    verdicts += f"; {state['cases']} cases checked" * (state["cases"] > state["runs"])
    parts.append(
        text(
            f"{count(state['runs'], 'run')}{': ' + verdicts if verdicts else ''}; {count(state['bugs'], 'bug')}.",
            "bold",
        )
    )
    if state["runs"]:
        parts += map(text, progress_lines(state))
    tables: list[tuple[list[str], list[list[object]]]] = [
        (
            ["running", "spec", "seed", "devices", "time", "doing"],
            [
                [
                    r["id"],
                    r["spec"],
                    r["seed"],
                    " ".join(label(r["host"], d) for d in r["devices"]),
                    show_duration(r["seconds"]),
                    r["doing"],
                ]
                for r in state["running"]
            ],
        ),
        (
            ["spec", "runs", "failures", "time"],
            [[name, s["runs"], s["failures"], show_duration(s["seconds"])] for name, s in state["specs"].items()],
        ),
        (
            ["device", "host", "runs", "failed", "its peers"],
            [
                [d["id"], d["host"], d["runs"], percent(d["failure_rate"]), percent(d["peer_failure_rate"])]
                for d in state["devices"]
            ],
        ),
        (
            ["out of use", "host", "state", "since", "why"],
            [[h["card"], h["host"], h["state"], ago(h["since"]), h["reason"]] for h in state["holds"]],
        ),
    ]
    parts += ["", bug_table(bugs)] if bugs else []
    for headings, rows in tables:
        parts += ["", table(headings, rows, wraps=["why"])] if rows else []
    parts += ["", not_tried_table(state["not_tried"])] if state["not_tried"] else []
    return Group(*parts)

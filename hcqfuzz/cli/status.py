"""`hcqfuzz status`."""

import time
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live

from ..store.database import Database
from ..store.summary import status
from ..units import show_duration
from .output import ago, command, console, not_tried_table, print_json, table, text
from .text import count

WATCH_SECONDS = 2
QUIET_SECONDS = 60


def main(args: Namespace) -> int:
    out = console()

    def look() -> dict[str, Any]:
        return status(Database(args.dir, create=False))

    if args.watch and out.is_terminal and not args.json:
        with Live(console=out, auto_refresh=False) as live:
            while True:
                live.update(render(look(), args.dir), refresh=True)
                time.sleep(WATCH_SECONDS)
    while True:
        if args.json:
            print_json(look())
        else:
            out.print(render(look(), args.dir))
        if not args.watch:
            return 0
        time.sleep(WATCH_SECONDS)


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def progress_lines(state: dict[str, Any]) -> list[str]:
    tried, cache = state["coverage"], Counter(state["cache"])
    lines = [
        f"Tried {count(tried['values'], 'unusual value')} and {tried['pairs']} of their {tried['pairs_possible']} pairs"
        f" ({tried['pairs_passed']} in a passing run); checked {count(tried['kernels'], 'distinct kernel')}.",
        f"Discovery has {'' if tried['levelled_off'] else 'not '}levelled off:"
        f" {count(tried['runs_since_new_bug'], 'run')} without a new bug,"
        f" {count(tried['pairs_recent'], 'new pair')} in the last tenth of the runs.",
    ]
    if cache:
        audits = f"{cache['audited'] + cache['stale']} worked out again, of which {cache['stale']} differed"
        lines.append(f"Cache: {cache['hits']} hits, {cache['misses']} misses; {audits}.")
    return lines


def render(state: dict[str, Any], folder: Path) -> Group:
    parts: list[RenderableType] = []
    for daemon in state["daemons"]:
        who = f"`{daemon['command']}` on {daemon['host']}, process {daemon['pid']}, started {ago(daemon['started'])}"
        if not daemon["alive"]:
            parts.append(text(f"{who}, DIED {ago(daemon['seen'])}", "bold red"))
        elif daemon["command"] == "run" and time.time() - daemon["seen"] > QUIET_SECONDS:
            parts.append(text(f"{who}, was last heard {ago(daemon['seen'])}", "bold red"))
        else:
            parts.append(text(f"{who}: {daemon['note'] or 'running'}"))
    if not state["daemons"]:
        parts.append(text(f"No daemon is running. `{command('run', folder)}` starts one."))
    verdicts = ", ".join(f"{number} {verdict}" for verdict, number in state["verdicts"].items())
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
            ["running", "spec", "seed", "devices", "time"],
            [
                [r["id"], r["spec"], r["seed"], " ".join(r["devices"]), show_duration(r["seconds"])]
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
    for headings, rows in tables:
        parts += ["", table(headings, rows, wraps=["why"])] if rows else []
    parts += ["", not_tried_table(state["not_tried"])] if state["not_tried"] else []
    return Group(*parts)

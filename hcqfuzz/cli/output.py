"""Pieces of output that several commands share. Every cell is text, never markup."""

import json
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..devices.spec import HOST
from ..outputs.wording import show_blame, show_trigger
from ..store.bugs import Bug
from ..text import printable
from ..triage.verdict import BUG_VERDICTS

MOST_NAMES = 8
BUG_HEADINGS = ["bug", "verdict", "runs", "devices", "title", "trigger"]
STYLES = {"pass": "green", "timeout": "yellow", "setup-error": "magenta", "unsupported": "dim", "interrupted": "dim"}


class PipeConsole(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit 1, which means that a bug was found


def console(*, stderr: bool = False) -> Console:
    file = sys.stderr if stderr else sys.__stdout__
    assert file
    # In a pipe or a log file nothing is wrapped, so that grep finds whole lines.
    return PipeConsole(file=file, markup=False, highlight=False, emoji=False, width=None if file.isatty() else 100_000)


def print_json(value: Any) -> None:
    # Not sys.stdout, which points at stderr while a spec's code runs, and while Ray is attached.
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


def some_of(names: Collection[str]) -> str:
    return " ".join(list(names)[:MOST_NAMES]) + f" +{len(names) - MOST_NAMES}" * (len(names) > MOST_NAMES)


def bug_row(bug: Bug) -> list[str]:
    name, hosts = bug.id if bug.state == "open" else f"{bug.id} {bug.state}", bug.hosts
    devices = some_of(bug.devices) + (f" on {some_of(hosts)}" if hosts.keys() != {HOST} else "")
    devices += f" ({show_blame(bug)})" if bug.blame else ""
    trigger = show_trigger(bug) + " (experimental)" * bool(bug.experimental) + " (old library)" * bug.of_machine
    return [name, bug.verdict, str(bug.count), devices, bug.title, trigger]


def bug_table(bugs: Sequence[Bug]) -> Table:
    rows = ([name, verdict_text(verdict), *rest] for name, verdict, *rest in map(bug_row, bugs))
    return table(BUG_HEADINGS, rows, ["devices", "title", "trigger"])


def bug_lines(bugs: Sequence[Bug]) -> str:
    """The table without colours or wrapping, which take a millisecond for each row."""
    rows = [BUG_HEADINGS, *(list(map(printable, bug_row(bug))) for bug in bugs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def not_tried_table(groups: Sequence[Mapping[str, Any]]) -> Table:
    rows = [[group["last"], verdict_text(group["verdict"]), group["count"], group["title"]] for group in groups]
    return table(["last", "not a bug", "runs", "why"], rows, wraps=["why"])

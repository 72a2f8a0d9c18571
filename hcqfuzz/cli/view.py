"""What `run` and `reproduce` show while they work: a live view on a terminal, plain lines elsewhere."""

import threading
import time
from collections import Counter
from contextlib import AbstractContextManager, nullcontext

from rich.console import Group
from rich.live import Live
from rich.text import Text

from ..devices.spec import Device
from ..listeners import Listener
from ..outputs.records import run_json
from ..outputs.wording import show_trigger
from ..runner import Runner
from ..store.bugs import Bug, ignored_bugs
from ..store.database import Database
from ..store.runs import Run
from ..text import count, show_settings
from ..triage.verdict import BUG_VERDICTS
from ..units import show_duration
from .output import console, print_json, table, text, verdict_text

MOST_LIVE_ROWS = 20
WIDE = 140  # columns


class View(Listener):
    def __init__(self, as_json: bool, purpose: str, lines: bool = True) -> None:
        """Shows the runs with this purpose. Without `lines`, they are not the command's JSON."""
        self.as_json, self.purpose, self.json_lines = as_json, purpose, as_json and lines
        self.out, self.lock = console(stderr=as_json), threading.Lock()
        self.started = time.time()
        self.verdicts: Counter[str] = Counter()
        self.cases = 0
        self.bugs: set[int] = set()
        self.new_bugs: set[int] = set()

    def finished(self, run: Run, new_bug: bool) -> None:
        with self.lock:
            if run.bug:
                self.bugs.add(run.bug)
                self.new_bugs.update([run.bug] * new_bug)
            if run.purpose == self.purpose:
                self.verdicts[run.verdict or ""] += 1
                self.cases += run.facts.cases
            elif not new_bug:  # a follow-up is news only when it finds something
                return
            if self.json_lines:
                print_json(run_json(run))
            else:
                self.out.print(run_line(run, new_bug, self.out.width), no_wrap=True, overflow="ellipsis")

    def notice(self, message: str) -> None:
        self.out.print(text(message, "yellow"), soft_wrap=True)

    def quarantined(self, device: Device, reason: str) -> None:
        self.notice(f"{device.label} is quarantined: it {reason}")

    def investigated(self, before: Bug, after: Bug) -> None:
        if after.number != before.number:
            news = f"has the same cause as {after.id}, and is now part of it"
        elif after.state != before.state:
            news = f"is {after.state}: {after.reason}"
        elif not after.minimised:
            news = "had a run that another bug explains, which has joined that one"
        elif after.trigger is None:
            news = f"did not show again in {count(after.tries, 'run')}"
        else:
            needs = show_trigger(after) if after.trigger else "no setting"
            news = f"needs {needs}; it showed in {after.hits} of {after.tries} reruns"
        self.out.print(text(f"{before.id} {news}", "bold cyan"), soft_wrap=True)

    def exit_code(self, db: Database, fail_on: str) -> int:
        return int(bool({"new": self.new_bugs, "any": self.bugs}.get(fail_on, set()) - ignored_bugs(db)))

    def totals(self) -> str:
        verdicts = ", ".join(f"{number} {verdict}" for verdict, number in Counter(dict(self.verdicts)).most_common())
        elapsed = show_duration(round(time.time() - self.started))
        cases = f" with {self.cases} cases" * (self.cases > self.verdicts.total())
        return f"{count(self.verdicts.total(), 'run')}{cases} in {elapsed}" + (f": {verdicts}" if verdicts else "")

    def live(self, runner: Runner) -> AbstractContextManager[object]:
        if self.as_json or not self.out.is_terminal:
            return nullcontext()

        def render() -> Group:
            rows = [
                [
                    f"r{number}",
                    job.plan.spec,
                    " ".join(device.label for device in job.devices),
                    f"{time.monotonic() - started:.0f}s",
                    job.events.doing,
                ]
                for number, (job, started) in list(runner.active.items())
            ]
            more = f" (and {len(rows) - MOST_LIVE_ROWS} more running)" if len(rows) > MOST_LIVE_ROWS else ""
            state = "stopping" if runner.stop.is_set() else runner.paused or "Ctrl-C stops"
            footer = text(f"{self.totals()}; {count(len(self.bugs), 'bug')}{more}; {state}", "bold")
            return Group("", table(["run", "spec", "devices", "time", "doing"], rows[:MOST_LIVE_ROWS]), footer)

        return Live(console=self.out, get_renderable=render, transient=True, refresh_per_second=2)


def run_line(run: Run, new_bug: bool, width: int) -> Text:
    """A narrow terminal gets only what tells the runs apart. `show` has the rest."""
    verdict = verdict_text(run.verdict)
    verdict.align("left", 14)
    bug = f"{'NEW ' if new_bug else ''}b{run.bug} " if run.bug else ""
    settings = show_settings(run.plan.case.changed) or "plain"
    if run.verdict not in BUG_VERDICTS and len(settings) > 60:
        settings = f"{len(run.plan.case.changed)} settings changed"
    start = f"{run.id:<5} {run.plan.spec:<14} seed {run.plan.seed:<10} {' '.join(run.labels)} {run.seconds:5.1f}s "
    if width < WIDE:
        start = f"{run.id:<5} {run.plan.spec:<14} {run.seconds:3.0f}s "
    return Text.assemble(text(start), verdict, (bug, "bold"), text(run.title), text(f"  [{settings}]", "dim"))

"""`hcqfuzz compare`."""

import json
import shutil
import threading
import time
from argparse import Namespace
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from ..devices.leases import Unavailable
from ..errors import UserError
from ..execution.toolchain import Toolchain, find_toolchain
from ..gate.change import change_between
from ..gate.judgement import Judgement, look_for_fixes, note_reach, sort_failures
from ..investigate.checkouts import at_commit, git, resolve
from ..listeners import Listener, Listeners
from ..outputs.comparison import comparison_json, comparison_junit, comparison_text
from ..outputs.junit import write_unfinished
from ..outputs.wording import command
from ..runner import Runner
from ..scheduler.daemon import Daemon
from ..store.daemons import registered
from ..store.database import Database
from ..store.runs import Run
from .command import take_command
from .context import open_catalog
from .fleet import open_fleet
from .output import print_json
from .run import add_cores, plan_campaign
from .session import stopping_on_signals
from .view import View

USUAL_SECONDS = 300
DEFAULT_BRANCHES = ("origin/HEAD", "origin/master", "origin/main", "master", "main")
MARK = int.from_bytes(b"gate")  # in the header of a store that the next compare may replace


@dataclass
class FirstFind(Listener):
    """Ends the campaign at a failing small program, which its run has found to pass on the base."""

    stop: threading.Event

    def finished(self, run: Run, new_bug: bool) -> None:
        if new_bug and run.facts.script and run.plan.case.programs:
            self.stop.set()


def main(args: Namespace) -> int:
    take_command(args)
    lab = Database(args.dir, create=False)
    args.dir.mkdir(parents=True, exist_ok=True)
    if args.junit:
        write_unfinished(args.junit)
    try:
        with FileLock(args.dir / "compare.lock", blocking=False):
            found = compare(args, lab, db := fresh_store(args.dir / "compare"))
    except Timeout:
        raise UserError(f"another compare is at work in {args.dir}; give this one another --dir") from None
    if args.junit:
        args.junit.write_bytes(comparison_junit(db, found))
    if args.json:
        print_json(comparison_json(db, found))
    else:
        print(comparison_text(db, found, args.markdown))
        if found.regressions and not args.markdown:
            print(f"\nNext: `{command(f'report {found.regressions[0].id}', args.dir / 'compare')}` writes one up.")
    return found.exit_code


def fresh_store(folder: Path) -> Database:
    """A branch's failures are not the lab's bugs, nor those of the next comparison."""
    last = Database(folder, create=False)
    if folder.is_dir() and any(folder.iterdir()) and last.mark() != MARK:
        raise UserError(f"{folder} is not the store of an earlier compare; move it, or use another --dir")
    last.connection.close()
    shutil.rmtree(folder, ignore_errors=True)
    db = Database(folder, create=True)
    db.set_mark(MARK)
    return db


def revisions(args: Namespace, db: Database) -> tuple[Toolchain, Toolchain]:
    repository, tools = args.tinygrad or Path(), find_toolchain(None)

    def named(name: str) -> Toolchain:
        # A branch may be called like a folder, but hardly like one that holds the package.
        if Path(name, "tinygrad/__init__.py").is_file():
            return find_toolchain(Path(name))
        if not args.tinygrad and not Path("tinygrad/__init__.py").is_file():
            raise UserError(f"{name} does not hold a tinygrad package; for a revision, name its repository: --tinygrad")
        return at_commit(db, tools, repository, resolve(repository, name))

    if args.head:
        return named(args.base), named(args.head)
    if not args.base:
        return named("HEAD"), find_toolchain(repository)
    if not (head := named(args.base)).commit:
        raise UserError(f"{args.base} is no git checkout, so name the base too")
    repository = Path(head.repository or head.tinygrad)
    for branch in DEFAULT_BRANCHES:
        with suppress(UserError):
            return at_commit(db, tools, repository, git(repository, "merge-base", branch, head.commit)), head
    raise UserError(f"{repository} has no default branch that {args.base} comes from, so name the base too")


def compare(args: Namespace, lab: Database, db: Database) -> Judgement:
    found = Judgement(*revisions(args, db))
    if found.base.source_hash == found.head.source_hash:
        return found
    change = change_between(Path(found.base.tinygrad), Path(found.head.tinygrad))
    aim = {"base": found.base.tinygrad, "lines": change.lines, "spans": change.spans}
    aim |= {"functions": sorted(change.functions)}
    catalog, view = open_catalog(args), View(True, "fuzz", lines=False)  # so that stdout has only the answer
    with (
        closing(open_fleet(args, catalog, args.device or ["CPU"], found.head, view.notice)) as fleet,
        registered(db, "compare") as daemon,
    ):
        add_cores(args, fleet.devices)
        seconds, started = getattr(args, "for") or USUAL_SECONDS, time.monotonic()
        campaign = replace(plan_campaign(args, catalog, fleet.devices), seconds=seconds, favoured=change.settings)
        with stopping_on_signals() as stop:
            first = FirstFind(stop if args.fail_fast else threading.Event())
            runner = Runner(db, daemon, found.head, fleet, Listeners([view, first]), args.kernel_log, stop)
            runner.change = json.dumps(aim)
            Daemon(campaign, catalog, runner).run()
        if time.monotonic() - started < seconds and not (args.fail_fast and view.new_bugs):
            raise KeyboardInterrupt
        with stopping_on_signals() as stop:
            runner = replace(runner, listener=Listener(), stop=stop, grace=None)
            try:
                note_reach(found, db, change, campaign.specs)
                sort_failures(found, runner, catalog, args.jobs or min(4, len(fleet.devices)))
                look_for_fixes(found, runner, lab, change)
            except Unavailable as reason:
                found.doubts.append(f"the failures could not be replayed: {reason}")
            if stop.is_set():
                raise KeyboardInterrupt
        if not found.regressions and time.monotonic() - started < seconds:
            found.doubts.append("--fail-fast ended it early, for a failure that the change has not added")
    return found

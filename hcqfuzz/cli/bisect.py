"""`hcqfuzz bisect`."""

from argparse import Namespace
from pathlib import Path

from ..errors import UserError
from ..execution.toolchain import find_toolchain
from ..investigate.bisect import bisect
from ..investigate.inquiries import inquiry
from ..outputs.wording import show_bisected
from ..store.bugs import example_run
from ..store.database import Database
from ..store.runs import toolchain_of
from ..store.targets import find_bug
from .context import open_catalog
from .output import print_json, text
from .session import session
from .view import View


def main(args: Namespace) -> int:
    if args.tinygrad is None:
        raise UserError("bisect needs --tinygrad, a git repository of tinygrad")
    db, view = Database(args.dir, create=False), View(args.json, "", lines=False)
    bug = find_bug(db, args.target)
    run = example_run(db, bug)
    stored = toolchain_of(db, run)
    workdir = Path(stored.workdir) if Path(stored.workdir).is_dir() else None
    holds_package = (args.tinygrad / "tinygrad/__init__.py").is_file()  # a bare repository does not
    toolchain = find_toolchain(args.tinygrad if holds_package else None, stored.tool_settings, workdir)
    with (
        session(args, open_catalog(args), db, run, toolchain, view) as runner,
        inquiry(runner, bug, "bisect", args.jobs or max(1, len(runner.devices) // run.plan.cards)) as trials,
    ):
        result = bisect(trials, bug, args.tinygrad, args.good, args.bad)
    if args.json:
        print_json({"bug": bug.id, **result})
    else:
        view.out.print(text(f"{bug.id}: {show_bisected(result)}", "bold"), soft_wrap=True)
    return 0

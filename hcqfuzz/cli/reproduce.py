"""`hcqfuzz reproduce`."""

import shutil
import tempfile
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from ..devices.backends import find_kind, select_devices
from ..devices.leases import Unavailable
from ..errors import UserError
from ..execution.toolchain import Toolchain, find_toolchain
from ..investigate.attempts import attempts, plan_to_repeat, same_symptom
from ..planning.catalog import Catalog
from ..planning.plan import Plan
from ..runner import Runner
from ..store.bugs import get_bug
from ..store.daemons import registered
from ..store.database import Database
from ..store.runs import Run, toolchain_of
from .context import open_catalog, plan_from_flags, stopping_on_signals
from .options import whole_number
from .output import text
from .targets import find_run
from .view import View

PASSED, SAME_WAY, SET_UP, ANOTHER_WAY, INTERRUPTED = 0, 1, 2, 3, 130


def main(args: Namespace) -> int:
    catalog, times = open_catalog(args), whole_number(1, 10**6)(args.times)
    if args.target is None:
        if not args.spec:
            raise UserError("reproduce needs a run id, a bug id or a seed, or else --spec and --seed")
        plan, toolchain = plan_from_flags(args, catalog), find_toolchain(args.tinygrad)
        folder = Path(tempfile.mkdtemp(prefix="hcqfuzz-"))
        try:
            return repeat(args, catalog, Database(folder, create=True), plan, toolchain, times, None)
        finally:
            if not any(folder.glob("logs/*")):  # a failure's logs stay
                shutil.rmtree(folder)
    if args.spec or args.seed or args.plain or args.scale:
        raise UserError("a stored run has its plan already; change it with --set, or leave the target out")
    db = Database(args.dir, create=False)
    original = find_run(db, args.target)
    toolchain = toolchain_like(toolchain_of(db, original), args.tinygrad)
    for kind in catalog.kinds:
        kind.checkout = Path(toolchain.tinygrad)
    kind = find_kind(catalog.kinds, args.device[0] if args.device else original.plan.backend)
    plan = replace(original.plan, replay=None) if args.search else plan_to_repeat(original)
    pins = {} if kind.name() == plan.backend else {"DEV": kind.target}
    plan = replace(plan.with_settings(kind, pins | dict(args.set)), memory_limit=args.memory_limit or plan.memory_limit)
    if not args.device and original.bug and get_bug(db, original.bug).suspect:
        args.device = original.devices  # it showed on no others
    return repeat(args, catalog, db, plan, toolchain, times, original)


def toolchain_like(stored: Toolchain, tinygrad: Path | None) -> Toolchain:
    """The tinygrad, compiler and folder that the run had, whatever the shell says now."""
    if tinygrad is None and not stored.own_tinygrad:
        tinygrad = Path(stored.tinygrad)
        if not tinygrad.is_dir():
            raise UserError(f"the run's tinygrad, {tinygrad}, is gone; name another with --tinygrad")
    workdir = Path(stored.workdir)
    return find_toolchain(tinygrad, stored.tool_settings, workdir if workdir.is_dir() else None)


def repeat(
    args: Namespace, catalog: Catalog, db: Database, plan: Plan, toolchain: Toolchain, times: int, original: Run | None
) -> int:
    view, devices = View(args.json, "reproduce"), select_devices(catalog.kinds, args.device or [plan.backend])
    with stopping_on_signals() as stop, registered(db, "reproduce") as daemon:
        runner = Runner(db, daemon, toolchain, devices, view, args.kernel_log, stop)
        if original and toolchain_of(db, original).source_hash != toolchain.source_hash:
            view.notice(f"tinygrad's source is not the same as in {original.id}")
        try:
            with view.live(runner), runner.lease(plan) as held:
                runs = list(attempts(runner, plan, held, times, "reproduce"))
        except Unavailable:
            if stop.is_set():
                return INTERRUPTED
            raise UserError(
                f"the plan needs {plan.cards} x {plan.backend}; see `hcqfuzz devices` for what is free"
            ) from None
        if stop.is_set():
            return INTERRUPTED
    recorded = len(plan.replay["choices"]) + bool(plan.replay["suspects"]) if plan.replay else 0
    if (met := runs[-1].facts.get("replayed", 0)) < recorded and runs[-1].verdict == "pass":
        view.notice(f"only {met} of the {recorded} recorded kernels came up, so this pass says little; try --search")
    return conclude(view, runs, original)


def conclude(view: View, runs: list[Run], original: Run | None) -> int:
    failed = [run for run in runs if run.verdict != "pass"]
    bugs = [run for run in failed if run.bug]
    same = [run for run in bugs if original is None or same_symptom(run, original)]
    if shown := same or failed:
        view.out.print(
            text(f"{shown[-1].detail}\nLogs: {shown[-1].folder}".strip().replace("\n", ". ")), soft_wrap=True
        )
    if same:
        summary, status = f"Failed{' the same way' if original else ''} in {len(same)} of {len(runs)}.", SAME_WAY
    elif bugs:
        summary, status = f"Failed another way in {len(bugs)} of {len(runs)}.", ANOTHER_WAY
    elif failed:
        summary, status = f"Could not be tried: {failed[-1].title}", SET_UP
    else:
        summary, status = f"Passed {len(runs)} of {len(runs)}.", PASSED
    view.out.print(text(summary, "bold"), soft_wrap=True)
    return status

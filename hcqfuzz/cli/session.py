"""Sets up the running of a stored plan, with the tinygrad, compiler and devices that it had."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..devices.backends import select_devices
from ..devices.leases import Unavailable
from ..errors import UserError
from ..execution.toolchain import Toolchain, find_toolchain
from ..investigate.checkouts import at_commit
from ..planning.catalog import Catalog
from ..planning.plan import Plan
from ..runner import Runner
from ..store.bugs import get_bug
from ..store.daemons import registered
from ..store.database import Database
from ..store.runs import Run, toolchain_of
from .context import stopping_on_signals
from .view import View


def toolchain_like(db: Database, run: Run, tinygrad: Path | None) -> Toolchain:
    """The compiler and folder that the run had, whatever the shell says now, and its tinygrad unless one is named."""
    stored = toolchain_of(db, run)
    workdir = Path(stored.workdir) if Path(stored.workdir).is_dir() else None
    if tinygrad is None and stored.repository and stored.commit:
        return at_commit(
            db, find_toolchain(None, stored.tool_settings, workdir), Path(stored.repository), stored.commit
        )
    if tinygrad is None and not stored.own_tinygrad:
        tinygrad = Path(stored.tinygrad)
        if not tinygrad.is_dir():
            raise UserError(f"the tinygrad of {run.id}, {tinygrad}, is gone; name another with --tinygrad")
    return find_toolchain(tinygrad, stored.tool_settings, workdir)


@contextmanager
def session(
    args: Namespace, catalog: Catalog, db: Database, subject: Run | Plan, toolchain: Toolchain, view: View
) -> Iterator[Runner]:
    for kind in catalog.kinds:
        kind.checkout = Path(toolchain.tinygrad)
    if isinstance(subject, Plan):
        usual = [subject.backend]
    else:  # a bug that only its own cards have shown says nothing on others
        usual = subject.devices if subject.bug and get_bug(db, subject.bug).suspect else [subject.plan.backend]
    devices = select_devices(catalog.kinds, args.device or usual)
    with stopping_on_signals() as stop, registered(db, args.command) as daemon:
        runner = Runner(db, daemon, toolchain, devices, view, args.kernel_log, stop)
        try:
            with view.live(runner):
                yield runner
        except Unavailable as reason:
            if not stop.is_set():
                raise UserError(f"cannot run the plan: {reason}") from None
        if stop.is_set():
            raise KeyboardInterrupt

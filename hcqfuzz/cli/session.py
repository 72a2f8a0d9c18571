"""Sets up the running of a stored plan, with the tinygrad, compiler and devices that it had."""

import signal
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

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
from .fleet import open_fleet
from .view import View


def with_tools_of(stored: Toolchain, tinygrad: Path | None) -> Toolchain:
    return find_toolchain(
        tinygrad, stored.tool_settings, Path(stored.workdir) if Path(stored.workdir).is_dir() else None
    )


def toolchain_like(db: Database, run: Run, tinygrad: Path | None) -> Toolchain:
    """The compiler and folder that the run had, whatever the shell says now, and its tinygrad unless one is named."""
    stored = toolchain_of(db, run)
    if tinygrad is None and stored.repository and stored.commit:
        return at_commit(db, with_tools_of(stored, None), Path(stored.repository), stored.commit)
    if tinygrad is None and not stored.own_tinygrad:
        tinygrad = Path(stored.tinygrad)
        if not tinygrad.is_dir():
            raise UserError(f"the tinygrad of {run.id}, {tinygrad}, is gone; name another with --tinygrad")
    return with_tools_of(stored, tinygrad)


@contextmanager
def stopping_on_signals() -> Iterator[threading.Event]:
    stop = threading.Event()
    # Under nohup the user has asked for a hang-up to be ignored.
    numbers = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    # From a new thread, because the handler may interrupt this one while it holds the event's lock.
    before = [signal.signal(number, lambda *_: threading.Thread(target=stop.set).start()) for number in numbers]
    try:
        yield stop
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


@contextmanager
def session(
    args: Namespace, catalog: Catalog, db: Database, subject: Run | Plan, toolchain: Toolchain, view: View
) -> Iterator[Runner]:
    for kind in catalog.kinds:
        kind.checkout = Path(toolchain.tinygrad)
    if isinstance(subject, Plan):
        usual = [subject.backend]
    else:  # a bug that only its own cards have shown says nothing on others
        usual = subject.labels if subject.bug and get_bug(db, subject.bug).suspect else [subject.plan.backend]
    fleet = open_fleet(args, catalog, args.device or usual, toolchain, view.notice)
    with closing(fleet), stopping_on_signals() as stop, registered(db, args.command) as daemon:
        runner = Runner(db, daemon, toolchain, fleet, view, args.kernel_log, stop)
        try:
            with view.live(runner):
                yield runner
        except Unavailable as reason:
            if not stop.is_set():
                raise UserError(f"cannot run the plan: {reason}") from None
        if stop.is_set():
            raise KeyboardInterrupt

"""Exclusive use of devices, among threads and among all daemons on this machine.

A file lock per device keeps two runs apart. Fairness comes from tickets: whoever has to wait leaves
one that names the devices it could use, and nobody takes a device that an older ticket names. So
a plan for many cards is not starved by plans for one, and since a lease takes all or none, two
cannot deadlock.
"""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import UserError
from .spec import Device

POLL_SECONDS = 0.05
TICKET_SECONDS = 3  # a waiter that has not touched its ticket for this long is gone


class Unavailable(Exception):
    """No run can start for now. The message says why, unless we are stopping."""


def lock_folder() -> Path:
    # Not under TMPDIR or the state folder: every user and daemon must meet in the same place.
    folder = Path(os.environ.get("HCQFUZZ_LOCK_DIR", "/tmp/hcqfuzz-locks"))
    if not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o1777)
    if not os.access(folder, os.W_OK):
        raise UserError(f"cannot write to {folder}, where the device locks are")
    return folder


def try_lock(device: Device) -> BinaryIO | None:
    """Closing it lets go. Not with filelock, which refuses a file that another user has made."""
    path = lock_folder() / f"{device.lock_name}.lock"
    with suppress(FileExistsError), path.open("x") as made:
        os.fchmod(made.fileno(), 0o666)
    lock = path.open("rb")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def is_locked(device: Device) -> bool:
    if lock := try_lock(device):
        lock.close()
    return lock is None


def foreign_users(device: Device) -> list[int]:
    """With the lock in our hands, whoever is on the card is not a run of ours."""
    if not device.kind.users(device.card) or not (lock := try_lock(device)):
        return []
    with lock:
        return device.kind.users(device.card)


def wanted_by_others(ticket: Path) -> set[str]:
    wanted: set[str] = set()
    for other in ticket.parent.glob("*.ticket"):
        with suppress(OSError):  # it was just served, or is another user's to delete
            if time.time() - other.stat().st_mtime > TICKET_SECONDS:
                other.unlink()
            elif other.name < ticket.name:
                wanted.update(other.read_text().splitlines())
    return wanted


@contextmanager
def lease(candidates: Callable[[], Sequence[Device]], count: int, stop: threading.Event) -> Iterator[list[Device]]:
    """Waits for `count` of the candidates, which may change meanwhile, and holds them."""
    ticket = lock_folder() / f"{time.time_ns():020}-{os.getpid()}-{threading.get_ident()}.ticket"
    try:
        while not stop.is_set() and len(possible := candidates()) >= count:
            with ExitStack() as locks:
                taken, held, busy = wanted_by_others(ticket), list[Device](), 0
                for device in possible:
                    if len(held) < count and device.lock_name not in taken and (lock := try_lock(device)):
                        if device.kind.users(device.card):
                            lock.close()
                            busy += 1
                        else:
                            locks.enter_context(lock)
                            held.append(device)
                if len(held) == count:
                    ticket.unlink(missing_ok=True)
                    yield held
                    return
            if len(possible) - busy < count:
                break
            ticket.write_text("\n".join(device.lock_name for device in possible))
            ticket.chmod(0o644)  # other users' daemons read it, whatever our umask is
            stop.wait(POLL_SECONDS)
        raise Unavailable(f"fewer than the {count} device(s) needed are free of drains, quarantines and other users")
    finally:
        ticket.unlink(missing_ok=True)

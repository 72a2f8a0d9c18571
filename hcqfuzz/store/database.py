"""The SQLite file of a state folder, shared by threads and by daemons."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..errors import UserError
from .migration import migrate

FORMAT_VERSION, OLDEST_FORMAT = 3, 2
OLDEST_SQLITE = (3, 35)  # for RETURNING and DROP COLUMN
FILE_NAME = "hcqfuzz.db"
SCHEMA = Path(__file__).with_name("schema.sql")


class StoreLost(UserError):
    """Nothing more can be kept, so all work has to stop."""


def connect(place: str) -> sqlite3.Connection:
    connection = sqlite3.connect(place, timeout=120, isolation_level=None, check_same_thread=False, uri=True)
    connection.row_factory = sqlite3.Row
    return connection


class Database:
    def __init__(self, folder: Path, *, create: bool) -> None:
        """Without `create`, a folder that has no database reads as an empty one and is left alone."""
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise UserError(f"hcqfuzz needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}")
        self.folder, self.lock = folder.absolute(), threading.RLock()
        self.file, self.inode = self.folder / FILE_NAME, 0
        try:
            if folder.exists() and not folder.is_dir():
                raise UserError(f"the state folder {folder} is not a folder")
            if not (self.file.exists() and self.file.stat().st_size) and any(self.folder.glob("logs/r*")):
                raise UserError(
                    f"{self.file} is gone or empty, but its logs are there; restore it or use another --dir"
                )
            if create:
                self.folder.mkdir(parents=True, exist_ok=True)
            self.exists = create or self.file.exists()
            self.writable = not self.exists or all(
                os.access(path, os.W_OK) for path in (self.folder, self.file) if path.exists()
            )
            if create:
                self.need_writable()
            self.open()
        except (OSError, sqlite3.Error) as error:
            raise UserError(f"cannot use the state folder {folder}: {getattr(error, 'strerror', error)}") from error

    def open(self) -> None:
        place = f"file:{quote(os.fsencode(self.file))}" if self.exists else ":memory:"
        if not self.writable:
            # Without a writer there is no log of writes, and a reader who may not make one has to do without.
            place += "?mode=ro" if Path(f"{self.file}-wal").exists() else "?immutable=1"
        self.connection = connect(place)
        if (version := self.version()) and not OLDEST_FORMAT <= version <= FORMAT_VERSION:
            advice = "upgrade hcqfuzz" if version > FORMAT_VERSION else "use another --dir"
            raise UserError(f"{self.file} has format {version} and this hcqfuzz reads {FORMAT_VERSION}; {advice}")
        self.execute("PRAGMA synchronous = FULL")  # fuzzed machines go down without warning
        if version != FORMAT_VERSION and self.exists and self.writable:
            with (self.folder / "create.lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # two daemons may start at once
                self.refuse_old_daemons()
                self.bring_up_to_date()
        elif version != FORMAT_VERSION:
            with closing(self.connection) as stored:
                self.connection = connect("")  # a temporary file
                stored.backup(self.connection)
            self.bring_up_to_date()
        self.inode = self.file.stat().st_ino if self.exists else 0

    def version(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def mark(self) -> int:
        return int(self.value("PRAGMA application_id"))

    def set_mark(self, mark: int) -> None:
        self.execute(f"PRAGMA application_id = {mark:d}")

    def refuse_old_daemons(self) -> None:
        if self.version() == OLDEST_FORMAT and any(map(is_held, self.folder.glob("daemons/*.lock"))):
            raise UserError(f"an older hcqfuzz is at work in {self.folder}; stop it, so that its store can be upgraded")

    def bring_up_to_date(self) -> None:
        if self.version() == 0:
            self.connection.executescript(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
                f"BEGIN; {SCHEMA.read_text()} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            )
        elif self.version() == OLDEST_FORMAT:
            with self.transaction():
                migrate(self.connection, SCHEMA.read_text())
                self.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def need_writable(self) -> None:
        if not self.writable:
            raise UserError(f"cannot use the state folder {self.folder}: this needs permission to write there")

    def check_file(self) -> None:
        """SQLite would go on writing to a file that is no longer there."""
        with suppress(FileNotFoundError):
            if not self.inode or ((found := self.file.stat()).st_ino == self.inode and found.st_size):
                return
        raise StoreLost(f"{self.file} was deleted, replaced or emptied while it was in use")

    def execute(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        # SQLite takes only valid UTF-8, and a run can put anything into its title.
        values = tuple(v.encode(errors="backslashreplace").decode() if isinstance(v, str) else v for v in values)
        with self.lock:
            if not self.connection.in_transaction:
                self.check_file()
            return self.connection.execute(statement, values).fetchall()

    def value(self, statement: str, *values: Any) -> Any:
        rows = self.execute(statement, *values)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.lock:
            if self.connection.in_transaction:
                yield
                return
            self.execute("BEGIN IMMEDIATE")
            with self.connection:
                yield

    @contextmanager
    def one_look(self) -> Iterator[None]:
        """All that is read meanwhile is from one moment. The database is closed afterwards."""
        with closing(self.connection):
            self.execute("PRAGMA query_only = ON")
            self.execute("BEGIN")
            yield


def is_held(lock: Path) -> bool:
    """Asks without writing, so that anyone who may read the store can."""
    try:
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError, PermissionError:
        return True
    return False

"""The SQLite file of a state folder, shared by threads and by daemons."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..errors import UserError

FORMAT_VERSION = 2
FILE_NAME = "hcqfuzz.db"


class Database:
    def __init__(self, folder: Path, *, create: bool) -> None:
        """Without `create`, a folder that has no database reads as an empty one and is left alone."""
        self.folder, self.lock = folder.absolute(), threading.RLock()
        file = self.folder / FILE_NAME
        try:
            if folder.exists() and not folder.is_dir():
                raise UserError(f"the state folder {folder} is not a folder")
            if create:
                self.folder.mkdir(parents=True, exist_ok=True)
            place = file if create or file.exists() else ":memory:"
            self.connection = sqlite3.connect(place, timeout=120, isolation_level=None, check_same_thread=False)
            self.connection.row_factory = sqlite3.Row
            if place == ":memory:":
                self.create_tables()
            elif self.version() == 0:
                with FileLock(self.folder / "create.lock"):  # two daemons may start at once
                    self.create_tables()
            if (version := self.version()) != FORMAT_VERSION:
                advice = "upgrade hcqfuzz" if version > FORMAT_VERSION else "use another --dir"
                raise UserError(f"{file} has format {version} and this hcqfuzz reads {FORMAT_VERSION}; {advice}")
            self.execute("PRAGMA synchronous = FULL")  # fuzzed machines go down without warning
        except (OSError, sqlite3.Error) as error:
            raise UserError(f"cannot use the state folder {folder}: {getattr(error, 'strerror', error)}") from error

    def version(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def create_tables(self) -> None:
        if self.version() == 0:
            schema = Path(__file__).with_name("schema.sql").read_text()
            self.connection.executescript(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
                f"BEGIN; {schema} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            )

    def execute(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        # SQLite takes only valid UTF-8, and a run can put anything into its title.
        values = tuple(v.encode(errors="backslashreplace").decode() if isinstance(v, str) else v for v in values)
        with self.lock:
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
            self.connection.execute("BEGIN IMMEDIATE")
            with self.connection:
                yield

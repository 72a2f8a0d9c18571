"""Bounds what runs share: the kernel cache, whose tables probe/cache.py has, and copies of tinygrad."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from .launch import CACHE_FILE

VERSIONS_KEPT = 3
MOST_CACHE_BYTES = 2 << 30
KEPT_SHARE = 0.8  # of the bound, after a trim, so that the next one is not due at once


def cache_files(state: Path) -> list[Path]:
    return [state / f"{CACHE_FILE}{suffix}" for suffix in ("", "-wal", "-shm")]


def cache_bytes(state: Path) -> int:
    file = cache_files(state)[0]
    return file.stat().st_size if file.exists() else 0


def trim_cache(state: Path, most_bytes: int) -> None:
    """Deletes what was used longest ago, or all of it if it is damaged."""
    if not (size := cache_bytes(state)):
        return
    try:
        with closing(sqlite3.connect(state / CACHE_FILE, timeout=1, isolation_level=None)) as cache:
            cache.execute("SELECT min(used) FROM entries")
            if size > most_bytes:
                cache.executescript(f"""
                    DELETE FROM entries WHERE rowid IN (SELECT rowid FROM entries ORDER BY used
                        LIMIT (SELECT 1 + CAST(count(*) * {1 - KEPT_SHARE * most_bytes / size} AS INT) FROM entries));
                    DELETE FROM settings WHERE hash NOT IN (SELECT settings FROM entries);
                    PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);
                """)
    except sqlite3.OperationalError:
        pass  # busy, or just being made: the next look will do
    except sqlite3.DatabaseError:
        for file in cache_files(state):
            file.unlink(missing_ok=True)


def keep_newest(parent: Path, in_use: str = "") -> None:
    """Deletes older folders that are named by a hash and can be made again, unless `in_use` has the name."""
    with suppress(FileNotFoundError):  # another daemon is at it
        for folder in sorted(parent.glob("[0-9a-f]*"), key=lambda folder: folder.stat().st_mtime)[:-VERSIONS_KEPT]:
            if folder.name not in in_use:
                shutil.rmtree(folder, ignore_errors=True)

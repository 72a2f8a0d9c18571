"""Keeps the source of a tinygrad that has shown a bug, so that the bug can be replayed there after the next edit."""

import os
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

from .toolchain import Toolchain

SOURCES_KEPT = 16  # of about 3 MB each


def archive_of(state: Path, toolchain: Toolchain) -> Path:
    return state / "sources" / f"{toolchain.source_hash}.zip"


def keep_source(state: Path, toolchain: Toolchain) -> None:
    """There is no need for a commit, which git has, or for the installed tinygrad, which is not edited."""
    root, archive = Path(toolchain.tinygrad), archive_of(state, toolchain)
    if toolchain.own_tinygrad or (toolchain.commit and not toolchain.modified):
        return
    with suppress(OSError):  # on a full disk, or if the folder has just gone: `verify` then does without
        if archive.exists():
            os.utime(archive)
            return
        archive.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
            with zipfile.ZipFile(
                f"{scratch}/new", "w", zipfile.ZIP_DEFLATED, True, 1, strict_timestamps=False
            ) as files:
                for file in (root / "tinygrad").rglob("*"):
                    if file.is_file() and "__pycache__" not in file.parts:
                        files.write(file, file.relative_to(root))
            os.replace(f"{scratch}/new", archive)
        for old in sorted(archive.parent.glob("*.zip"), key=os.path.getmtime)[:-SOURCES_KEPT]:
            old.unlink()

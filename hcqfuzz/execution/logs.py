"""A log file that keeps its head and its tail."""

import os
from pathlib import Path

HEAD_BYTES = 1 << 20
TAIL_BYTES = 2 << 20


class CappedLog:
    """Everything goes to disk at once, so a killed daemon loses nothing. The middle is cut now and then."""

    def __init__(self, path: Path, head: int = HEAD_BYTES, tail: int = TAIL_BYTES) -> None:
        self.path, self.head, self.tail = path, head, tail
        self.descriptor: int | None = None  # opened by the first write: most runs leave some log empty
        self.size = self.total = 0

    def write(self, data: bytes) -> None:
        if not data:
            return
        if self.descriptor is None:
            self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        while data:
            written = os.pwrite(self.descriptor, data, self.size)
            data, self.size, self.total = data[written:], self.size + written, self.total + written
        if self.size > self.head + 2 * self.tail:
            cut = f"\n[hcqfuzz cut {self.total - self.head - self.tail} bytes here]\n".encode()
            kept = cut + os.pread(self.descriptor, self.tail, self.size - self.tail)
            self.size = self.head + os.pwrite(self.descriptor, kept, self.head)
            os.ftruncate(self.descriptor, self.size)

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None


def read_log(path: Path) -> str:
    """It follows no link, because the run could have left one to any file."""
    return path.read_text(errors="replace") if path.is_file() and not path.is_symlink() else ""

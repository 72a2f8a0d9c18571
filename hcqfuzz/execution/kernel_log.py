"""What the kernel logged during a run."""

import os
from contextlib import suppress
from pathlib import Path

from .logs import CappedLog

KMSG = Path("/dev/kmsg")
MOST_READS = 4096  # a card that floods the log must not keep us reading


class KernelLog:
    """Follows /dev/kmsg, or a file that a logger copies it to, from its present end."""

    def __init__(self, source: Path, copy: Path) -> None:
        self.copy, self.state, self.descriptor = CappedLog(copy), "unreadable", None
        with suppress(OSError):
            self.descriptor = os.open(source, os.O_RDONLY | os.O_NONBLOCK)
            os.lseek(self.descriptor, 0, os.SEEK_END)
            self.state = "read"

    def catch_up(self) -> None:
        if self.descriptor is None:
            return
        for _ in range(MOST_READS):
            try:
                record = os.read(self.descriptor, 1 << 16)
            except BrokenPipeError:  # the kernel overwrote records before we read them
                self.state = "incomplete"
                continue
            except OSError:
                return
            if not record:
                return
            self.copy.write(record)

    def close(self) -> None:
        self.copy.close()
        if self.descriptor is not None:
            os.close(self.descriptor)

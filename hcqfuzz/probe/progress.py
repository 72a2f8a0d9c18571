"""Reports work that tinygrad finishes. Only this resets a run's hang timer."""

import time

from . import adapter
from .events import emit

QUIET_SECONDS = 0.5


class Progress:
    last = 0.0

    def __call__(self, doing: str) -> None:
        if time.monotonic() - self.last >= QUIET_SECONDS:
            self.last = time.monotonic()
            emit("progress", doing=doing)


def attach() -> None:
    adapter.name_interfaces()
    adapter.on_work_done(Progress())
    adapter.on_kernel_built(lambda name, binary: emit("kernel", name=name, binary=binary))

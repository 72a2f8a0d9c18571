"""Reports work that tinygrad finishes. Only this resets a run's hang timer."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from . import adapter
from .events import PROCESS, emit

QUIET_SECONDS = 0.5
LARGE_SOURCE = 20_000  # characters; clang has needed over a minute for the largest kernels


class Progress:
    last = 0.0

    def __call__(self, doing: str) -> None:
        if time.monotonic() - self.last >= QUIET_SECONDS:
            self.last = time.monotonic()
            emit("progress", doing=doing)


@contextmanager
def compiling(source: str) -> Iterator[None]:
    if is_large := len(source) > LARGE_SOURCE:
        emit("compiling", pid=PROCESS, under_way=True)
    try:
        yield
    finally:
        if is_large:
            emit("compiling", pid=PROCESS, under_way=False)


def attach() -> None:
    adapter.name_interfaces()
    adapter.on_work_done(Progress())
    adapter.around_compiler(compiling)
    adapter.on_kernel_built(lambda name, binary: emit("kernel", name=name, binary=binary))

"""Reports work that tinygrad finishes. Only this resets a run's hang timer."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from . import adapter
from .events import PROCESS, emit

QUIET_SECONDS = 0.5
LARGE_SOURCE = 20_000  # characters; clang has needed over a minute for the largest kernels
LARGE_KERNEL_SECONDS = 2  # in passes that did finish; a usual kernel takes a twentieth of a second
SLOW_COMPILE_SECONDS = 5


@cache
def name_libraries() -> None:
    """Some renderers compile with a library of the system, whose version a bug may depend on."""
    with suppress(OSError):
        mapped = Path("/proc/self/maps").read_text(errors="replace")
        emit("libraries", names=sorted(set(re.findall(r"lib(?:LLVM|nvrtc|nvJitLink|amd_comgr)\S*", mapped))))


def keep_source(source: str) -> None:
    """If the run ends here, this kernel is all that its report needs."""
    if folder := os.environ.get("HCQFUZZ_FOLDER"):
        with suppress(OSError):
            Path(folder, "compile.py").write_text(adapter.compile_script(source, SLOW_COMPILE_SECONDS))


class Progress:
    def __init__(self) -> None:
        self.last = 0.0
        self.last_work = 0.0  # in processor time
        self.build_started: float | None = None
        self.large = False

    def __call__(self, doing: str) -> None:
        if time.monotonic() - self.last >= QUIET_SECONDS:
            self.last, self.last_work = time.monotonic(), time.process_time()
            emit("progress", doing=doing)
            if self.build_started and time.process_time() - self.build_started > LARGE_KERNEL_SECONDS:
                self.set_large(True)

    def set_large(self, large: bool) -> None:
        """A single pass over a large kernel can take minutes, so the supervisor waits longer."""
        if large != self.large:
            self.large = large
            emit("compiling", pid=PROCESS, under_way=large)

    @contextmanager
    def building(self) -> Iterator[None]:
        nested, self.build_started = self.build_started is not None, time.process_time()
        try:
            yield
        finally:  # the kernel whose variant this was has its own passes still to come
            self.build_started = time.process_time() if nested else None
            self.set_large(False)

    @contextmanager
    def compiling(self, source: str) -> Iterator[None]:
        name_libraries()
        self.set_large(self.large or len(source) > LARGE_SOURCE)
        slow = threading.Timer(SLOW_COMPILE_SECONDS, keep_source, [source])
        slow.start()
        try:
            yield
        finally:
            slow.cancel()
        self.set_large(False)


def attach(progress: Progress) -> None:
    adapter.name_interfaces()
    adapter.on_work_done(progress)
    adapter.around_compiler(progress.compiling)
    adapter.around_build(progress.building, lambda name, binary: emit("kernel", name=name, binary=binary))

"""What a cached result depends on besides its input and its settings: tinygrad's source, the tools and the machine."""

import hashlib
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

TOOLS = ("CC", "ZIG", "LLVM_PATH", "CUDA_PATH", "ROCM_PATH", "LD_LIBRARY_PATH")
SYSTEM_LIBRARIES = "/etc/ld.so.cache"  # rewritten whenever one is installed, libLLVM and nvrtc among them


def stamp(path: str | Path) -> tuple[int, int] | None:
    """Unlike the content, this differs after an edit is undone, so a run that met the edit spoils nothing."""
    with suppress(OSError):
        found = os.stat(path)
        return found.st_ino, found.st_ctime_ns
    return None


def identity(package: Path) -> bytes:
    """To be taken before any of the package is imported."""
    sources = [
        os.path.join(folder, name)
        for root in (package, Path(__file__).parent)
        for folder, _, names in os.walk(root)
        for name in names
        if name.endswith(".py")
    ]
    tools = [part for name in TOOLS for part in os.environ.get(name, "clang").split(os.pathsep)]
    files = [*sorted(sources), *(shutil.which(tool) or tool for tool in tools), SYSTEM_LIBRARIES]
    processor = []  # kernels are compiled for the one at hand
    with suppress(OSError), open("/proc/cpuinfo") as cpus:
        processor = re.findall(r"(?m)^(?:model name|flags|Features|CPU part).*", cpus.read(8192))[:2]
    settings = [os.environ.get(name) for name in ("HCQFUZZ_COMPILER", "PYTHONPATH")]
    facts = [[(file, stamp(file)) for file in files], processor, settings, sys.version]
    return hashlib.sha256(ascii(facts).encode()).digest()

"""The built-in kinds of device, and choosing among their cards."""

import os
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import psutil

from ..errors import UserError
from .amd import AM, AMD
from .nvidia import CUDA, NV
from .spec import Card, Device, DeviceSpec
from .sysfs import read_text


class CPU(DeviceSpec):
    renderers: Sequence[str] = ("LLVM", "X86") if platform.machine() == "x86_64" else ("LLVM",)
    scale = "small"
    on_host = True

    def cards(self) -> list[Card]:
        cores = os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1)
        model = re.search(r"model name\s*: (.*)", read_text(Path("/proc/cpuinfo")))
        name, memory = model[1] if model else platform.machine(), psutil.virtual_memory().total
        return [Card(core, name, memory=memory) for core in sorted(cores)]

    def pin(self, target: str, cards: Sequence[Card]) -> dict[str, str]:
        return {}


class MOCKAMD(CPU):
    """The emulated card in a tinygrad checkout's tests, which runs the real AMD queue code."""

    target = "MOCKKFD+AMD:LLVM"
    renderers = ()
    slowdown = 10

    def cards(self) -> list[Card]:
        present = self.checkout is not None and (self.checkout / "test/mockgpu/amd").is_dir()
        return [Card(core.index, "emulated AMD card") for core in super().cards() if present]


class CL(DeviceSpec):
    """Only OpenCL's first device: tinygrad has no setting that hides the others."""

    target = "CL"

    def cards(self) -> list[Card]:
        drivers = sorted(path.stem for path in Path("/etc/OpenCL/vendors").glob("*.icd"))
        return [Card(0, "first OpenCL device", driver=", ".join(drivers))] if drivers else []


class METAL(DeviceSpec):
    target = "METAL"

    def cards(self) -> list[Card]:
        return [Card(0, "Apple GPU")] if sys.platform == "darwin" else []


BUILT_IN: list[type[DeviceSpec]] = [CPU, CUDA, NV, AMD, AM, CL, METAL, MOCKAMD]


def find_kind(kinds: Sequence[DeviceSpec], name: str) -> DeviceSpec:
    for kind in kinds:
        if kind.name().upper() == name.partition(":")[0].upper():
            return kind
    raise UserError(f"no kind of device is called {name!r}; there are {', '.join(kind.name() for kind in kinds)}")


def select_devices(kinds: Sequence[DeviceSpec], ids: Sequence[str]) -> list[Device]:
    """`CUDA` is every card of that kind, `CUDA:1` one of them."""
    chosen: dict[tuple[str, int], Device] = {}
    for wanted in ids:
        kind, index = find_kind(kinds, wanted), wanted.partition(":")[2]
        cards = [card for card in kind.cards() if index in ("", str(card.index))]
        if not cards:
            raise UserError(f"this machine has no device {wanted}; `hcqfuzz devices` lists what it has")
        chosen |= {(kind.name(), card.index): Device(kind, card) for card in cards}
    return list(chosen.values())

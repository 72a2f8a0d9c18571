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
        if kind.name().upper() == name.rpartition("/")[2].partition(":")[0].upper():
            return kind
    raise UserError(f"no kind of device is called {name!r}; there are {', '.join(kind.name() for kind in kinds)}")


def is_named(device: Device, wanted: str) -> bool:
    """`CUDA` is every card of that kind, `CUDA:1` one of them on each host, and `box/CUDA:1` that of one host."""
    host, _, own = wanted.rpartition("/")
    kind, _, index = own.partition(":")
    return (
        kind.upper() == device.kind.name().upper()
        and index in ("", str(device.card.index))
        and host in ("", device.host)
    )


def select_devices(kinds: Sequence[DeviceSpec], ids: Sequence[str]) -> list[Device]:
    """Of this machine."""
    chosen: dict[tuple[str, int], Device] = {}
    for wanted in ids:
        kind = find_kind(kinds, wanted)
        if not (cards := [card for card in kind.cards() if is_named(Device(kind, card), wanted)]):
            advice = "another host's need --ray" if "/" in wanted else "`hcqfuzz devices` lists what it has"
            raise UserError(f"this machine has no device {wanted}; {advice}")
        chosen |= {(kind.name(), card.index): Device(kind, card) for card in cards}
    return list(chosen.values())

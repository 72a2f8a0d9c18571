"""The built-in kinds of device, and choosing among their cards."""

import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError
from .amd import AM, AMD
from .cores import AMDLLVM, CPU, LVP, MOCKAMD, NAK, NVRTC, POCL, PYTHON, WEBGPU
from .nvidia import CUDA, NV
from .spec import Card, Device, DeviceSpec


class CL(DeviceSpec):
    """It has only OpenCL's first device, because tinygrad has no setting that hides the others."""

    target = "CL"

    def __init__(self) -> None:
        self.drivers = sorted(path.stem for path in Path("/etc/OpenCL/vendors").glob("*.icd"))
        if self.drivers == ["pocl"]:
            self.scale, self.slowdown = POCL.scale, POCL.slowdown

    def cards(self) -> list[Card]:
        return [Card(0, "first OpenCL device", driver=", ".join(self.drivers))] if self.drivers else []


class METAL(DeviceSpec):
    target = "METAL"

    def cards(self) -> list[Card]:
        return [Card(0, "Apple GPU")] if sys.platform == "darwin" else []


BUILT_IN: list[type[DeviceSpec]] = [CPU, CUDA, NV, AMD, AM, CL, METAL]
BUILT_IN += [POCL, LVP, WEBGPU, MOCKAMD, PYTHON, NVRTC, NAK, AMDLLVM]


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
    """The devices of this machine that have these ids."""
    chosen: dict[tuple[str, int], Device] = {}
    for wanted in ids:
        kind = find_kind(kinds, wanted)
        if not (cards := [card for card in kind.cards() if is_named(Device(kind, card), wanted)]):
            advice = "another host's need --ray" if "/" in wanted else "`hcqfuzz devices` lists what it has"
            if kind.needs and "/" not in wanted and not kind.cards():
                advice = f"it needs {kind.needs}"
            raise UserError(f"this machine has no device {wanted}; {advice}")
        chosen |= {(kind.name(), card.index): Device(kind, card) for card in cards}
    return list(chosen.values())

"""Faults in the kernel's log, each with the card that it names."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# From NVIDIA's Xid catalog.
XIDS = {
    11: "invalid push buffer stream",
    13: "graphics engine exception",
    25: "invalid push buffer stream",
    31: "memory page fault",
    32: "invalid push buffer stream",
    43: "GPU stopped processing",
    48: "double-bit ECC error",
    62: "internal micro-controller halt",
    64: "memory remapping failure",
    69: "graphics engine class error",
    74: "NVLink error",
    79: "GPU has fallen off the bus",
    94: "contained memory error",
    95: "uncontained memory error",
    119: "GSP RPC timeout",
    120: "GSP error",
    140: "unrecovered ECC error",
}
HARDWARE_XIDS = {48, 64, 74, 79, 94, 95, 140}
FOLLOWING_XIDS = {45, 154}  # cleaning up after another one, or after a killed process
NOTICE_XIDS = {63, 92}  # memory errors that were corrected
ADDRESS = re.compile(r"\b(?:0000)?([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2})(\.[0-7])?\b", re.IGNORECASE)
XID = re.compile(r"NVRM: Xid \([^)]*\): (\d{1,4}),")
AMDGPU_FAULTS = [
    (re.compile(r"\[(gfxhub|mmhub)\d*\] (?:no-retry |retry )?page fault"), "amdgpu {} page fault"),
    (re.compile(r"ring ([a-z]+)\S* timeout(?!, but soft recovered)"), "amdgpu {} ring timeout"),
    (
        re.compile(r"MES(?:\(\d\))? (?:failed to respond|might be in unrecoverable state)"),
        "amdgpu MES failed to respond",
    ),
    (re.compile(r"GPU reset begin"), "amdgpu GPU reset"),
]
OOM_KILL = re.compile(r"Killed process (\d{1,9}) \(([^)]*)\)")


class Fault(NamedTuple):
    title: str
    address: str | None
    hardware: bool
    line: str


def address_in(line: str) -> str | None:
    match = ADDRESS.search(line)
    return match and (match[1] + (match[2] or ".0")).lower()


def find_faults(lines: Sequence[str]) -> Iterator[Fault]:
    for number, line in enumerate(lines):
        address = address_in(line)
        if match := XID.search(line):
            if (xid := int(match[1])) not in FOLLOWING_XIDS | NOTICE_XIDS:
                yield Fault(xid_title(xid), address, xid in HARDWARE_XIDS, line)
        elif "fallen off the bus" in line:
            yield Fault(xid_title(79), address or address_near(lines[max(0, number - 2) : number], "NVRM"), True, line)
        elif re.search(r"PCIe Bus Error: severity=Uncorrect|AER: (Multiple )?Uncorrect", line):
            fatal = "fatal" if "(Fatal)" in line else "uncorrected"
            source = address_in(line.rpartition("received")[2]) or address
            yield Fault(f"{fatal} PCIe bus error", source, True, line)
        elif "amdgpu" in line:
            nearby = lines[number : number + 6]
            for pattern, title in AMDGPU_FAULTS:
                if (match := pattern.search(line)) and not ("page fault" in title and is_after_effect(nearby)):
                    # Some kernels print no address on this line, but do on the reset that follows.
                    yield Fault(
                        title.format(*match.groups()), address or address_near(nearby, "GPU reset"), False, line
                    )


def xid_title(xid: int) -> str:
    return f"Xid {xid}" + (f": {XIDS[xid]}" if xid in XIDS else "")


def address_near(lines: Sequence[str], word: str) -> str | None:
    return next((address for line in lines if word in line and (address := address_in(line))), None)


def is_after_effect(block: Sequence[str]) -> bool:
    """A page fault of process 0 is left over from a reset. Other cards' lines may come in between."""
    own = [line for line in block if address_in(line) == address_in(block[0])][:2]
    return any(re.search(r"process +pid 0\b", line, re.IGNORECASE) for line in own)


def oom_victims(lines: Sequence[str]) -> list[tuple[int, str]]:
    return [(int(match[1]), match[2]) for line in lines if (match := OOM_KILL.search(line))]

"""Whether this machine is ready to fuzz its devices."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from ..devices.leases import Unavailable, is_locked
from ..devices.spec import Check, Device, only_compiles
from ..execution.kernel_log import KernelLog
from ..hosts.fleet import Need
from ..planning.knobs import Request
from ..planning.plan import make_plan
from ..runner import Runner, safely_triaged
from .canary import try_canary
from .health import KnownAnswer

# The first pattern that fits the title of a failed test gives the remedy.
REMEDIES = {
    r"P2P|peer|error 217": "turn peer access on, or fuzz with --set GPUS=1",
    r"BAR": "turn Resizable BAR on in the firmware's settings",
    r"\.h\b": "install the compiler's headers, or name their folder in CUDA_PATH or ROCM_PATH",
    r"load library|comgr|requires LLVM": "install that library, or name it in the setting that ends in _PATH",
    r"CUDA error (35|222|80[34])|gpu-architecture": "use a driver and a toolkit that fit each other and the card",
    r"[Pp]ermission|Cannot access": "give this user the right to open the device",
    r"": "run the same test on another tinygrad or card, to tell which is at fault",
}


def quick_checks(devices: Sequence[Device], kernel_log: Path) -> Iterator[tuple[str, Check]]:
    """Gives each check with the name of what it is about. They take no time and open no card."""
    for kind in dict.fromkeys(device.kind for device in devices):
        yield from ((kind.name(), check) for check in kind.checks())
    if not all(device.kind.on_host for device in devices):
        remedy = "without it a card's faults have no cause; set kernel.dmesg_restrict=0, or name a copy in --kernel-log"
        with closing(KernelLog(kernel_log, Path(os.devnull))) as log:
            yield "this machine", Check("the kernel log", log.state == "read", remedy, is_needed=False)


def lock_check(device: Device) -> Check:
    try:
        is_locked(device)
    except OSError as error:
        return Check("a lock", False, f"make {error.filename} readable, or set HCQFUZZ_LOCK_DIR for all users")
    return Check("a lock", True, "")


def known_answer(runner: Runner, what: str, devices: Sequence[Device]) -> Check:
    kind = devices[0].kind
    pins = {"HALF": "1", "GPUS": str(len(devices))} | ({"SIZE": "16"} if kind.on_host else {})
    plan = make_plan(KnownAnswer, kind, 0, Request(cards=len(devices), pins=pins))
    found = safely_triaged(runner.unrecorded(plan, devices))
    remedy = next(remedy for pattern, remedy in REMEDIES.items() if re.search(pattern, found.title))
    return Check(what, found.verdict == "pass", f"{found.title}; {remedy}")


def trials(runner: Runner, candidates: Sequence[Device]) -> Iterator[Check]:
    """Tries one of the cores, one card, or the copies between several cards."""
    need = Need(lambda: candidates, 1 if candidates[0].kind.on_host else len(candidates))
    try:
        with runner.fleet.lease(need, runner.stop) as devices:
            if devices[1:]:
                yield known_answer(runner, "peer access", devices)
            elif only_compiles(devices[0].kind.target):
                yield known_answer(runner, "a compiler", devices)
            else:
                yield (answer := known_answer(runner, "a known answer", devices))
                if answer.is_met:
                    found, why = try_canary(runner, "variants", devices[0])
                    remedy = f"{why}; kernels cannot be checked, so try the installed tinygrad"
                    yield Check("a caught canary", found.verdict == "wrong-result", remedy)
    except Unavailable:
        yield Check("a free card", False, "end the process that `hcqfuzz devices` names as its holder")

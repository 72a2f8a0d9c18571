"""A plan is all there is to know about a run before it has cards and a tinygrad."""

import copy
import math
import os
import random
import re
import shlex
import sys
import threading
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from typing import Any

from ..devices.spec import DeviceSpec
from ..errors import UserError
from .knobs import Request
from .spec import KnobSpec, TestSpec

MEMORY_LIMITS = {"small": 4 << 30, "gpu": 32 << 30, "lab": 192 << 30}
SECRET_NAME = re.compile(r"SECRET|PASSW|CREDENTIAL|(TOKEN|(^|_|API)KEY|(^|_)AUTH)(_|$)", re.IGNORECASE)
HOST_TARGETS = re.compile(r"(CPU|PYTHON|NULL|MOCK\w*\+\w+)(:.*)?")
SPEC_CODE = threading.Lock()  # specs share the global random generator


@dataclass(frozen=True)
class Plan:
    spec: str
    seed: int
    env: dict[str, str]
    cmd: list[str]
    timeout: float
    stall_seconds: float | None = None
    memory_limit: int = MEMORY_LIMITS["small"]
    scale: str = "small"
    backend: str = "CPU"
    cards: int = 1
    cards_offered: int = 1  # which plain values may depend on
    spec_file: str | None = None  # for a spec that does not ship with hcqfuzz
    changed: dict[str, str] = field(default_factory=dict)  # the part of `env` that is not plain
    experimental: list[str] = field(default_factory=list)  # names among those
    secrets: list[str] = field(default_factory=list)  # names whose values come from the shell and are never stored
    in_checkout: bool = False
    cached: bool = False
    stripped: bool = False  # of settings that its spec always has, so a new failure may be our doing
    replay: dict[str, Any] | None = None  # what an earlier run's kernel search did
    timed: bool = False  # it must have its device to itself, and no help from the cache
    time_limit: dict[str, float] | None = None  # the most seconds that a metric may take before the run is `slow`
    expected_digest: str | None = None  # of the weights, when this run repeats another

    @property
    def pass_seconds(self) -> float | None:
        """The longest that one of the scheduler's passes may take."""
        return (self.time_limit or {}).get("pass_seconds", self.stall_seconds)

    def with_settings(self, device: DeviceSpec, pins: Mapping[str, str]) -> "Plan":
        return on_device(replace(self, env={**self.env, **pins}, changed={**self.changed, **pins}), device)


def make_plan(spec_type: type[TestSpec], device: DeviceSpec, seed: int, request: Request) -> Plan:
    with SPEC_CODE, redirect_stdout(sys.stderr):
        try:
            plan = ask_spec(spec_type, copy.copy(device), seed, request)
        except UserError:
            raise
        except (Exception, SystemExit) as error:
            raise UserError(f"spec {spec_type.__name__}, seed {seed}: {type(error).__name__}: {error}") from error
    plan = on_device(plan, device)
    if plan.cards > request.cards:
        raise UserError(f"spec {plan.spec} wants GPUS={plan.cards}, but has {request.cards} {plan.backend} card(s)")
    return plan


def ask_spec(spec_type: type[TestSpec], device: DeviceSpec, seed: int, request: Request) -> Plan:
    random.seed(seed)  # so that a spec that forgets to is a function of its seed too
    device.prepare(seed)
    spec = spec_type()
    spec.request = request
    spec.prepare(device, seed)
    own_env, cmd, timeout = spec.get_exec_state()
    merged = {"DEV": device.target, **device.get_exec_state(), **(own_env or {}), **request.pins}
    env = {name: str(int(value) if isinstance(value, bool) else value) for name, value in sorted(merged.items())}
    secrets = [name for name in env if SECRET_NAME.search(name) and env[name] == os.environ.get(name)]
    words = shlex.split(cmd) if isinstance(cmd, str) else [str(word) for word in cmd]
    for name, value in os.environ.items():
        if SECRET_NAME.search(name) and len(value) >= 8 and any(value in word for word in words):
            raise ValueError(f"its command, which is stored, holds the value of ${name}; pass that as a setting")
    if not words:
        raise ValueError("its command is empty")
    if any("\0" in text for text in (*words, *env, *env.values())) or any("=" in name or not name for name in env):
        raise ValueError("its command or settings hold a NUL, or a setting's name holds '='")
    for what, seconds in (("timeout", timeout), ("stall_seconds", spec.stall_seconds or 1)):
        if not isinstance(seconds, int | float) or not 0 < seconds < math.inf:
            raise ValueError(f"its {what} must be a number of seconds above 0, not {seconds!r}")
    changed = spec.changed if isinstance(spec, KnobSpec) else {**(own_env or {}), **request.pins}
    return Plan(
        spec=spec_type.__name__,
        seed=seed,
        env={name: value for name, value in env.items() if name not in secrets},
        cmd=words,
        timeout=timeout * device.slowdown,
        stall_seconds=spec.stall_seconds and spec.stall_seconds * device.slowdown,
        memory_limit=request.memory_limit or spec.memory_limit or MEMORY_LIMITS[request.scale],
        scale=request.scale,
        cards_offered=request.cards,
        spec_file=spec_type.file,
        changed={name: value for name, value in env.items() if name in changed and name not in secrets},
        experimental=[name for name in env if name in changed and {name, f"{name}={env[name]}"} & {*spec.experimental}],
        secrets=secrets,
        in_checkout=spec.in_checkout,
        cached=spec.cached,
    )


def on_device(plan: Plan, device: DeviceSpec) -> Plan:
    """Sees that DEV reaches only the cards that the run will hold, through a named interface."""
    target = plan.env["DEV"]
    interface, plus, own = device.target.rpartition("+")
    if re.fullmatch(rf"({re.escape(interface)}\+)?{re.escape(own.partition(':')[0])}(:[^;+]*)?", target, re.I):
        target = interface + plus + target.rpartition("+")[2]
    elif not (device.on_host and HOST_TARGETS.fullmatch(target.upper()) and ";" not in target):
        raise UserError(f"DEV={target} is not the {device.name()} device that the run holds; choose it with --device")
    if target.upper().startswith("PYTHON::") and any(plan.env.get(name, "0") != "0" for name in ("BEAM", "JITBEAM")):
        raise UserError(f"with DEV={target}, tinygrad's BEAM would open a real card")
    gpus = plan.env.get("GPUS", "")
    cards = max(1, int(gpus)) if gpus.isdecimal() and not device.on_host else 1
    return replace(plan, env=plan.env | {"DEV": target}, backend=device.name(), cards=cards)

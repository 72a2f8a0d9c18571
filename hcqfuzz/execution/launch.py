"""Binds a plan to cards and a toolchain: the exact command, environment and folder."""

import json
import math
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ..devices.spec import Device, only_compiles
from ..paths import PROBE_SITE, expand
from ..planning.case import Case
from ..planning.plan import Plan
from .toolchain import Toolchain, compiler_settings

# All else in the shell is kept from the run: it could be a secret, or change the result unrecorded.
SHELL_SETTINGS = ("PATH", "HOME", "USER", "LOGNAME", "TMPDIR")
# These reach only a run that may name a model on Hugging Face.
HUB_SETTINGS = re.compile(r"HF_\w+|XDG_CACHE_HOME|(HTTPS?|ALL|NO)_PROXY|SSL_CERT_\w+|REQUESTS_CA_BUNDLE", re.IGNORECASE)
FIXED_SETTINGS = {
    "LANG": "C.UTF-8",
    "PYTHONFAULTHANDLER": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
REPLAY_FILE, PROGRAMS_FILE, KNOWN_FILE, SCRATCH = "replay.json", "programs.json", "known.json", "scratch"
CHANGE_FILE = "change.json"
CACHE_FILE = "cache/kernels.db"


@dataclass(frozen=True)
class Launch:
    command: list[str]
    env: dict[str, str]  # safe to store
    inherited: list[str]  # names whose values come from the shell
    workdir: str
    cache: dict[str, str]  # the settings that give the probe a cache, if it is to have one

    def environment(self) -> dict[str, str]:
        env = {name: os.environ[name] for name in self.inherited if name in os.environ} | self.env | self.cache
        # First on the path, so that `python3` is our interpreter in a shell command too.
        return env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env.get('PATH', os.defpath)}"}


def case_files(case: Case) -> dict[str, tuple[str, object]]:
    """The parts of a case that reach its command as JSON files: for each setting, a file's name and content."""
    programs = list(map(json.loads, case.programs))
    files: dict[str, tuple[str, object]] = {"HCQFUZZ_PROGRAMS": (PROGRAMS_FILE, programs)} if programs else {}
    return files | ({"HCQFUZZ_REPLAY": (REPLAY_FILE, asdict(case.replay))} if case.replay else {})


def workdir_of(plan: Plan, toolchain: Toolchain) -> str:
    return toolchain.tinygrad if plan.process.in_checkout and not toolchain.own_tinygrad else toolchain.workdir


def bind(plan: Plan, devices: Sequence[Device], toolchain: Toolchain, state: Path, cached: bool) -> Launch:
    env = FIXED_SETTINGS | toolchain.tool_settings | compiler_settings(toolchain.tool_settings) | plan.case.env
    env |= devices[0].kind.pin(env["DEV"], [device.card for device in devices])
    if only_compiles(env["DEV"]):
        env |= {"NULL_ALLOW_COPYOUT": "1", "HCQFUZZ_ONLY_COMPILES": "1"}
    if not devices[0].kind.on_host:
        env["HCQFUZZ_ON_CARD"] = "1"
    search_path = [str(PROBE_SITE), "" if toolchain.own_tinygrad else toolchain.tinygrad, env.get("PYTHONPATH", "")]
    env["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    if not toolchain.own_tinygrad:
        env["HCQFUZZ_BYTECODE"] = str(state / "bytecode" / toolchain.source_hash)
    if plan.pass_seconds:
        env.setdefault("HCQFUZZ_PASS_SECONDS", f"{plan.pass_seconds:g}")
    if plan.case.skip:
        env["HCQFUZZ_SKIP"] = str(plan.case.skip)
    downloads = plan.case.env.keys() & {"INIT_CKPT_DIR", "PAIRS"}
    program, *arguments = map(expand, plan.case.cmd)
    return Launch(
        command=[sys.executable if program in ("python", "python3") else program, *arguments],
        env=env,
        inherited=[
            *SHELL_SETTINGS,
            *plan.case.secrets,
            *(filter(HUB_SETTINGS.fullmatch, os.environ) if downloads else ()),
        ],
        workdir=workdir_of(plan, toolchain),
        cache={"HCQFUZZ_CACHE": str(state / CACHE_FILE), "HCQFUZZ_COMPILER": toolchain.compiler} if cached else {},
    )


def shell_script(plan: Plan, launch: Launch, on_host: bool) -> str:
    """Repeats the run from its folder, with its limits but no daemon."""
    words = [f'${{{name}+"{name}=${name}"}}' for name in launch.inherited if name.isidentifier()]
    words += ['CACHEDB="$cache/cache.db"', f'HCQFUZZ_REPLAY="$here/{REPLAY_FILE}"']
    words += [f'HCQFUZZ_PROGRAMS="$here/{PROGRAMS_FILE}"'] * bool(plan.case.programs)
    words += [shlex.quote(f"{name}={value}") for name, value in launch.env.items()]
    return (
        "#!/bin/sh\n"
        'here=$(cd "$(dirname "$0")" && pwd) cache=$(mktemp -d)\n'
        "trap 'rm -rf \"$cache\"' EXIT\n"
        f'PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"\n'
        # GPU drivers map far more than they use, so this limit would stop them.
        + (f"ulimit -d {plan.process.memory_limit >> 10}\n" if on_host else "")
        + f"cd {shlex.quote(launch.workdir)} && timeout --foreground -k 5 {math.ceil(plan.process.timeout)} "
        + f"env -i {' '.join(words)} {shlex.join(launch.command)}\n"
    )

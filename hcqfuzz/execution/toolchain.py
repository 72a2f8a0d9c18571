"""The tinygrad, compiler and machine that a plan is bound to at launch."""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..paths import SHIPPED

# The only settings of the shell that can change what a run computes. They are stored with the run.
TOOL_SETTINGS: tuple[str, ...] = ("CC", "LD_LIBRARY_PATH", "CUDA_PATH", "ROCM_PATH", "LLVM_PATH", "OPENBLAS_CORETYPE")
TOOL_SETTINGS += ("NVRTC_PATH", "NVJITLINK_PATH", "MESA_PATH", "WEBGPU_PATH", "OCL_ICD_VENDORS", "VK_ICD_FILENAMES")


@dataclass(frozen=True)
class Toolchain:
    tinygrad: str  # the folder that holds the package
    own_tinygrad: bool  # the one installed with hcqfuzz
    version: str
    commit: str | None
    source_hash: str
    compiler: str
    tool_settings: dict[str, str]
    workdir: str
    repository: str | None = None  # that the folder was exported from, and can be again
    ref: str | None = None  # the branch that the commit was taken from
    modified: bool = False  # the source is not the commit's
    pinned: bool = False  # a copy of one revision, which does not follow its folder or branch
    host: str = platform.node()
    kernel: str = f"{platform.system()} {platform.release()} {platform.machine()}"
    python: str = platform.python_version()

    @property
    def revision(self) -> str:
        """Enough to tell it from any other tinygrad, since every commit between two releases has one version."""
        if not self.commit:
            return f"{self.version}, {'installed' if self.own_tinygrad else self.tinygrad}, source {self.source_hash}"
        modified = f", modified (source {self.source_hash})" if self.modified else ""
        return f"{self.version}, {self.ref or 'commit'}{' at' * bool(self.ref)} {self.commit[:12]}{modified}"

    def is_tree_of(self, other: Toolchain) -> bool:
        """Whether this is the present state of the installation, folder or followed branch that `other` came from."""
        if self.pinned or self.own_tinygrad or other.own_tinygrad:
            return self.own_tinygrad and other.own_tinygrad
        if other.repository and not other.ref:  # format 2 did not keep the branch
            return other.repository in (self.repository, self.tinygrad)
        if other.repository:
            return (self.repository, self.ref) == (other.repository, other.ref)
        return self.tinygrad == other.tinygrad


def package_folder(name: str) -> Path:
    spec = find_spec(name)  # finds it without importing it
    if spec is None or spec.origin is None:
        raise UserError(f"{name} is not installed for {sys.executable}")
    return Path(spec.origin).parent


def compiler_settings(tool_settings: Mapping[str, str]) -> dict[str, str]:
    if "CC" in tool_settings:
        return {}
    return {"CC": str(SHIPPED / "examples/mlperf/zig-cc"), "ZIG": str(package_folder("ziglang") / "zig")}


def first_line(command: list[str], env: Mapping[str, str] | None = None) -> str | None:
    if not shutil.which(command[0]):
        return None
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    return done.stdout.partition("\n")[0] if done.returncode == 0 else None


def refuses_targets(compiler: str) -> bool:
    """GCC does, so tinygrad cannot use it, but CUDA's images and conda name it in CC for other builds."""
    command = [compiler, f"--target={platform.machine()}-none-unknown-elf", "--version"]
    return b"--target" in subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL).stderr


def source_hash(root: Path) -> str:
    return hash_at(root, source_stamp(root))


@lru_cache(maxsize=8)
def hash_at(root: Path, stamp: int) -> str:
    digest = hashlib.sha256()
    for path in sorted((root / "tinygrad").rglob("*.py")):
        if not path.name.startswith("."):  # an editor's lock
            name = "/".join(path.parts[len(root.parts) :])
            with suppress(FileNotFoundError):  # a checkout is under way; the stamp will show it
                digest.update(os.fsencode(name) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:16]


def tinygrad_version(root: Path) -> str:
    if (project := root / "pyproject.toml").is_file():
        match = re.search(r'^version\s*=\s*"(.+)"', project.read_text(errors="replace"), re.MULTILINE)
    else:
        match = re.search(r"tinygrad-([^-]+)\.dist-info", " ".join(p.name for p in root.glob("tinygrad-*.dist-info")))
    return match[1] if match else "unknown"


def git_state(root: Path) -> dict[str, Any]:
    git = ["git", "--no-optional-locks", "-C", str(root)]
    if not (root / ".git").exists() or not (commit := first_line([*git, "rev-parse", "HEAD"])):
        return {"commit": None, "ref": None, "modified": False}
    modified = bool(first_line([*git, "status", "--porcelain", "--", "tinygrad"]))
    return {"commit": commit, "ref": first_line([*git, "branch", "--show-current"]) or None, "modified": modified}


def source_stamp(root: Path | str) -> int:
    """Changes whenever tinygrad's source does, and is quick enough to take around every run."""
    stamps, folders = [], [os.path.join(root, "tinygrad")]
    for folder in folders:
        with suppress(FileNotFoundError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.endswith(".py") and not entry.name.startswith("."):
                    with suppress(FileNotFoundError):
                        stamps.append((entry.name, entry.stat().st_ctime_ns))
                elif entry.name != "__pycache__" and entry.is_dir():
                    folders.append(entry.path)
    return hash(frozenset(stamps))


def refreshed(old: Toolchain) -> Toolchain:
    """The same toolchain after its source has changed."""
    root = Path(old.tinygrad)
    in_git = {} if old.repository or old.pinned else git_state(root)
    version = old.version if old.pinned and not old.repository else tinygrad_version(root)
    return replace(old, version=version, source_hash=source_hash(root), **in_git)


def find_toolchain(
    tinygrad: Path | None, tool_settings: Mapping[str, str] | None = None, workdir: Path | None = None
) -> Toolchain:
    root = tinygrad.resolve() if tinygrad else package_folder("tinygrad").parent
    if not (root / "tinygrad" / "__init__.py").is_file():
        raise UserError(f"{tinygrad} does not hold a tinygrad package")
    if tool_settings is None:
        tool_settings = {name: os.environ[name] for name in TOOL_SETTINGS if os.environ.get(name)}
        if shutil.which(tool_settings.get("CC", "")) and refuses_targets(tool_settings["CC"]):
            del tool_settings["CC"]
    env = {**os.environ, **tool_settings, **compiler_settings(tool_settings)}
    if not shutil.which(env["CC"]):
        raise UserError(f"CC={env['CC']} is not a program; unset CC to use the bundled clang")
    return Toolchain(
        tinygrad=str(root),
        own_tinygrad=tinygrad is None,
        version=tinygrad_version(root),
        **git_state(root),
        source_hash=source_hash(root),
        compiler=first_line([env["CC"], "--version"], env) or env["CC"],
        tool_settings=dict(tool_settings),
        workdir=str(workdir or Path.cwd()),
    )

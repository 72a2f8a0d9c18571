"""What happened to one run's process tree."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from .logs import read_log

Ending = Literal["exit", "timeout", "stall", "memory", "stopped", "set-up", "host-lost"]
LOG_FILES = {"stdout": "stdout.log", "stderr": "stderr.log", "stacks": "stacks.txt", "kernel_log": "kernel.log"}


@dataclass
class Reported:
    """What the probe and the trainer said."""

    failure: dict[str, Any] | None = None
    checks: dict[str, int] = field(default_factory=dict)  # how often each kind of check held
    closest: dict[str, Any] = field(default_factory=dict)  # the comparisons nearest to their tolerance
    digest: str | None = None  # of the final weights
    repeatable: bool = False
    steps: list[list[float | None]] = field(default_factory=list)  # step, loss, seconds
    reference: list[list[float | None]] = field(default_factory=list)  # step, and the loss that it should have had
    metrics: dict[str, float] = field(default_factory=dict)  # times, rates and sizes, by name
    kernels: int = 0
    kernels_digest: str = ""
    choices: dict[str, list[Any]] = field(default_factory=dict)  # BEAM's optimisations, by kernel
    replayed: int = 0  # kernels built from recorded choices
    suspects: list[dict[str, Any]] = field(default_factory=list)  # the variants under way at the end
    cache: dict[str, int] = field(default_factory=dict)  # hits, misses, and audited hits that held or were stale
    libraries: list[str] = field(default_factory=list)  # that compiled its kernels
    notices: list[str] = field(default_factory=list)


@dataclass
class Outcome:
    ending: Ending = "exit"
    status: int | None = None  # the exit code, or minus the signal; None if unknown
    problem: str = ""  # why it could not be run or watched
    survivors: bool = False  # some process outlived SIGKILL
    seconds: float = 0.0
    peak_memory: int = 0
    memory_limit: int = 0
    spec: str = ""
    target: str = ""  # its DEV
    # Id and PCI addresses (its own, then its bridges') of each card, in the child's order. None if unknown.
    cards: dict[str, list[str]] | None = None
    pids: list[int] | None = None
    readings: dict[str, dict[str, float]] = field(default_factory=dict)  # the highest of each sensor, by card
    kernel_log_state: str = "unreadable"  # or "read", or "incomplete"
    expected_digest: str | None = None
    time_limit: dict[str, float] | None = None
    reported: Reported = field(default_factory=Reported)
    # Hashes of the run's own kernels, and of the variants that were checked one by one. They are counted, not saved.
    built: set[str] = field(default_factory=set)
    variants: set[str] = field(default_factory=set)
    stdout: str = ""
    stderr: str = ""
    stacks: str = ""
    kernel_log: str = ""

    def save(self, folder: Path) -> None:
        """The logs are in the folder already."""
        facts = {name: value for name, value in asdict(self).items() if name not in (*LOG_FILES, "built", "variants")}
        (folder / "outcome.json").write_text(json.dumps(facts, indent=1))

    def read_logs(self, folder: Path) -> "Outcome":
        for name, file in LOG_FILES.items():
            setattr(self, name, read_log(folder / file))
        return self

    @staticmethod
    def load(folder: Path) -> "Outcome":
        facts = json.loads((folder / "outcome.json").read_text())
        return Outcome(**facts | {"reported": Reported(**facts["reported"])}).read_logs(folder)

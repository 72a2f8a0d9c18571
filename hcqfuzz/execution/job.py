"""The one function from a plan to an outcome. It runs on the host that has the cards."""

import json
import threading
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..devices.spec import Device
from ..planning.plan import Plan
from .events import EventReader
from .launch import REPLAY_FILE, Launch, bind, shell_script
from .outcome import Outcome
from .supervisor import Supervisor
from .toolchain import Toolchain, source_stamp


@dataclass(frozen=True)
class Job:
    plan: Plan
    devices: Sequence[Device]
    toolchain: Toolchain
    stamp: int  # of its source
    cached: bool
    folder: Path
    kernel_log: Path
    events: EventReader = field(default_factory=EventReader)  # for other threads to watch


def execute(job: Job, state: Path, stop: threading.Event) -> Outcome:
    """`state` is the folder for what runs share."""
    launch = bind(job.plan, job.devices, job.toolchain, state, job.cached)
    try:
        write_folder(job, launch)
    except OSError as error:
        return Outcome("set-up", problem=f"{error.strerror}: {job.folder}", spec=job.plan.spec)
    outcome = Supervisor(job.plan, launch, job.devices, job.folder, job.events).execute(stop, job.kernel_log)
    if source_stamp(job.toolchain) != job.stamp:  # it may have run a mix of two versions
        outcome.ending, outcome.problem = "stopped", "tinygrad's source changed during the run"
    return outcome


def write_plan(folder: Path, plan: Plan) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plan.json").write_text(json.dumps(asdict(plan), indent=1))


def write_folder(job: Job, launch: Launch) -> None:
    write_plan(job.folder, job.plan)
    script = job.folder / "repro.sh"
    script.write_text(shell_script(job.plan, launch, job.devices[0].kind.on_host), errors="surrogateescape")
    script.chmod(0o755)
    if job.plan.replay is not None:
        (job.folder / REPLAY_FILE).write_text(json.dumps(job.plan.replay))

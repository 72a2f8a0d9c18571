"""The one function from a plan to an outcome. It runs on the host that has the cards."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..devices.spec import Device, only_compiles
from ..paths import PACKAGE, SHIPPED
from ..planning.case import Case
from ..planning.plan import Plan
from .events import EventReader
from .launch import CHANGE_FILE, KNOWN_FILE, SCRATCH, Launch, bind, case_files, shell_script
from .outcome import LOG_FILES, Outcome
from .reported import Cases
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
    known: Sequence[object] = ()  # the failing cases that its command need not shrink again
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # those that are not the shell's
    change: str = field(default="{}", repr=False)  # likewise
    events: EventReader = field(default_factory=EventReader)  # for other threads to watch


def execute(job: Job, state: Path, stop: threading.Event) -> Outcome:
    """`state` is the folder for what runs share."""
    plan = job.plan
    if missing := [name for name in plan.case.secrets if name not in job.secrets and not os.environ.get(name)]:
        problem = f"it needs ${missing[0]}, a secret that is not stored; export it in the shell"
        return Outcome("set-up", problem=problem, spec=plan.spec)
    launch = bind(plan, job.devices, job.toolchain, state, job.cached)
    try:
        write_folder(job, launch)
    except OSError as error:
        return Outcome("set-up", problem=f"{error.strerror}: {job.folder}", spec=plan.spec)
    supervisor = Supervisor(plan, launch, job.devices, job.folder, job.events, job.secrets)
    outcome = supervisor.execute(stop, job.kernel_log)
    outcome.under_test = f"{job.toolchain.tinygrad}/tinygrad/"
    outcome.ours = [f"{PACKAGE}/", f"{SHIPPED}/examples/mlperf/"]
    if (
        outcome.cases.failed
        and not outcome.cases.under_way
        and outcome.status == 1
        and "Traceback" not in outcome.stderr
    ):
        outcome.status = 0  # that only sums its cases up
    if plan.case.programs and (subject := outcome.cases.last) and subject.index + 1 == len(plan.case.programs):
        reported = outcome.reported
        reported.failure, reported.program, reported.script = subject.claim, subject.program, subject.script
        reported.culprit = subject.culprit
        outcome.stderr += subject.log
        add_to_log(job.folder / LOG_FILES["stderr"], subject.log)
    outcome.unchecked = missing_check(plan, outcome)
    if only_compiles(launch.env["DEV"]):  # whatever it has compared was zeros
        outcome.reported.checks, outcome.reported.digest = {}, None
    if source_stamp(job.toolchain.tinygrad) != job.stamp:  # it may have run a mix of two versions
        outcome.ending, outcome.problem, outcome.cases = "stopped", "tinygrad's source changed during the run", Cases()
    return outcome


def missing_check(plan: Plan, outcome: Outcome) -> str:
    case, reported = plan.case, outcome.reported
    if outcome.cases.under_way or outcome.cases.verdicts.total() < len(case.programs):
        return "it ended with no result for its case"
    if case.programs and len(outcome.cases.programs) != len(case.programs):
        return "it does not heed HCQFUZZ_PROGRAMS"
    if lost := [name for name in plan.needed_checks if name not in reported.checks]:
        return "; ".join([f"its check '{lost[0]}' did not run", *reported.notices[:1]])
    if plan.rerun.expected_digest and not reported.digest:
        return "it gave no digest of its weights to compare"
    if lost := [name for name in plan.rerun.time_limit or {} if name not in (*reported.metrics, "pass_seconds")]:
        return f"it did not report its {lost[0]}"
    if case.replay and not plan.rerun.altered:  # with other settings, other kernels are to be expected
        if case.suspects and not reported.examined:
            return "; ".join(["the kernel variant that failed was not tried", *reported.notices[:1]])
        recorded = {shape for shape, each in case.replay.by_shape.items() if any(each)}
        if absent := recorded - reported.by_shape.keys():
            return f"{len(absent)} of the {len(recorded)} kernels with recorded optimisations did not come up"
    return ""


def add_to_log(file: Path, text: str) -> None:
    if text:
        with suppress(OSError), file.open("a", errors="replace") as log:
            log.write(text)


def write_plan(folder: Path, plan: Plan) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plan.json").write_text(json.dumps(plan.to_json(), indent=1))


def write_folder(job: Job, launch: Launch) -> None:
    write_plan(job.folder, job.plan)
    script = job.folder / "repro.sh"
    script.write_text(shell_script(job.plan, launch, job.devices[0].kind.on_host), errors="surrogateescape")
    script.chmod(0o755)
    write_inputs(job.folder, job.plan.case)
    (job.folder / SCRATCH).mkdir()
    (job.folder / SCRATCH / KNOWN_FILE).write_text(json.dumps(job.known))
    (job.folder / SCRATCH / CHANGE_FILE).write_text(job.change)


def write_inputs(folder: Path, case: Case) -> None:
    for name, content in case_files(case).values():
        (folder / name).write_text(json.dumps(content))

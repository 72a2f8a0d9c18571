"""Turns a bug into a short script, or into the reason why it has none."""

import json
from collections.abc import Collection
from dataclasses import replace

from ..devices.leases import Unavailable
from ..devices.spec import DeviceSpec
from ..execution.logs import read_log
from ..execution.outcome import LOG_FILES, Outcome
from ..planning.plan import Plan, Rerun
from ..store.bugs import Bug, example_run
from ..store.runs import Run, get_run, keep_script
from ..triage.verdict import Kind
from .trials import Trials

COMMAND = ["python3", "-P", "{package}/programs/main.py"]
SCRIPTABLE = ("wrong-result", "non-finite", "crash", "compile-error", "hang", "out-of-memory")
LONGEST_RUN, LARGEST_RUN = 300, 8 << 30  # seconds and bytes
# The command keeps to limits of processor time. These are for a host that is very busy, and for a fault of its own.
TIMEOUT, STALL_SECONDS = 1800, 300


def refusal(run: Run) -> str:
    """Why it is no use to record this run, if it is not."""
    case = run.plan_to_repeat.case
    logs = "".join(read_log(run.folder / LOG_FILES[name]) for name in ("stderr", "stacks")) if run.folder else None
    if (
        case.choices
        or case.suspects
        or case.is_on("RANDOM_OPTS")
        or run.kind in (Kind.OPTIMISATION, Kind.STUCK_COMPILER)
    ):
        return "The failure lies in one way of building a kernel, which tinygrad's public API cannot ask for."
    if run.plan.rerun.expected_digest:
        return "The failure is that two whole runs differ."
    if run.verdict not in SCRIPTABLE:
        return f"It takes the whole run to give the verdict {run.verdict}."
    if run.seconds > LONGEST_RUN or run.facts.peak_memory > LARGEST_RUN:
        return "The smallest run that shows the failure is too large to record."
    if not run.facts.kernels and logs is not None and "/tinygrad/" not in logs:
        return "The run shows no sign of using tinygrad."
    if case.is_on("ALLOW_TF32") and run.verdict == "wrong-result":
        return "The reference cannot tell a fault from the rounding that ALLOW_TF32 permits."
    return ""


def recording_plan(run: Run, trigger: Collection[str], kind: DeviceSpec) -> Plan:
    plan = run.plan.without_secrets()
    is_runaway = run.verdict in ("hang", "out-of-memory")  # all that it has to say is recorded before it sticks
    question = {
        "verdict": run.verdict,
        "plain": {name: kind.target if name == "DEV" else None for name in trigger},
        "settings": list(plan.case.env),
        "seconds": run.seconds + 5 if is_runaway else 4 * run.seconds + 60,
        "memory": plan.process.memory_limit * 3 // 4,
    }
    process = replace(plan.process, timeout=TIMEOUT, stall_seconds=STALL_SECONDS, needs=[])
    plan = plan.with_case(cmd=[*COMMAND, json.dumps(question), *plan.case.cmd], replay=None)
    return replace(plan, process=process, rerun=Rerun())


def recorded(trials: Trials, plan: Plan) -> Outcome:
    trials.before_run()
    runner = trials.runner
    with runner.lease(plan) as devices:
        outcome = runner.unrecorded(plan, devices)
    if outcome.ending in ("stopped", "host-lost", "set-up"):
        raise Unavailable(outcome.problem)
    return outcome


def write_script(trials: Trials, bug: Bug, kind: DeviceSpec) -> None:
    """The bug's example stays the run that it was, and gains the script."""
    search(trials, example_run(trials.runner.db, bug), bug.trigger or {}, kind)


def with_script(trials: Trials, run: Run, kind: DeviceSpec) -> Run | None:
    """Gives a script to a run that needs all its changed settings. Resumed work does not search again."""
    if not (facts := get_run(trials.runner.db, run.number).facts).script and not facts.no_script:
        search(trials, run, run.plan.case.changed, kind)
    return found if (found := get_run(trials.runner.db, run.number)).facts.script else None


def search(trials: Trials, run: Run, trigger: Collection[str], kind: DeviceSpec) -> None:
    db = trials.runner.db
    if reason := refusal(run):
        return keep_script(db, run.number, no_script=reason)
    outcome = recorded(trials, recording_plan(run, trigger, kind))
    if (result := outcome.cases.last) and result.script:
        return keep_script(db, run.number, result.script, result.culprit)
    if result and result.claim.verdict == "unsupported":
        return keep_script(db, run.number, no_script=result.claim.title)
    problem = result.claim.title if result else f"it ended by {outcome.ending}, with status {outcome.status}"
    return keep_script(
        db, run.number, no_script=f"The search for a script failed, which is hcqfuzz's fault: {problem}."
    )

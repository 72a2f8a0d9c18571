"""Replays a bug, to see whether it is fixed."""

from ..store.bugs import Bug, update_bug
from .odds import runs_needed
from .trials import Tally, Trials

RISK = 0.02  # of calling a flaky bug fixed


def verify(trials: Trials, bug: Bug) -> Tally:
    # Unconfirmed, or never seen again, it has the one hit of the run that found it.
    needed = runs_needed(bug.hits, bug.tries, RISK) if bug.hits else runs_needed(1, bug.tries + 1, RISK)
    tally = trials.look_for([trials.original.plan_to_repeat], needed)[0]
    db, toolchain = trials.runner.db, trials.runner.current_toolchain()[0]
    tinygrad = f"tinygrad {toolchain.version} ({(toolchain.commit or toolchain.source_hash)[:12]})"
    if not tally.hits and tally.passes >= needed:
        update_bug(db, bug.number, state="fixed", reason=f"passed {tally.passes} runs on {tinygrad}")
    elif tally.hits and bug.state == "fixed":
        update_bug(db, bug.number, state="regressed", reason=f"showed again on {tinygrad}")
    update_bug(db, bug.number, verified_with=toolchain.source_hash)
    trials.forget()
    return tally

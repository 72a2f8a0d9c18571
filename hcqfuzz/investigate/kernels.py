"""Traces a failure to the one optimised kernel behind it.

Where optimisations are searched for or drawn, nearly any setting changes them. Minimising settings would then give
one faulty optimisation another trigger, and so another bug, every time.
"""

from dataclasses import replace

from ..devices.spec import DeviceSpec
from ..store.causes import KERNEL_FAULT, says_little
from ..store.grouping import refile
from .trials import Trials


def trace_to_kernel(trials: Trials, kind: DeviceSpec) -> bool:
    """Repeats the run with each chosen optimisation checked. If one is faulty, the run joins that one's bug."""
    original, plan = trials.original, trials.original.plan_to_repeat
    replay = plan.replay or {"choices": {}, "suspects": []}
    chosen = replay["choices"] or plan.env.get("RANDOM_OPTS", "0") != "0"
    if not chosen or replay["suspects"] or not says_little(original.signature) or plan.expected_digest:
        return False
    # Compile workers may not run kernels.
    plan = replace(plan.with_settings(kind, {"PARALLEL": "0"}), replay=replay | {"check": True})
    run = None if trials.tally(plan).tries else replace(trials, cached=True).try_once(plan)
    if run and run.bug and run.signature.startswith(KERNEL_FAULT):
        refile(trials.runner.db, original, run.bug)
        return True
    return False

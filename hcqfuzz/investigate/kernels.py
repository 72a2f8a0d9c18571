"""Traces a failure to the one optimised kernel behind it.

Nearly any setting changes which kernels there are, and how they are optimised. Minimising settings alone would give
one faulty optimisation another trigger, and so another bug, every time.
"""

from dataclasses import replace

from ..devices.spec import DeviceSpec
from ..store.causes import KERNEL_FAULT, says_little
from ..store.regrouping import refile
from .trials import Trials

OF_BAD_CODE = ("wrong-result", "non-finite", "crash", "device-fault")


def trace_to_kernel(trials: Trials, kind: DeviceSpec) -> bool:
    """Repeats the run with each chosen optimisation checked. If one is faulty, the run joins that one's bug."""
    original, plan, trials = trials.original, trials.original.plan_to_repeat, replace(trials, cached=True)
    replay = plan.replay or {"choices": {}, "suspects": []}
    is_vague = original.verdict in OF_BAD_CODE and says_little(original.signature) and not plan.expected_digest
    if not is_vague or original.suspects or not original.facts.get("kernels"):
        return False
    by_heuristic = not replay["choices"] and plan.env.get("RANDOM_OPTS", "0") == "0"
    if by_heuristic and not trials.look_for([plan.with_settings(kind, {"NOOPT": "1"})], 1)[0].passes:
        return False
    # Compile workers may not run kernels.
    plan = replace(plan.with_settings(kind, {"PARALLEL": "0"}), replay=replay | {"check": True, "suspects": []})
    run = None if trials.tally(plan).tries else trials.try_once(plan)
    if run and run.bug and run.signature.startswith(KERNEL_FAULT):
        refile(trials.runner.db, original, run.bug)
        return True
    return False

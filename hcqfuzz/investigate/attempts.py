"""The step that all investigation shares: run this plan again, and see whether the same symptom shows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..devices.spec import Device
from ..planning.plan import Plan
from ..runner import Runner
from ..store.runs import Run

CARD_MARK = " @"  # ends a symptom that is filed apart because a broken card gave it


def attempts(
    runner: Runner, plan: Plan, devices: Sequence[Device], times: int, purpose: str, cached: bool = False
) -> Iterator[Run]:
    if plan.expected_digest:
        cached = False  # it may be in their kernels that the two differ
        # Its symptom is that two runs differ, so it takes a first one here to differ from.
        first, _ = runner.run(replace(plan, expected_digest=None), devices, "baseline")
        if first.verdict != "pass":
            yield first
            return
        plan = replace(plan, expected_digest=first.facts.get("digest"))
    for _ in range(times):
        if not runner.stop.is_set():
            yield runner.run(plan, devices, purpose, cached=cached)[0]


def same_symptom(run: Run, original: Run) -> bool:
    return original.signature == run.signature or original.signature.startswith(run.signature + CARD_MARK)

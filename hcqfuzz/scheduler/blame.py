"""Tells a bug in the software from a fault of one card, by trying another card."""

from collections.abc import Sequence
from contextlib import suppress

from ..devices.leases import Unavailable
from ..devices.spec import Device, label
from ..investigate.attempts import CARD_MARK, attempts, same_symptom
from ..investigate.health import Health
from ..runner import Runner
from ..store.bugs import update_bug
from ..store.grouping import file_run
from ..store.runs import Run, get_run
from ..triage.verdict import Verdict

MOST_OTHER_CARDS = 3


def blame(runner: Runner, health: Health, run: Run, broken: Sequence[Device]) -> None:
    """`broken` are those of the run's cards that failed their health test after it."""
    assert run.verdict and run.bug
    plan, tried = run.plan_to_repeat, run.labels
    elsewhere = None
    with suppress(Unavailable):
        for _ in range(MOST_OTHER_CARDS):
            with runner.lease(plan, avoid=tried) as others:
                tried += [device.label for device in others]
                again = list(attempts(runner, plan, others, 1, "second card"))
                if not again or again[0].verdict == "interrupted":
                    return
                if again[0].bug and (also_broken := health.broken(others)):
                    if not same_symptom(again[0], run):
                        file_under_card(runner, again[0], also_broken)
                elif again[0].verdict == "pass" or again[0].bug:
                    elsewhere = again[0]  # a sound card's word
                    break
    if elsewhere and same_symptom(elsewhere, run):
        update_bug(runner.db, run.bug, blame="software", suspect=None)
    elif broken and elsewhere:
        file_under_card(runner, run, broken)
    elif elsewhere and elsewhere.verdict == "pass":
        update_bug(
            runner.db,
            run.bug,
            blame="hardware",
            suspect=label(run.host, run.device) if run.device else " ".join(run.labels),
        )


def file_under_card(runner: Runner, run: Run, broken: Sequence[Device]) -> None:
    """Apart, so that a broken card does not hide a real bug with the same symptom."""
    assert run.verdict
    cards = " ".join(device.label for device in broken)
    signature = f"{run.signature}{CARD_MARK}{run.host} {cards}"
    with runner.db.transaction():
        file_run(runner.db, run.number, Verdict(run.verdict, run.title, signature, broken[0].id, run.detail))
        bug = get_run(runner.db, run.number).bug
        assert bug
        update_bug(runner.db, bug, blame="hardware", suspect=cards)

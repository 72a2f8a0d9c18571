"""What other runs suggest that a failure's trigger is."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain
from operator import itemgetter

from ..grouping import Explanation
from ..store.coverage import never_passed
from ..store.database import Database
from ..store.filing import known_triggers
from ..store.runs import Run, runs_of

Items = list[tuple[str, str]]
MOST_UNPROVEN = 3


def guesses(db: Database, original: Run, settings: Items, incidental: Collection[str]) -> list[Items]:
    """Parts of the settings, the likeliest first."""
    values = dict(settings)
    known = [each.trigger or {} for each in known_triggers(db) if each.of.symptom == original.symptom]
    # A known trigger with other values, what has never passed, and what all this bug's runs have.
    parts = [[item for item in settings if item[0] in names] for names in known if names.keys() <= values.keys()]
    alike = runs_of(db, original.bug or 0, 20, only_fuzzing=True)
    parts.append(sorted(unproven(db, values, alike), key=settings.index))
    parts.append([item for item in settings if all(item in run.plan.case.changed.items() for run in alike)])
    rest = [item for item in settings if item[0] not in incidental]
    plain: list[Items] = [[]] if original.plan.case.programs else []  # most programs need no setting
    return (
        plain
        + [part for part in parts if 0 < 2 * len(part) <= len(settings)]
        + [rest] * (len(rest) < len(settings) - 1)
    )


def unfinished(db: Database, run: Run) -> Items:
    """The run's experimental settings that no passing run has had."""
    case = run.plan.case
    settings = {name: case.changed[name] for name in case.experimental if name in case.changed}
    return [item for some, _ in never_passed(db, settings) if len(some) == 1 for item in some.items()]


def key_to_others(db: Database, failures: Sequence[Run], triggers: Sequence[Explanation]) -> Run | None:
    """The simplest failure that shares an unfinished setting with other bugs. Its trigger may well explain them all."""
    names = {run.number: [name for name, _ in unfinished(db, run)] for run in failures if run.plan.case.experimental}
    bugs = Counter(chain(*names.values(), *(each.trigger or () for each in triggers)))
    sharing = [run for run in failures if any(bugs[name] > 1 for name in names.get(run.number, ()))]
    # One that a minimiser met has lost most of its settings already.
    return min(sharing, key=lambda run: (run.purpose != "minimize", len(run.plan.case.changed)), default=None)


def unproven(db: Database, settings: dict[str, str], alike: list[Run]) -> set[tuple[str, str]]:
    def rank(some: dict[str, str], failures: int) -> tuple[int, int]:
        """What most of this bug's runs have comes first, and what fails for other bugs last."""
        own = sum(some.items() <= run.plan.case.changed.items() for run in alike)
        return -own, failures - own

    ranked = sorted(((rank(some, failures), some) for some, failures in never_passed(db, settings)), key=itemgetter(0))
    # All that tie are taken, so a guess that nothing supports comes out too large to try.
    return {item for place, some in ranked if place <= ranked[:MOST_UNPROVEN][-1][0] for item in some.items()}

"""What other runs suggest that a failure's trigger is."""

from collections.abc import Collection
from operator import itemgetter

from ..store.bugs import list_bugs
from ..store.causes import other_form
from ..store.coverage import never_passed
from ..store.database import Database
from ..store.runs import Run, select_runs

Items = list[tuple[str, str]]
MOST_SUSPECTS = 3


def guesses(db: Database, original: Run, settings: Items, incidental: Collection[str]) -> list[Items]:
    """Parts of the settings, the likeliest first."""
    forms, values = (original.signature, other_form(original.signature)), dict(settings)
    known = [bug.trigger or {} for bug in list_bugs(db, "cause IS NOT NULL AND signature IN (?, ?)", *forms)]
    # A known trigger with other values, what has never passed, and what all this bug's runs have.
    parts = [[item for item in settings if item[0] in names] for names in known if names.keys() <= values.keys()]
    alike = select_runs(db, "bug = ? AND purpose = 'fuzz' ORDER BY id LIMIT 20", original.bug)
    parts.append(sorted(suspects(db, values, alike), key=settings.index))
    parts.append([item for item in settings if all(item in run.plan.changed.items() for run in alike)])
    rest = [item for item in settings if item[0] not in incidental]
    return [part for part in parts if 0 < 2 * len(part) <= len(settings)] + [rest] * (len(rest) < len(settings) - 1)


def suspects(db: Database, settings: dict[str, str], alike: list[Run]) -> set[tuple[str, str]]:
    def rank(some: dict[str, str], failures: int) -> tuple[int, int]:
        """What most of this bug's runs have comes first, and what fails for other bugs last."""
        own = sum(some.items() <= run.plan.changed.items() for run in alike)
        return -own, failures - own

    ranked = sorted(((rank(some, failures), some) for some, failures in never_passed(db, settings)), key=itemgetter(0))
    # All that tie are taken, so a guess that nothing supports comes out too large to try.
    return {item for place, some in ranked if place <= ranked[:MOST_SUSPECTS][-1][0] for item in some.items()}

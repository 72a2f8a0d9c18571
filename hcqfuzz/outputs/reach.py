"""What small programs have reached in tinygrad, by file and over time."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from typing import Any

from ..store.database import Database
from ..store.points import Point, latest_source, points_of

# Their rules render for one kind of device, drive one, or only check and print graphs.
NOT_SHARED = re.compile(r"(renderer|runtime|viz)/|uop/(spec|render|validate|upat)\.py")
MOST_MOMENTS = 100  # of the curve


def stretches(lines: Iterable[int]) -> str:
    """Writes line numbers like `3-5 9`."""
    runs = [[line for _, line in run] for _, run in groupby(enumerate(sorted(lines)), lambda each: each[1] - each[0])]
    return " ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def tally(points: Sequence[Point]) -> dict[str, int]:
    counts = Counter((point.is_rule, point.reached is not None) for point in points)
    return {
        "branches": counts[False, True] + counts[False, False],
        "branches_reached": counts[False, True],
        "rules": counts[True, True] + counts[True, False],
        "rules_fired": counts[True, True],
    }


def reach_json(db: Database) -> dict[str, Any]:
    points, by_file = points_of(db, source_hash := latest_source(db)), defaultdict[str, list[Point]](list)
    for point in points:
        by_file[point.file].append(point)
    moments = sorted(Counter(int(point.reached) for point in points if point.reached).items())
    curve = [list(each) for each in zip((at for at, _ in moments), accumulate(n for _, n in moments), strict=True)]
    shared = tally([point for point in points if not NOT_SHARED.match(point.file)])
    return tally(points) | {
        "source_hash": source_hash,
        "device_independent_rules": shared["rules"],
        "device_independent_rules_fired": shared["rules_fired"],
        "curve": curve[:: -(len(curve) // MOST_MOMENTS + 1)][::-1],
        "files": [
            {"file": file}
            | tally(own)
            | {
                "never_reached": stretches({each.line for each in own if not each.reached and not each.is_rule}),
                "never_fired": stretches(each.line for each in own if not each.reached and each.is_rule),
            }
            for file, own in sorted(by_file.items())
        ],
    }


def reach_summary(reach: dict[str, Any]) -> str:
    return (
        "Small programs have reached {branches_reached} of {branches} branches, and fired {rules_fired} of {rules} "
        "rules, among them {device_independent_rules_fired} of the {device_independent_rules} that all devices share."
    ).format(**reach)

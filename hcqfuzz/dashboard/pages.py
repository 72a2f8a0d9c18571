"""What each page shows. Each function gives the values for the template of its name."""

import bisect
import itertools
import time
from collections import Counter, defaultdict
from typing import Any

from ..outputs import matrix_table
from ..outputs.evidence import culprit_of, evidence_of, script_of
from ..outputs.reach import reach_json, reach_summary
from ..outputs.records import bug_details
from ..store.bugs import LIVE_STATES, devices_with_bugs, example_run, list_bugs, related
from ..store.coverage import changed_values, tried_pairs, unsupported_values
from ..store.database import Database
from ..store.listing import over_represented, recent_sightings, runs_over_time, sightings_by_card
from ..store.matrix import latest_cells
from ..store.runs import toolchain_of
from ..store.summary import cards
from ..store.targets import find_bug, find_run
from . import charts
from .logs import files_of, open_window
from .query import Params, chosen_bugs, chosen_runs, one_of, page_of

Values = dict[str, Any]
BARS = 48
MOST_POINTS = 100
HEAT_MAP_BUGS = 20
VALUE_ORDERS = {
    "setting": lambda row: (row["name"], len(row["value"]), row["value"]),
    "failing": lambda row: -row["failures"] / (row["runs"] + 2),  # so that one failure in one run does not lead
    "runs": lambda row: -row["runs"],
}


def overview(db: Database, params: Params, state: Values) -> Values:
    bugs, timeline = list_bugs(db), runs_over_time(db, BARS)
    values: Values = {"page": page_of(params, 20, chosen_bugs(params, db, bugs)), "bugs": bugs}
    values["live_bugs"] = [bug for bug in bugs if bug.state in LIVE_STATES]
    values["bug_devices"] = devices_with_bugs(db)
    if timeline:
        moments, others, failures = zip(*timeline, strict=True)
        values["runs_chart"] = charts.bars("Runs and failures over time", moments, [others, failures])
        found, start, now = sorted(bug.first_seen for bug in bugs), moments[0], time.time() // 60 * 60 + 60
        times = (start + (now - start) * place / MOST_POINTS for place in range(MOST_POINTS + 1))
        total = {"line": [(moment, bisect.bisect(found, moment)) for moment in times]}
        values["bugs_chart"] = charts.lines("Distinct bugs over time", total, over_time=True, order_min=0)
    return values


def runs(db: Database, params: Params, state: Values) -> Values:
    return {"page": chosen_runs(params, db, 50)}


def devices(db: Database, params: Params, state: Values) -> Values:
    known = [card for card in cards(db, state) if params.get("host") in (None, "", card["host"])]
    page = page_of(params, HEAT_MAP_BUGS, chosen_bugs(params, db, list_bugs(db)))
    heat = sightings_by_card(db, [bug.number for bug in page.items])
    rows = [(bug, [heat[bug.number, card["host"], card["id"]] for card in known]) for bug in page.items]
    hosts = [(host, list(own)) for host, own in itertools.groupby(known, lambda card: card["host"])]
    return {"hosts": hosts, "cards": known, "page": page, "heat": rows}


def bug(db: Database, params: Params, state: Values, target: str) -> Values:
    bug = find_bug(db, target)
    run, sightings = example_run(db, bug), recent_sightings(db, bug.number)
    values: Values = {"bug": bug, "run": run, "evidence": evidence_of(run)}
    values |= {"script": script_of(run), "culprit": culprit_of(run)}
    values["asked"] = target if target[0] in "bB" and target.lower() != bug.id else None
    values["related"] = related(db, bug)
    values |= {name: facts for name, facts in bug_details(db, bug).items() if name in ("also", "revisions")}
    values["settings"] = over_represented(db, [changed for _, changed in sightings])[:8]
    values |= {"page": chosen_runs(params, db, 10, bug=bug.number), "sightings": len(sightings)}
    if len(sightings) > 1:
        start = min(started for started, _ in sightings)
        width = max(60, (time.time() - start) // (60 * BARS) * 60 + 60)
        counts = Counter(int((started - start) // width) for started, _ in sightings)
        places = range(int(max(0, time.time() - start) // width) + 1)
        moments, hits = [start + place * width for place in places], [counts[place] for place in places]
        values["chart"] = charts.bars("Sightings over time", moments, [[0] * len(hits), hits])
    return values


def run(db: Database, params: Params, state: Values, target: str) -> Values:
    run = find_run(db, target)
    values: Values = {"run": run, "toolchain": toolchain_of(db, run), "files": files_of(run)}
    values["log"] = open_window(run, params)
    values["doing"] = next((other["doing"] for other in state["running"] if other["id"] == run.id), "")
    steps = run.facts.steps
    if losses := [(step, loss) for step, loss, _ in steps if step is not None and loss is not None]:
        values["loss_chart"] = charts.lines("Loss by step", {"line": losses, "dots": run.facts.reference})
    values["not_finite"] = [int(step) for step, loss, _ in steps if step is not None and loss is None]
    if times := [(step, 1000 * seconds) for step, _, seconds in steps[2:] if step is not None and seconds is not None]:
        values["time_chart"] = charts.lines("Milliseconds by step", {"line": times})
    return values


def matrix(db: Database, params: Params, state: Values) -> Values:
    return {"tables": matrix_table.by_machine(latest_cells(db)), "matrix": matrix_table}


def coverage(db: Database, params: Params, state: Values) -> Values:
    settings: dict[int, Values] = {number: row | {"id": number} for number, row in changed_values(db).items()}
    pairs = tried_pairs(db)
    base = next((row for row in settings.values() if f"{row['name']}={row['value']}" == params.get("with")), None)
    rows = list(settings.values())
    if base:
        own = base["id"]
        met = {a + b - own: {"runs": runs, "failures": failures} for a, b, runs, failures in pairs if own in (a, b)}
        rows = [row | met.get(row["id"], {"runs": 0, "failures": 0}) for row in rows if row["name"] != base["name"]]
    rows = [row for row in rows if params.get("q", "").lower() in f"{row['name']}={row['value']}".lower()]
    rows = [row for row in rows if not (params.get("runs") == "none" and row["runs"])]
    rows.sort(key=VALUE_ORDERS[one_of(params, "sort", VALUE_ORDERS)])
    sizes, tried = Counter(row["name"] for row in settings.values()), defaultdict[tuple[str, str], int](int)
    for one, other, _, _ in pairs:
        tried[settings[one]["name"], settings[other]["name"]] += 1
    grid = {
        name: {other: (tried[name, other] + tried[other, name], sizes[name] * sizes[other]) for other in sorted(sizes)}
        for name in sorted(sizes)
    }
    reach = reach_json(db)
    values: Values = {"page": page_of(params, 40, rows), "base": base, "grid": grid, "files": reach["files"]}
    values["unsupported"] = {} if base else unsupported_values(db)
    if reach["curve"]:
        values["reach"] = reach_summary(reach)
        values["reach_chart"] = charts.lines("Branches and rules over time", {"line": reach["curve"]}, over_time=True)
    return values

"""Says of each failure that a campaign has met whether the base has it too."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..devices.backends import find_kind
from ..execution.toolchain import Toolchain
from ..investigate.inquiries import inquiry, spec_of
from ..investigate.minimize import minimize
from ..investigate.odds import runs_needed
from ..investigate.scripts import write_script
from ..investigate.standalone import script_plan
from ..investigate.trials import Trials
from ..planning.catalog import Catalog
from ..planning.spec import TestSpec
from ..runner import Runner
from ..store.bugs import LIVE_STATES, Bug, bugs_without_scripts, example_run, get_bug, list_bugs
from ..store.database import Database
from ..store.points import points_of
from ..store.runs import select_runs
from .change import Change

RISK = 0.02  # of blaming the change for a failure that comes and goes
LEAST_REPLAYS = 2
MOST_REGRESSIONS = 5  # after which the other failures are not looked into
MOST_KNOWN = 20


@dataclass
class Judgement:
    base: Toolchain
    head: Toolchain
    cases: int = 0
    regressions: list[Bug] = field(default_factory=list)
    old: list[Bug] = field(default_factory=list)
    unexamined: list[Bug] = field(default_factory=list)
    fixed: list[Bug] = field(default_factory=list)  # of the lab's own store
    doubts: list[str] = field(default_factory=list)  # why it cannot be said that nothing is added
    changed_lines: int = 0
    never_run: dict[str, list[int]] = field(default_factory=dict)

    @property
    def exit_code(self) -> int:
        return 1 if self.regressions else 2 if self.doubts else 0


def is_added(trials: Trials, base: Toolchain) -> bool | str:
    """Or else why that cannot be told. Any failure on the base makes it old, as its functions may have other names."""
    plan = trials.original.plan_to_take_elsewhere
    on_base = trials.on(base)

    def passes_on_base(times: int) -> bool | str:
        (there,) = on_base.look_for([plan], times)
        if there.hits or (there.others and trials.last[0].failed):
            return False
        if not there.passes and trials.last[0].verdict != "unsupported":
            return f"it cannot be replayed on the base: {trials.last[0].title}"
        return True

    if (answer := passes_on_base(1)) is not True:
        return answer
    if not (here := trials.confirm(plan, LEAST_REPLAYS)).hits:
        return f"it did not show again in {here.tries} runs"
    return passes_on_base(runs_needed(here.hits, here.hits + here.passes, RISK) if here.passes else LEAST_REPLAYS)


def with_script(runner: Runner, catalog: Catalog, bug: Bug, jobs: int) -> Bug:
    plan = example_run(runner.db, bug).plan
    kind = find_kind(catalog.kinds, plan.process.backend)
    if bug.trigger is None:
        with inquiry(runner, bug, "minimize", jobs) as trials:
            minimize(trials, bug, spec_of(plan, catalog), kind)
    if (bug := get_bug(runner.db, bug.number)).number in [each.number for each in bugs_without_scripts(runner.db)]:
        with inquiry(runner, bug, "record", 1) as trials:
            write_script(trials, bug, kind)
    return get_bug(runner.db, bug.number)


def sort_failures(found: Judgement, runner: Runner, catalog: Catalog, jobs: int) -> None:
    """Failures with a script go first. A whole run takes minutes, so only the first regression gets one."""
    runs = [(bug, example_run(runner.db, bug)) for bug in list_bugs(runner.db)]
    for bug, run in sorted(runs, key=lambda each: not each[1].facts.script):
        if len(found.regressions) >= (MOST_REGRESSIONS if run.facts.script else 1):
            found.unexamined.append(bug)
            continue
        with inquiry(runner, bug, "compare", jobs) as trials:
            answer = is_added(trials, found.base)
        if isinstance(answer, str):
            found.doubts.append(f"{bug.id}, {bug.title}: {answer}")
        elif not answer:
            found.old.append(bug)
        elif (bug := with_script(runner, catalog, bug, jobs)).number not in [b.number for b in found.regressions]:
            found.regressions.append(bug)


def look_for_fixes(found: Judgement, runner: Runner, lab: Database, change: Change) -> None:
    """Tries the scripts of known bugs, first those whose culprit is in a file that has changed."""
    known = [(bug, run) for bug in list_bugs(lab) if bug.state in LIVE_STATES if (run := example_run(lab, bug))]
    backends = {device.kind.name() for device in runner.fleet.devices}
    known = [(bug, run) for bug, run in known if run.facts.script and run.plan.process.backend in backends]
    known.sort(key=lambda each: getattr(each[1].facts.culprit, "file", "") not in change.lines)
    for bug, run in known[:MOST_KNOWN]:
        plan = script_plan(run.plan, run.facts.script)
        trials = Trials(runner, run, "known", f"known {bug.id}")
        if trials.look_for([plan], LEAST_REPLAYS)[0].passes >= LEAST_REPLAYS:
            on_base = trials.on(found.base).try_once(plan)
            found.fixed += [bug] * bool(on_base and on_base.failed)


def note_reach(found: Judgement, db: Database, change: Change, specs: Sequence[type[TestSpec]]) -> None:
    runs = select_runs(db, "purpose = 'fuzz'")
    found.cases = sum(run.facts.cases for run in runs)
    if not found.cases:
        found.doubts.append("no case was checked in that time")
    elif not any(run.facts.checks for run in runs):
        found.doubts.append("no run has checked a value")
    whole = [spec.__name__ for spec in specs if "programs" not in spec.needs]
    if whole and all(run.verdict == "interrupted" for run in runs if run.plan.spec in whole):
        found.doubts.append(f"no run of {' or '.join(whole)} came to its end in that time")
    for spec in sorted({run.plan.spec for run in runs}):
        ended = [run for run in runs if run.plan.spec == spec and run.verdict != "interrupted"]
        if ended and all(run.verdict == "setup-error" for run in ended):
            found.doubts.append(f"{spec} cannot run: {ended[0].title}")
    if not (points := points_of(db, found.head.source_hash)):  # only small programs are watched
        return
    reached = {(point.file, point.line) for point in points if point.reached}
    for file, lines in change.lines.items():
        starts = {first for first, _ in change.spans[file]}
        wanted = {*lines} | {point.line for point in points if point.is_rule and point.file == file} & starts
        found.changed_lines += len(wanted)
        if missed := sorted(line for line in wanted if (file, line) not in reached):
            found.never_run[file] = missed

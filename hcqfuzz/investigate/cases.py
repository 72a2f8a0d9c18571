"""Runs a plan to its end, however many cases and processes that takes, and stores each failing case by itself."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ..devices.spec import Device
from ..execution.events import EventReader
from ..execution.job import Job, add_to_log, write_inputs, write_plan
from ..execution.outcome import LOG_FILES, Outcome
from ..execution.reported import Reported
from ..grouping import Explanation
from ..planning.plan import Plan
from ..runner import Runner, safely_triaged
from ..store.bugs import get_bug, known_cases, update_bug
from ..store.database import Database
from ..store.filing import explain, is_known
from ..store.points import add_points
from ..store.results import CHECKED
from ..store.runs import Run, get_run, toolchain_of
from ..text import count
from ..triage.verdict import BUG_VERDICTS, VERDICTS, Kind, Verdict, claimed, verdict
from .canary import lost_check

MOST_RESTARTS = 20
WHOLE_STAGES = ("JIT replay", "memory planning")
OF_ONE_CASE = set(BUG_VERDICTS) - {"timeout", "host-lost"}  # after these endings, the other cases can still be tried


class Finished(NamedTuple):
    run: Run
    news: list[Run]  # itself or its cases, where they opened a bug


def run_plan(runner: Runner, plan: Plan, devices: Sequence[Device], purpose: str, cached: bool = False) -> Finished:
    problem = lost_check(runner, plan, devices)
    number, job = runner.begin(plan, devices, purpose, cached)
    outcome = Outcome("set-up", problem=problem, spec=plan.spec) if problem else runner.execute(number, job)
    if outcome.cases.programs and not plan.case.programs:
        return ManyCases(runner, number, job, "case" if purpose == "fuzz" else purpose).settle(outcome)
    run, is_new = runner.finish(number, job, outcome, safely_triaged(outcome))
    return Finished(run, [run] * is_new)


class ManyCases:
    def __init__(self, runner: Runner, number: int, job: Job, purpose: str) -> None:
        """The failing cases of the run `number` become runs with this purpose."""
        self.runner, self.number, self.job, self.purpose = runner, number, job, purpose
        self.verdicts, self.new_points = Counter[str](), 0
        self.stored: dict[str, Run] = {}  # by the symptom that each had among the others
        self.news: list[Run] = []
        self.problems: list[str] = []

    def settle(self, first: Outcome) -> Finished:
        runner, outcome, skip = self.runner, first, self.job.plan.case.skip
        ending = first_ending = self.take_in(first)
        for restarts in range(MOST_RESTARTS + 1):
            if not outcome.cases.under_way or ending.verdict not in OF_ONE_CASE or runner.stop.is_set():
                break
            if restarts == MOST_RESTARTS:
                self.complain(f"it died {restarts + 1} times, so the cases after that were not tried")
                break
            plan = self.job.plan.with_case(skip=(skip := skip + len(outcome.cases.programs)))
            rest = replace(self.job, plan=plan, known=known_cases(runner.db, plan.spec), events=EventReader())
            outcome = runner.execute(*(begun := runner.begin_job(rest, "rest")))
            if outcome.cases.programs[:3] == first.cases.programs[:3]:
                outcome = Outcome(
                    "set-up", problem="it does not heed HCQFUZZ_SKIP, so the cases after a crash were not tried"
                )
            ending = self.take_in(outcome)
            runner.finish(*begun, outcome, self.summary(outcome, ending, outcome.cases.verdicts), cases=0)
            first.seconds += outcome.seconds
            first.reported.checks = dict(Counter(first.reported.checks) + Counter(outcome.reported.checks))
        run, is_new = runner.finish(
            *(self.number, self.job, first, self.summary(first, first_ending, self.verdicts)),
            cases=sum(self.verdicts[name] for name in CHECKED),
            new_points=self.new_points,
            case_verdicts=dict(self.verdicts),
            failed_cases=sorted({run.number for run in self.stored.values()}),
        )
        return Finished(run, self.news + [run] * is_new)

    def complain(self, problem: str) -> None:
        self.problems.append(problem)
        self.runner.notice_once(f"{self.job.plan.spec}: {problem}")

    def take_in(self, outcome: Outcome) -> Verdict:
        """Stores what one process has found, and returns how that process ended."""
        cases, ending = outcome.cases, safely_triaged(outcome)
        self.new_points += add_points(self.runner.db, self.job.toolchain.source_hash, cases.watched, cases.reached)
        self.store_failures(outcome)
        if cases.under_way and ending.is_bug:
            cases.verdicts[ending.verdict] += 1
            self.store(cases.programs, outcome, ending)
        elif ending.verdict == "setup-error":
            self.complain(ending.title)
        self.verdicts.update(cases.verdicts)
        return ending

    def summary(self, outcome: Outcome, ending: Verdict, verdicts: Counter[str]) -> Verdict:
        if ending.is_bug and not outcome.cases.under_way:  # a failure outside any case is the run's own
            return ending
        if failures := {name: verdicts[name] for name in BUG_VERDICTS if verdicts[name]}:
            bugs = " ".join(f"b{bug}" for bug in sorted({run.bug for run in self.stored.values() if run.bug}))
            title = f"{sum(failures.values())} of {count(verdicts.total(), 'case')} failed: {bugs}".rstrip(": ")
            detail = "; ".join(self.problems[:3])
            return verdict(next(iter(failures)), title, "some cases failed", detail=detail, kind=Kind.CASES)
        excuses = [each.claim for each in outcome.cases.failed.values() if each.claim.verdict not in VERDICTS]
        excuses += [each.claim for each in outcome.cases.failed.values() if not verdicts["pass"]]
        return claimed(excuses[0]) if excuses and ending.verdict == "pass" else ending

    def store_failures(self, outcome: Outcome) -> None:
        for failed in outcome.cases.failed.values():
            if (found := claimed(failed.claim)).is_bug:
                programs = [*outcome.cases.programs[: failed.index], failed.program]
                libraries, script, culprit = outcome.reported.libraries, failed.script, failed.culprit
                reported = Reported(failed.claim, libraries=libraries, script=script, culprit=culprit)
                self.store(programs, Outcome(status=1, stderr=failed.log, reported=reported), found)
            elif found.verdict == "setup-error":
                self.complain(f"a case could not be tried: {found.title}")

    def store(self, programs: list[str], outcome: Outcome, found: Verdict) -> None:
        """The last of the programs has failed."""
        if found.symptom in self.stored:
            return
        runner = replace(self.runner, stop=self.runner.grace or self.runner.stop)
        plan = self.job.plan.with_case(skip=0, programs=programs[-1:])
        failure = replace(get_run(runner.db, self.number), plan=plan, symptom=found.symptom, kind=found.kind)
        # A symptom that says little may be any bug's, so only one that names a known bug is taken on trust.
        is_trusted = found.kind != Kind.VAGUE and is_known(runner.db, failure.observation)
        tried = [plan, plan.with_case(programs=programs)][: min(2, len(programs))]
        if "programs" in plan.process.needs and plan.case.changed:  # most need no setting, which one run then shows
            kept = {name: value for name, value in plan.case.env.items() if name not in plan.case.changed}
            env = {"DEV": self.job.devices[0].kind.target, **kept}
            tried.insert(0, plan.with_case(env=env, changed={}, experimental=[]).with_rerun(altered=True))
        for each in [] if is_trusted or found.verdict == "host-lost" else tried:
            if not runner.stop.is_set():
                job = replace(self.job, plan=each, cached=False, known=(), events=EventReader())
                again = runner.execute(*(begun := runner.begin_job(job, self.purpose)))
                if (run := self.finish(*begun, again, safely_triaged(again))).failed:
                    self.settle_if_plain(run)
                    # Alone, a command may be able to say more of a case than that the process died.
                    if run.symptom == found.symptom or outcome.cases.under_way:
                        self.stored[found.symptom] = run
                        return
                    self.stored[run.symptom] = run
                plan = (
                    each if each.case.changed == plan.case.changed else plan
                )  # it needs more than itself, or comes and goes
        number, job = runner.begin_job(replace(self.job, plan=plan), self.purpose)
        with suppress(OSError):  # on a full disk the row alone must do
            write_plan(job.folder, plan)
            write_inputs(job.folder, plan.case)
        for name, file in LOG_FILES.items():
            add_to_log(job.folder / file, getattr(outcome, name))
        self.stored[found.symptom] = self.finish(number, job, replace(outcome, seconds=0.0), found)

    def finish(self, number: int, job: Job, outcome: Outcome, found: Verdict) -> Run:
        run, is_new = self.runner.finish(number, job, outcome, found, cases=0)  # its run has counted it
        self.news += [run] * is_new
        return run

    def settle_if_plain(self, run: Run) -> None:
        """A case that has failed again by itself, with no setting changed, has nothing left to take away."""
        db, case = self.runner.db, run.plan.case
        if run.bug and not case.changed and len(case.programs) == 1 and get_bug(db, run.bug).trigger is None:
            update_bug(db, run.bug, hits=1, tries=1)
            found = Explanation(
                run.observation, {}, {}, needs_program=True, example=run.number, culprit=place_at_fault(db, run)
            )
            complaint = run.facts.failure and run.facts.failure.complaint
            explain(db, replace(found, **vars(complaint)) if complaint else found)


def place_at_fault(db: Database, run: Run) -> str:
    """The culprit's place, unless that is a whole stage, in which there is room for many faults."""
    culprit = run.facts.culprit
    if culprit and culprit.name and run.verdict == "wrong-result" and culprit.stage not in WHOLE_STAGES:
        return f"{culprit.file}:{culprit.line}, {culprit.name}, of {toolchain_of(db, run).source_hash}"
    return ""

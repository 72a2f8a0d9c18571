"""Finds, by experiments on a failing script, the stage of tinygrad that is at fault, and then its rule or function."""

import faulthandler
import gc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..probe.adapter.experiments import (
    GRADIENT,
    LOWERING,
    SCHEDULING,
    Experiment,
    Findings,
    Place,
    read_from_graphs,
    run_kernels_in_numpy,
)
from ..probe.events import emit
from . import dtypes
from .algebra import BINARY, FUNCTIONS
from .judge import Result
from .worker import Worker

SCRIPT_FILE = "<script>"
BUILDING = "building the graph"
SECONDS = 20  # for one experiment
MOST_RULES = 40  # that are left out, one at a time
# Whatever rule this needs is needed by nearly any program, so there is no use in leaving it out.
CONTROL = "from tinygrad import Tensor\n(Tensor([[1.0, 2.0, 3.0]] * 5).realize().T * 2 + 1).sum(1).numpy()"
# What a script calls in order to have data, or to read a result.
SCAFFOLDING = {"__init__", "realize", "numpy", "tolist", "item", "shard", "to", "shape", "dtype", "DEFAULT"}
SCAFFOLDING |= {"__call__", "__enter__", "__exit__"}
CARRIERS = {"reshape", "clone", "contiguous", "sum", "__add__", "__sub__", "__mul__", "__getitem__", "cast", "float"}
Change = tuple[Any, ...]  # the name of one of `CHANGES`, and its arguments
CHANGES: dict[str, Callable[..., None]] = {
    "set": Experiment.set,
    "leave out": lambda experiment, *place: experiment.leave_out(Place(*place)),
    "note calls": lambda experiment: experiment.note_calls(SCRIPT_FILE),
    "graphs in numpy": read_from_graphs,
    "kernels in numpy": run_kernels_in_numpy,
}


@dataclass
class Trial:
    findings: Findings
    error: str | None  # how the script ended, or None if the experiment says nothing

    @property
    def passed(self) -> bool:
        return self.error == "" and not self.findings.unknown


def carry_out(script: str, changes: list[Change], note: Callable[[Trial], None]) -> None:
    """This runs in the worker's child."""
    names: dict[str, Any] = {"__name__": "__main__"}
    with Experiment(dtypes, trial_findings := Findings()) as experiment:
        experiment.begin()
        for name, *arguments in changes:
            CHANGES[name](experiment, *arguments)
        try:
            exec(compile(script, SCRIPT_FILE, "exec"), names)
            error = ""
        except Exception as raised:
            error = type(raised).__name__
    faulthandler.cancel_dump_traceback_later()
    names.clear()
    gc.collect()
    note(Trial(trial_findings, error))


def found(stage: str, how: str, place: Place | None = None, kernel: str = "") -> dict[str, Any]:
    return {"stage": stage, "how": how, "kernel": kernel} | (place._asdict() if place else {})


class Inquest:
    def __init__(self, worker: Worker, script: str) -> None:
        self.worker, self.script = worker, script

    def trial(self, *changes: Change, script: str = "") -> Trial:
        emit("progress", doing="looking for the culprit")
        source = f"from {__name__} import carry_out\ncarry_out({script or self.script!r}, {list(changes)!r}, note)"
        ending = self.worker.run(source, SECONDS)
        # Without a note, a kernel has killed the child, or this tinygrad lacks what the experiment hooks into.
        died = ending.error.startswith("SIG")
        return ending.notes[0] if ending.notes else Trial(Findings(), ending.error if died else None)

    def of(self, failure: Result) -> dict[str, Any] | None:
        """Any other failure has a traceback that names its place, or takes too long for experiments."""
        if failure.mismatch:
            return self.of_wrong_result()
        return (
            self.of_refused_graph() if not failure.is_traced and failure.verdict in ("crash", "compile-error") else None
        )

    def of_wrong_result(self) -> dict[str, Any] | None:
        if (plain := self.trial()).error != "AssertionError":
            return None
        graphs = self.trial(("graphs in numpy",))
        if rule := not graphs.passed and graphs.findings.wrong_rule:
            return found(GRADIENT, "What this rule gives is not the slope that a finite difference shows.", rule)
        if bounds := graphs.passed and graphs.findings.wrong_bounds:
            return found(SCHEDULING, "A value lies outside these bounds, by which tinygrad folds a result.", bounds)
        if graphs.error == plain.error and not graphs.findings.unknown:
            return self.in_graph(plain)
        kernels = self.trial(("kernels in numpy",))
        if kernels.passed and kernels.findings.kernel:
            return self.in_kernel(plain, kernels.findings)
        for setting, value, stage in (("NO_MEMORY_PLANNER", 1, "memory planning"), ("JIT", 0, "JIT replay")):
            if (without := self.trial(("set", setting, value))).passed:
                how = f"The script passes with {setting}={value}, which leaves this function out."
                return found(stage, how, without.findings.unused)
        if graphs.passed and kernels.error == plain.error and not kernels.findings.unknown:
            how = "The script passes when numpy works out the tensors' graphs, but not when it works out each kernel."
            return self.by_leaving_out(plain, SCHEDULING, how) or found(SCHEDULING, how)
        return self.by_leaving_out(plain)

    def in_graph(self, plain: Trial) -> dict[str, Any]:
        how = "The script also fails when numpy works out the tensors' graphs, so those are wrong already."
        if GRADIENT in plain.findings.rules.values():
            return found(GRADIENT, how)
        calls = self.trial(("note calls",)).findings.calls
        names = calls.keys() - SCAFFOLDING or calls.keys() & {"__init__"}  # it may do no more than make a tensor
        if len(places := {calls[name] for name in names - CARRIERS or names}) > 1:
            return found(BUILDING, how)
        only = "This is the one operation that it needs, beside plain arithmetic and views."
        return found(BUILDING, f"{how} {only}", places.pop()) if places else found(BUILDING, how)

    def in_kernel(self, plain: Trial, findings: Findings) -> dict[str, Any]:
        how, kernel = "The script passes when numpy works out each kernel from its graph.", findings.kernel
        if findings.overwrites:
            return found(SCHEDULING, f"{how} One kernel writes places that it has yet to read.", None, kernel)
        if findings.lowered_rightly:
            how += " Interpreted, the kernel's instructions are right too."
            wrong = [place for (op, dtype), place in findings.spellings.items() if self.is_misspelt(op, dtype)]
            how += " Of its operations, this one is wrong even in a kernel by itself." * (len(wrong) == 1)
            return found("the renderer", how, wrong[0] if len(wrong) == 1 else None, kernel)
        stage = "optimisation" if self.trial(("set", "NOOPT", 1)).passed else LOWERING
        how += " It also passes with NOOPT=1." * (stage != LOWERING)
        if rule := findings.wrong_rule:
            return found(LOWERING, f"{how} This rule is the first to change a value in that kernel.", rule, kernel)
        return (self.by_leaving_out(plain, LOWERING, how) or found(stage, how)) | {"kernel": kernel}

    def is_misspelt(self, op: str, dtype: str) -> bool:
        if op not in BINARY | FUNCTIONS:
            return False
        x, y = (f"Tensor({numbers}, dtype={dtype!r}).realize()" for numbers in ([7, 5, 3], [3, 2, 1]))
        method = FUNCTIONS.get(op) or BINARY[op].replace("rounded div", "div")
        result = f"{x}.{method}({y * (op in BINARY)})" if method.isalnum() else f"({x} {method} {y})"
        findings = self.trial(("kernels in numpy",), script=f"from tinygrad import Tensor; {result}.numpy()").findings
        return findings.lowered_rightly and [name for name, _ in findings.spellings] == [op]

    def of_refused_graph(self) -> dict[str, Any] | None:
        """An error that says where a fault was noticed, but not where it was made."""
        return self.by_leaving_out(plain) if (plain := self.trial()).error else None

    def by_leaving_out(self, plain: Trial, stage: str = "", how: str = "") -> dict[str, Any] | None:
        """Where several rules cure it, all but one only prepare the ground, and nothing tells which."""
        common, fired = self.trial(script=CONTROL).findings.rules, plain.findings.rules
        rules = [rule for rule in fired if rule not in common and stage in ("", fired[rule])]
        cures = []
        for rule in rules if len(rules) <= MOST_RULES else ():
            cures += [rule] * self.trial(("leave out", *rule)).passed
            if len(cures) > 1:
                return None
        how += f" The script passes when this rule is left out, and with no other of the {len(rules)} that were tried."
        return found(fired[cures[0]], how.strip(), cures[0]) if cures else None

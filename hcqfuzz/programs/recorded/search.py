"""The command that writes a script. Its arguments are a `Question` as JSON, and then the failing command."""

import json
import os
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from ...probe.events import emit
from ..culprit import Inquest
from ..form import Invalid, Program, to_json, walk
from ..judge import Result
from ..reference import NumpyRun
from ..script import script
from ..session import COSTLY, own_faults, settings
from ..shrink import Failing, Shrinker
from ..simplify import tidied
from ..worker import Ending
from .command import Exit, record, run_alone, usage
from .inputs import SCALES, at_sizes, filled, shapes_of
from .oracle import RUNAWAY, WRONG, Oracle, Outline, symptom_of
from .passes import PASSES, SHORT
from .recording import Recording
from .slices import Slicer

# Processor time for the slices, for shrinking one of them, for shrinking the whole recording, and for a script.
SLICES_SECONDS, SHRINK_SECONDS, WHOLE_SECONDS, SCRIPT_SECONDS = 120, 30, 180, 10
MOST_ATTEMPTS, MOST_STATEMENTS = 1000, 3000
MOST_LINES = 30


class NoScript(Exception):
    """Its message says why, as a full sentence."""


@dataclass(frozen=True)
class Question:
    verdict: str
    plain: dict[str, str | None]  # the settings of the trigger, with their plain values
    settings: list[str]  # the names of all the run's own
    seconds: float  # that the command may take
    memory: int


def wanted_symptom(verdict: str, recording: Recording, ended: Exit) -> str:
    if verdict in COSTLY:
        return RUNAWAY
    if ended.status == 0:
        raise NoScript("The run passed when it was recorded.")
    if verdict not in ("crash", "compile-error", "device-fault"):
        return WRONG
    if ended.status and ended.status < 0:
        return signal.Signals(-ended.status).name
    error = recording.error or Ending(error="none")
    # A command that checks its own results may fail by an assertion of its own.
    if not any("/tinygrad/" in frame.file for frame in error.frames):
        return WRONG
    if symptom := symptom_of(replace(error, log=ended.log)):
        return symptom
    raise NoScript("The run ends in something that tinygrad says it does not support.")


class Search:
    def __init__(self, question: Question, oracle: Oracle, scratch: Path) -> None:
        self.question, self.oracle, self.scratch = question, oracle, scratch
        self.problem = "No part of what the run asks of tinygrad fails in the same way by itself."

    def attempt(self, program: Program, reference: NumpyRun) -> Result:
        emit("progress", doing="writing a script")
        return self.oracle.attempt(program, reference)

    def fillings(self, program: Program) -> Iterator[tuple[Program, NumpyRun]]:
        """Fills in inputs of several scales. Their kernels are the same, so all but the first cost little."""

        def valid(programs: Sequence[Program]) -> Iterator[tuple[Program, NumpyRun]]:
            for each in map(tidied, programs):
                with suppress(Invalid):
                    yield each, self.oracle.reference_of(each)

        if self.oracle.wanted != WRONG:
            yield from valid([filled(program, SCALES[0], 2)])
            return
        programs = [filled(program, scale, 2) for scale in SCALES] + [filled(program, SCALES[0], 2, tiny=True)]
        found = list(valid(programs))
        known = [each for each in found if not isinstance(each[1], Outline)]
        yield from known or found[1:2]  # positive numbers suit most functions
        if known and any(each.op == "data" and "int" in each.kwargs["dtype"] for each in walk(program)):
            sizes = sorted({size for shape in shapes_of(program) for size in shape if size > 2}, reverse=True)
            indexed = valid([filled(program, SCALES[0], size) for size in sizes])
            yield from [each for each in indexed if not isinstance(each[1], Outline)][:1]

    def failing(self, program: Program) -> Failing | None:
        for sized in at_sizes(program):
            for each, reference in self.fillings(sized):
                if (result := self.attempt(each, reference)).is_bug:
                    return Failing(each, reference, result)
                if result.verdict != "pass":
                    break
        return None

    def shrunk(self, failing: Failing, seconds: float) -> Failing:
        def attempt(program: Program, reference: NumpyRun) -> Result:
            shrinker.budget *= spent() < deadline
            return self.attempt(program, reference)

        def reference_of(program: Program) -> NumpyRun:
            reference = self.oracle.reference_of(program)
            if isinstance(reference, Outline) and not isinstance(failing.reference, Outline):
                raise Invalid("it has lost its meaning")
            return reference

        deadline, shrinker = spent() + seconds, Shrinker(attempt, (), MOST_ATTEMPTS, PASSES, reference_of)
        return shrinker.smallest(failing)

    def confirmed(self, failing: Failing) -> str | None:
        """The failure's script, if that is short and shows the failure in a process of its own."""
        if (count := len(list(walk(failing.program)))) > SHORT:
            self.problem = f"The shortest part of the run that still fails has {count} statements."
            return None
        own = {name: os.environ[name] for name in self.question.settings if name in os.environ}
        for needed in (settings(), own | settings()):  # a tinygrad may read its environment in other ways too
            text = script(failing.program, failing.result, needed)
            ended = run_alone(text, self.scratch, SCRIPT_SECONDS, self.question.memory)
            if text.count("\n") <= MOST_LINES and ends_alike(ended, failing.result):
                return text
        self.problem = "A part of the run fails in the same way, but not as a short script in a process of its own."
        return None

    def script_from(self, program: Program, seconds: float) -> tuple[Failing, str] | None:
        if failing := self.failing(program):
            for each in (self.shrunk(failing, seconds), failing):
                if text := self.confirmed(each):
                    return each, text
                if each is failing or len(list(walk(failing.program))) > SHORT:
                    break
        return None

    def find(self, recording: Recording) -> tuple[Failing, str]:
        slicer, deadline = Slicer(recording), spent() + SLICES_SECONDS
        for program in slicer.ladder():
            if found := self.script_from(program, SHRINK_SECONDS):
                return found
            if spent() > deadline:
                break
        whole = slicer.whole(checked=self.oracle.wanted == WRONG)
        if len(whole) <= MOST_STATEMENTS and (found := self.script_from(whole, WHOLE_SECONDS)):
            return found
        raise NoScript(self.problem)


def spent() -> float:
    return usage(psutil.Process())[0]


def ends_alike(ended: Exit, failure: Result) -> bool:
    if not ended.status:
        return False
    if failure.mismatch:
        return "AssertionError" in ended.log and "numpy/testing" in ended.log
    if failure.symptom == RUNAWAY:
        return any(words in ended.log for words in ("Timeout (", "MemoryError", "infinite loop"))
    if ended.status < 0:
        return signal.Signals(-ended.status).name == failure.symptom
    return failure.title.partition(" ")[0] in ended.log and "/tinygrad/" in ended.log


def answer(question: Question, command: Sequence[str], scratch: Path) -> dict[str, Any]:
    """The fields of its result."""
    os.environ.setdefault("PARALLEL", "0")  # an exception from a compile worker would lack its frames
    recording, ended = record(command, scratch / "recording", question.seconds, question.memory)
    if not recording.statements:
        raise NoScript("Nothing that the run asks of tinygrad could be recorded.")
    for name in ("HCQFUZZ_CACHE", "HCQFUZZ_PASS_SECONDS"):  # a script has neither
        os.environ.pop(name, None)
    plain = {name: value for name, value in question.plain.items() if name in settings()}
    if target := plain.get("DEV"):  # on the cards that this run holds
        plain["DEV"] = "".join(os.environ["DEV"].rpartition("+")[:2]) + target.rpartition("+")[2]
    oracle = Oracle(wanted_symptom(question.verdict, recording, ended), plain, str(scratch))
    try:
        (program, _, result), text = Search(question, oracle, scratch).find(recording)
        fields = {key: getattr(result, key) for key in ("verdict", "title", "signature", "detail")}
        culprit = Inquest(oracle.worker, text).of_wrong_result() if result.mismatch else None
        return fields | {"program": to_json(program, shrunk=True), "script": text, "culprit": culprit}
    finally:
        oracle.stop()


def main() -> None:
    np.seterr(all="ignore")
    emit("case", program=None)
    # Beside tinygrad's cache, in the folder that the supervisor removes even if the run is killed.
    folder = os.path.dirname(os.environ.get("CACHEDB", "")) or None
    with tempfile.TemporaryDirectory(dir=folder) as scratch, own_faults():
        try:
            emit("result", **answer(Question(**json.loads(sys.argv[1])), sys.argv[2:], Path(scratch)))
        except NoScript as reason:
            emit("result", verdict="unsupported", title=str(reason))

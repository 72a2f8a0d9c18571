"""Takes each program of a run to its verdict, and reports that as the result of a case."""

import os
import re
import sys
import traceback
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..probe import adapter
from ..probe.events import emit, notice, setting
from .culprit import Inquest
from .depths import SHALLOW, Depth, least_depth
from .focus import Focus
from .form import Invalid, Name, Program, Statement, from_json, to_json, walk
from .judge import Result, judge
from .reference import NumpyRun
from .script import script
from .shrink import Failing, Shrinker
from .simplify import earlier_end
from .supply import Drawn
from .worker import Worker

# The limits of processor time for one program, on the host. A usual one takes a twentieth of a second.
QUICK_SECONDS, HANG_SECONDS = 2.5, 10.0
ATTEMPTS, FIRST_ATTEMPTS = 200, 20  # of the shrinker, and of those before a suspect is confirmed
COSTLY_ATTEMPT = 70  # one that takes seconds counts as so many
QUICK, COSTLY = ("wrong-result", "crash", "compile-error"), ("hang", "out-of-memory")
NOT_TINYGRADS = {"CC", "CACHEDB", "XDG_CACHE_HOME", "PATH", "LD_LIBRARY_PATH", "CUDA_PATH"}  # they describe the machine
OLD = "it fails on the base too"
CONTROL = (
    Statement("data", ([1.0, 2.0, 3.0], (2, 3)), {"dtype": "float32", "realize": True}, "x"),
    Statement("sum", (Name("x"),), {"axis": 0}, "y"),
    Statement("check", (Name("y"),)),
)


def package_folder() -> Path:
    found = find_spec("tinygrad")
    assert found and found.origin
    return Path(found.origin).parent


@cache
def settings() -> dict[str, str]:
    """The settings of this run's environment that tinygrad reads."""
    files = [path for path in package_folder().rglob("*.py") if "autogen" not in path.parts]
    read = {name for path in files for name in re.findall(r'(?:getenv|ContextVar)\("(\w+)"', path.read_text())}
    return {name: os.environ[name] for name in ["DEV", *sorted(read - NOT_TINYGRADS)] if name in os.environ}


def open_tinygrad(scratch: str, then: Callable[[], None] = lambda: None) -> None:
    tinygrad = import_module("tinygrad")
    adapter.keep_clang_running(scratch)
    tinygrad.Device[tinygrad.Device.DEFAULT]
    then()


@contextmanager
def own_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The title has the place, because a run that passes keeps no log.
        frame = [each for each in traceback.extract_tb(error.__traceback__) if "/programs/" in each.filename][-1]
        emit(
            "result",
            verdict="setup-error",
            title=f"hcqfuzz failed on a program, in {Path(frame.filename).name}:{frame.lineno}: {error!r}"[:200],
            log=traceback.format_exc(),
        )


class Session:
    def __init__(self, worker: Worker, known: set[str], focus: Focus, base: Worker | None = None) -> None:
        """With `base`, a failure counts only if that other tinygrad has none."""
        self.worker, self.known, self.focus, self.base = worker, known, focus, base
        self.on_card = not os.environ.get("DEV", "CPU").startswith("CPU")
        self.patience = 10 if self.on_card else 1  # their compilers are slower, and their drivers spin
        self.depths = [Depth.WHOLE]
        self.is_replay = False

    def judged(self, worker: Worker, program: Program, reference: NumpyRun, seconds: float, depth: Depth) -> Result:
        """An error of a card's driver ends the run, since the supervisor can tell what it means and can test the card.

        What is replayed has been through that. If the card then goes on working, the driver has only refused a call.
        """
        result = judge(worker, program, reference, seconds * self.patience, depth)
        if result.in_runtime:
            if setting("HCQFUZZ_ON_CARD") and result.is_bug and not (self.is_replay and self.still_works(worker)):
                sys.exit(result.log)
            worker.stop()  # a device that has failed once can refuse all further work
        return result

    def still_works(self, worker: Worker) -> bool:
        return judge(worker, CONTROL, NumpyRun().run(CONTROL), QUICK_SECONDS * self.patience).verdict == "pass"

    def attempt(self, program: Program, reference: NumpyRun, depth: Depth = Depth.WHOLE) -> Result:
        result = self.judged(self.worker, program, reference, QUICK_SECONDS, depth)
        if result.is_bug and self.base and self.judged(self.base, program, reference, QUICK_SECONDS, depth).is_bug:
            return Result("unsupported", OLD, reached=result.reached)
        return result

    def verdict(self, program: Program, reference: NumpyRun, depth: Depth = Depth.WHOLE) -> Result:
        """A program that is merely slow gets the time to show it."""
        result = self.attempt(program, reference, depth)
        if result.verdict == "hang" and result.signature not in self.known:
            return self.judged(self.worker, program, reference, HANG_SECONDS, depth)
        return result

    def refusal(self, program: Program, reference: NumpyRun, result: Result) -> Result | None:
        """On shards, tinygrad refuses some operations only when their result is read. What is built on one is as
        unsupported as that operation, in whatever way it fails."""
        if reference.is_sharded:
            depth = next(each for each in self.depths if each.is_at_least(Depth.KERNELS))
            for start in earlier_end(tuple(each for each in walk(program) if not each.body), reference, result):
                with suppress(Invalid):
                    if (found := self.attempt(start, NumpyRun().run(start), depth)).title.startswith("refused"):
                        return found
        return None

    def shrunk_at(self, depth: Depth, failing: Failing, attempts: int = ATTEMPTS) -> Failing:
        def attempt(program: Program, reference: NumpyRun) -> Result:
            emit("progress", doing="shrinking a program")
            result = self.attempt(program, reference, depth)
            if result.verdict in COSTLY:
                shrinker.budget -= COSTLY_ATTEMPT
            return result if (result.verdict in COSTLY) == (failing.result.verdict in COSTLY) else Result("unsupported")

        shrinker = Shrinker(attempt, self.known, attempts)
        return shrinker.shrink(failing)

    def shrunk(self, failing: Failing) -> Failing:
        """Shrinks at the least depth at which it fails in the same way. A whole run confirms the result."""
        program, reference, result = failing
        for depth in [each for each in self.depths if each.is_at_least(least_depth(program, reference))]:
            if depth in SHALLOW and (result.verdict in COSTLY or not self.shows(depth, failing)):
                continue
            if (smaller := self.shrunk_at(depth, failing)) is failing or smaller.result.signature in self.known:
                return smaller
            if (whole := self.verdict(smaller.program, smaller.reference)).symptom == smaller.result.symptom:
                return smaller._replace(result=whole)
        return failing

    def shows(self, depth: Depth, failing: Failing) -> bool:
        return self.attempt(failing.program, failing.reference, depth).symptom == failing.result.symptom

    def screened(self, program: Program, reference: NumpyRun, depth: Depth) -> Failing:
        """What fails where numpy stands in for tinygrad's later stages goes on to those, as does a find of the focus.

        A suspect that soon shrinks to a known bug need not. A failure may come back shrunk in part.
        """
        if depth in SHALLOW:
            result = self.attempt(program, reference, depth)
            is_new = self.focus.note(result.reached, program if result.verdict == "pass" else None, depth)
            if (result.verdict == "pass" and not is_new) or result.title.startswith(("refused", OLD)):
                return Failing(program, reference, result)
            if result.verdict in QUICK:
                smaller = self.shrunk_at(depth, Failing(program, reference, result), FIRST_ATTEMPTS)
                if smaller.result.signature in self.known:
                    return smaller
                if smaller.program is not program:  # so that shrinking goes on from there
                    whole = self.screened(smaller.program, smaller.reference, self.depths[-1])
                    if whole.result.symptom == smaller.result.symptom:
                        return whole
            depth = self.depths[-1] if result.is_bug else self.depths[self.depths.index(depth) + 1]
            return self.screened(program, reference, depth)
        result = self.verdict(program, reference, depth)
        self.focus.note(result.reached, program if result.verdict == "pass" else None, Depth.COMPILED)
        emit("checks", counts={"compiled programs": int(result.verdict == "pass" or bool(result.mismatch))})
        return Failing(program, reference, result)

    def check(self, drawn: Drawn, shrinks: Container[str], is_shrunk: bool = False, inquires: bool = False) -> None:
        """`shrinks` are the verdicts that are shrunk."""
        program, reference, result = self.screened(*drawn)
        if result.verdict in shrinks and result.signature not in self.known:
            result = self.refusal(program, reference, result) or result
        if result.verdict in shrinks and result.signature not in self.known:
            program, reference, result = self.shrunk(Failing(program, reference, result))
            if is_shrunk := result.signature not in self.known:
                result = self.refusal(program, reference, result) or result
        if result.verdict == "pass" or result.mismatch:
            emit("checks", counts={"programs": 1})
        if not result.is_bug:
            emit("result", verdict=result.verdict, title=result.title, log=result.log)
            return
        fields = {key: getattr(result, key) for key in ("verdict", "title", "signature", "detail", "log")}
        if result.complaint:
            fields |= {"complaint": result.complaint, "ingredients": result.ingredients}
        if result.signature not in self.known:
            fields["script"] = script(program, result, settings())
            if inquires:
                fields["culprit"] = Inquest(self.worker, fields["script"]).of(result)
                name = (fields["culprit"] or {}).get("name")
                if name and not re.search(rf"\b{re.escape(name)}\b", result.title):
                    fields["title"] += f", in {name}"
        emit("result", program=to_json(program, is_shrunk), **fields)
        self.known.add(result.signature)

    def find_depths(self) -> None:
        """A shortcut hooks into tinygrad, and may not fit another version. It would leave out the device, so
        only the plain CPU takes one."""
        usual = Depth.GRAPHS if os.environ.get("DEV", "CPU") == "CPU" else Depth.COMPILED
        wanted = Depth(os.environ.get("DEPTH", usual).lower())
        usable = [depth for depth in Depth if depth.is_at_least(wanted) and depth is not Depth.WHOLE]
        results = {depth: self.attempt(CONTROL, NumpyRun().run(CONTROL), depth) for depth in usable}
        for depth, result in results.items():
            self.focus.note(result.reached, CONTROL, depth)
        self.depths = [depth for depth in usable if results[depth].verdict == "pass"]
        if Depth.COMPILED not in self.depths:
            self.depths.append(Depth.WHOLE)
        elif self.depths != usable:
            notice("numpy cannot stand in for all later stages of this tinygrad, so programs are checked more slowly")

    def replay(self, stored: list[Any]) -> None:
        """All but the last only bring tinygrad into the state that it was in, so they go as far as they went then."""
        self.depths, self.is_replay = [*SHALLOW, Depth.WHOLE] if stored[1:] else self.depths, True
        for each in stored:
            emit("case", program=each)
            with own_faults():
                self.known.clear()
                program, is_shrunk = from_json(each), each["shrunk"]
                depth = Depth.WHOLE if each is stored[-1] else Depth(each.get("depth", Depth.WHOLE))
                # Shrinking is for a program that fails alone. It would also disturb the state that the next one needs.
                shrinks = () if is_shrunk or stored[1:] else QUICK + COSTLY
                self.check(Drawn(program, NumpyRun().run(program), depth), shrinks, is_shrunk, inquires=not stored[1:])

"""Checks a kernel's variants, and turns a failing one into a report that ends the run."""

import hashlib
import mmap
import os
import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from .adapter import Kernel, Opts, Program, build_together, is_refusal, random_variant
from .bench import REPEATS, Bench, Problem, is_checkable, script_for
from .events import announce, emit
from .isolation import isolated
from .shrink import culprit, shrink

MOST_OPTS = 4
BATCH = 32
USUAL_NODES, USUAL_WIDTH = 32, 5
MOST_REPEATS = 6  # draws in a row with nothing new, before a kernel counts as used up


def examiner_for(kernel: Kernel) -> "Examiner | None":
    """None for a kernel that cannot be checked here."""
    try:
        return Examiner(kernel) if is_checkable(kernel) else None
    except Exception as error:
        if is_refusal(error):  # unoptimised, it is too large to launch
            return None
        keep_evidence(kernel, [], None)
        raise


def keep_evidence(kernel: Kernel, opts: Opts, bench: Bench | None) -> None:
    if folder := os.environ.get("HCQFUZZ_FOLDER"):
        with suppress(Exception):  # what is broken may be just what this needs, and must not be hidden
            Path(folder, "kernel.py").write_text(script_for(kernel, opts, bench))
            Path(folder, "kernel-source.txt").write_text(kernel.source(opts))


def fingerprint(program: Program) -> str:
    return hashlib.sha256(program.source.replace(program.name, "variant").encode()).hexdigest()[:16]


def cost(nodes: int, width: int) -> int:
    """A cost in proportion to lowering's time. It is a formula and not a clock, so that a seed repeats."""
    return nodes * (3 + width)


def draw_variants(kernel: Kernel, rng: random.Random, usual_count: int) -> list[Opts]:
    """Each kernel gets the same time: enough for `usual_count` variants of a usual one."""
    budget, repeats = usual_count * cost(USUAL_NODES, USUAL_WIDTH), 0
    drawn: list[Opts] = []
    while budget > 0 and repeats < MOST_REPEATS:
        opts, width = random_variant(kernel, rng, MOST_OPTS)
        repeats = repeats + 1 if not opts or opts in drawn else 0
        if not repeats:
            drawn.append(opts)
            budget -= cost(len(kernel.nodes), width)
    return drawn


class Examiner:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        announce([])
        self.bench = Bench(kernel)
        started = time.perf_counter()
        self.bench.run(self.bench.baseline, self.bench.input_sets[0].memory)
        self.patience = 5 + 1000 * (time.perf_counter() - started)

    def problem(self, programs: Sequence[Program]) -> Problem | None:
        under_way = mmap.mmap(-1, 1)  # shared with the child, which may die

        def check() -> Problem | None:
            for under_way[0], program in enumerate(programs):
                announce(program.opts)
                if found := self.bench.problem(program):
                    return found
            return None

        found = isolated(check, self.patience) if self.kernel.runs_in_process else check()
        return found and found._replace(opts=programs[under_way[0]].opts)

    def attempt(self, opts: Opts) -> Problem | Exception | None:
        """Builds and checks one variant on its own, the way tinygrad would build it."""
        announce(opts)
        try:
            return self.problem([self.kernel.build(opts)])
        except Exception as error:
            return None if is_refusal(error) else error

    def examine(self, opts: Opts) -> None:
        """Returns only if the variant is sound."""
        if (found := self.attempt(opts)) is not None:
            shortest = shrink(opts, lambda shorter: type(self.attempt(shorter)) is type(found))
            self.report(shortest, self.attempt(shortest) or found)

    def report(self, opts: Opts, found: Problem | Exception) -> NoReturn:
        announce(opts)
        keep_evidence(self.kernel, opts, self.bench)
        if isinstance(found, Exception):
            raise found  # its own message is its symptom
        sequence = " ".join(f"{name}({axis}, {argument})" for name, axis, argument in opts) or "no optimisation"
        name = culprit(opts)
        title = f"a kernel {found.what} " + (f"after {name}" if name else "unoptimised")
        # However it shows, and in whichever kernel, one faulty optimisation is one bug.
        symptom = {"signature": f"optimisation: {name}", "kind": "optimisation", "culprit": name} if name else {}
        emit("failure", verdict=found.verdict, title=title, detail=found.evidence, opts=opts, **symptom)
        raise SystemExit(f"{found.verdict}: {title}: kernel {self.kernel.name} with {sequence}: {found.evidence}")

    def check(self, variants: Sequence[Opts], build: Callable[[], Sequence[Program]]) -> Sequence[Program]:
        """All at once, and one by one if that fails. Returns only if all are sound."""
        programs: Sequence[Program] = ()
        found = None
        with suppress(Exception):  # building them together is our own way, so only what they do alone counts
            if (found := self.problem(programs := build())) is None:
                return programs
        for opts in variants:
            self.examine(opts)
        # A failure that does not come back from the very same machine code is a race, and not our way of building.
        if found and any(self.problem(programs) is None for _ in range(REPEATS)):
            self.report(list(found.opts), found._replace(evidence=f"only now and then: {found.evidence}"))
        return programs

    def check_candidate(self, program: Program) -> None:
        self.check([program.opts], lambda: [program])
        emit("checks", counts={"candidates": 1}, kernels=[fingerprint(program)])

    def fuzz(self, rng: random.Random, usual_count: int) -> None:
        variants, sources = draw_variants(self.kernel, rng, usual_count), {fingerprint(self.bench.baseline)}
        for start in range(0, len(variants), BATCH):
            batch = variants[start : start + BATCH]
            new = (
                set(map(fingerprint, self.check(batch, partial(build_together, self.kernel, batch, announce))))
                - sources
            )
            sources |= new
            emit("checks", counts={"variants": len(new)}, kernels=sorted(new))

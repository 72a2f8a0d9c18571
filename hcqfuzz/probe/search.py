"""Decides how each kernel is optimised: by replay, by BEAM, at random, or as tinygrad would."""

import json
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import adapter
from .adapter import CandidateError, Kernel, Opts, Program
from .events import announce, emit, notice, setting

if TYPE_CHECKING:
    from .examiner import Examiner


class Search:
    def __init__(self) -> None:
        self.stride = setting("BEAM_STRIDE") or 1
        self.random_opts, self.variants = setting("RANDOM_OPTS"), setting("KERNEL_VARIANTS")
        self.checks_candidates = bool(setting("CHECK_CANDIDATES"))
        file = Path(os.environ.get("HCQFUZZ_REPLAY", ""))
        self.replay: dict[str, Any] | None = json.loads(file.read_text()) if file.is_file() else None
        self.checks_choices = bool(self.replay and self.replay.get("check"))
        self.by_shape: dict[str, list[Opts | None]] = (self.replay or {}).get("by_shape", {})
        self.seed = os.environ.get("SEED", "0")
        self.chosen: dict[str, Opts | None] = {}  # None for a kernel that the sample passed over
        self.examiner: Examiner | None = None

    def is_steered(self, beam: int) -> bool:
        return bool(beam or self.random_opts or self.variants or self.checks_candidates or self.checks_choices)

    def choose(self, kernel: Kernel) -> Any:
        suspects = self.replay["suspects"] if self.replay else []
        if suspects and (self.variants or self.checks_candidates or self.checks_choices):
            self.try_suspects(kernel, suspects)
        elif self.variants:
            self.fuzz(kernel)
        optimised = self.optimise(kernel)
        if self.checks_choices and not suspects and (opts := kernel.opts_in(optimised)):
            if not (repair := (self.replay or {}).get("repair")):
                self.examine(kernel, opts)
            elif any(name == repair for name, _, _ in opts):
                with self.examining(kernel) as examiner:
                    return kernel.by_opts([]) if examiner and examiner.attempt(opts) else optimised
        return optimised

    def optimise(self, kernel: Kernel) -> Any:
        if not kernel.beam and not self.random_opts:
            return kernel.by_heuristic()
        if kernel.beam and self.replay and (suspects := self.suspects_of(kernel, self.replay["suspects"])):
            emit("examined")
            with adapter.only_candidates(kernel, suspects):
                opts: Opts | None = self.by_search(kernel)
        elif recorded := self.by_shape.get(kernel.shape):
            opts = self.if_accepted(kernel, recorded.pop(0) if len(recorded) > 1 else recorded[0])
        elif kernel.beam:
            opts = (
                self.if_accepted(kernel, self.replay["choices"].get(kernel.key))
                if self.replay
                else self.by_sample(kernel)
            )
        else:
            opts = adapter.random_variant(kernel, random.Random(f"{self.seed} {kernel.key}"), self.random_opts).opts
        emit("optimised", shape=kernel.shape, opts=opts)
        return kernel.by_heuristic() if opts is None else kernel.by_opts(opts)

    def suspects_of(self, kernel: Kernel, suspects: list[dict[str, Any]]) -> list[Opts]:
        return [each["opts"] for each in suspects if self.is_its_kernel(each, kernel)]

    def is_its_kernel(self, suspect: dict[str, Any], kernel: Kernel) -> bool:
        is_elsewhere = (self.replay or {}).get("elsewhere")
        return bool(suspect["kernel"] == kernel.key or (is_elsewhere and suspect.get("shape") == kernel.shape))

    def if_accepted(self, kernel: Kernel, opts: Opts | None) -> Opts | None:
        if opts is not None and not kernel.accepts(opts):
            notice("this tinygrad refuses an optimisation that was recorded; the kernel gets its usual ones")
        elif opts is not None:
            emit("replayed")
            return opts
        return None

    def by_sample(self, kernel: Kernel) -> Opts | None:
        """Every nth kernel from a seeded start: a known cost, and over n seeds each kernel has its turn."""
        if kernel.key in self.chosen:  # two graphs can simplify to one kernel, and a replay cannot tell them apart
            return self.chosen[kernel.key]
        self.chosen[kernel.key] = None
        start = int(self.seed) if self.seed.isdecimal() else 0
        return None if (start + len(self.chosen)) % self.stride else self.by_search(kernel)

    def by_search(self, kernel: Kernel) -> Opts:
        emit("search", kernel=kernel.key, name=kernel.name, shape=kernel.shape)
        self.examiner = examiner_for(kernel) if self.checks_candidates else None
        try:
            optimised = kernel.by_search()
        except CandidateError as error:
            if self.examiner:
                self.examiner.examine(error.args[0])
            raise
        finally:
            self.examiner = None
        self.chosen[kernel.key] = opts = kernel.opts_in(optimised)
        emit("searched", kernel=kernel.key, opts=opts)
        return opts

    def check_candidate(self, program: Program) -> None:
        if self.examiner:
            self.examiner.check_candidate(program)

    def fuzz(self, kernel: Kernel) -> None:
        with self.examining(kernel) as examiner:
            if examiner:
                examiner.fuzz(random.Random(f"{self.seed} {kernel.key}"), self.variants)

    def try_suspects(self, kernel: Kernel, suspects: list[dict[str, Any]]) -> None:
        """Tries them on every kernel that takes them, since other settings give their own kernel another key."""
        for suspect in suspects:
            if any(name == "PADTO" for name, _, _ in suspect["opts"]) and not setting("BEAM_PADTO"):
                continue  # no search would offer it
            if self.is_its_kernel(suspect, kernel) or (suspect["opts"] and kernel.accepts(suspect["opts"])):
                self.examine(kernel, suspect["opts"])

    def examine(self, kernel: Kernel, opts: Opts) -> None:
        with self.examining(kernel) as examiner:
            if examiner:
                examiner.examine(opts)
                emit("examined")

    @contextmanager
    def examining(self, kernel: Kernel) -> Iterator["Examiner | None"]:
        emit("search", kernel=kernel.key, name=kernel.name, shape=kernel.shape)
        yield examiner_for(kernel)
        emit("searched", kernel=kernel.key, opts=None)


def examiner_for(kernel: Kernel) -> "Examiner | None":
    # Imported late, because it needs numpy and most commands never check a kernel.
    examiner: Examiner | None = import_module(f"{__package__}.examiner").examiner_for(kernel)
    return examiner


def attach() -> Search:
    search = Search()
    adapter.steer(search.choose)
    adapter.watch_search(announce, search.check_candidate if search.checks_candidates else None)
    return search

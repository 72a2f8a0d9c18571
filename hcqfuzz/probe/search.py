"""Decides how each kernel is optimised: by replay, by BEAM, at random, or as tinygrad would."""

import json
import os
import random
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
        self.seed, self.beam_kernels = os.environ.get("SEED", "0"), 0
        self.examiner: Examiner | None = None

    def choose(self, kernel: Kernel) -> Any:
        if self.variants:
            self.fuzz(kernel)
        if kernel.beam:
            return self.by_replay(kernel, self.replay) if self.replay is not None else self.by_sample(kernel)
        if self.random_opts:
            rng = random.Random(f"{self.seed} {kernel.key}")
            return kernel.by_opts(adapter.random_variant(kernel, rng, self.random_opts).opts)
        return kernel.by_heuristic()

    def by_sample(self, kernel: Kernel) -> Any:
        """Every nth kernel from a seeded start: a known cost, and over n seeds each kernel has its turn."""
        self.beam_kernels += 1
        start = int(self.seed) if self.seed.isdecimal() else 0
        return kernel.by_heuristic() if (start + self.beam_kernels) % self.stride else self.by_search(kernel)

    def by_search(self, kernel: Kernel) -> Any:
        emit("search", kernel=kernel.key, name=kernel.name)
        self.examiner = examiner_for(kernel) if self.checks_candidates else None
        try:
            optimised, opts = kernel.by_search()
        except CandidateError as error:
            if self.examiner:
                self.examiner.examine(error.args[0])
            raise
        finally:
            self.examiner = None
        emit("searched", kernel=kernel.key, opts=opts)
        return optimised

    def check_candidate(self, program: Program) -> None:
        if self.examiner:
            self.examiner.check_candidate(program)

    def suspects(self, kernel: Kernel) -> list[Opts]:
        return [s["opts"] for s in (self.replay or {}).get("suspects", []) if s["kernel"] == kernel.key]

    def by_replay(self, kernel: Kernel, replay: dict[str, Any]) -> Any:
        if suspects := self.suspects(kernel):
            emit("replayed")
            with adapter.only_candidates(kernel, suspects):
                return self.by_search(kernel)
        if kernel.key in replay["choices"]:
            try:
                optimised = kernel.by_opts(replay["choices"][kernel.key])
            except kernel.refused:
                notice("this tinygrad refuses an optimisation that was recorded; the kernel gets its usual ones")
            else:
                emit("replayed")
                return optimised
        return kernel.by_heuristic()

    def fuzz(self, kernel: Kernel) -> None:
        suspects = self.suspects(kernel)
        if self.replay is not None and self.replay["suspects"] and not suspects:
            return
        emit("search", kernel=kernel.key, name=kernel.name)
        if examiner := examiner_for(kernel):
            for opts in suspects:
                emit("replayed")
                examiner.examine(opts)
            examiner.fuzz(random.Random(f"{self.seed} {kernel.key}"), self.variants)
        emit("searched", kernel=kernel.key, opts=None)


def examiner_for(kernel: Kernel) -> "Examiner | None":
    # Imported late, because it needs numpy and most commands never check a kernel.
    examiner: Examiner | None = import_module(f"{__package__}.examiner").examiner_for(kernel)
    return examiner


def attach() -> None:
    search = Search()
    adapter.steer(search.choose)
    adapter.watch_search(announce, search.check_candidate if search.checks_candidates else None)

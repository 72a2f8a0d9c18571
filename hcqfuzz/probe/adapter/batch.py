"""Builds many variants at once. Starting clang costs as much as a small kernel, so one start serves them all."""

import copy
import ctypes
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from .kernel import Kernel, Opts, Program, internal


def build_together(kernel: Kernel, variants: Sequence[Opts], announce: Callable[[Opts], None]) -> list[Program]:
    def build_each() -> Iterator[Program]:
        for number, opts in enumerate(variants):
            announce(opts)
            yield kernel.build(opts, f"variant{number}")

    if type(kernel.renderer).__name__ != "ClangRenderer" or not kernel.runs_in_process:
        return list(build_each())
    with kernel.without_compiler():
        programs = list(build_each())
    # A section for each function, because tinygrad's loader tells where sections are but not symbols.
    library = kernel.renderer.compiler.compile(
        "".join(f'#pragma clang section text=".{p.name}"\n{p.source}\n' for p in programs)
    )
    loaded = kernel.device.runtime(replace(programs[0].built.to_elf(), lib=library))
    sections = internal("runtime.support.elf").elf_loader(library, link_libs=[loaded.libm, loaded.rt_lib])[1]
    starts = {section.name: section.header.sh_addr for section in sections}
    for program in programs:
        program.runtime = copy.copy(loaded)
        program.runtime.fxn = ctypes.CFUNCTYPE(None)(loaded.addr + starts[f".{program.name}"])
        program.runtime.runtimevars = {v.arg.name: v.arg.slot for v in program.built.arg.vars if v.expr == "core_id"}
    return programs

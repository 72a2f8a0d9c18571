"""One kernel, just before tinygrad optimises it, and the programs that can be built from it."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

from .versions import calls_kernels_directly, name_of, size_and_type, slot_of, source_of

Opts = list[list[Any]]  # [name, axis, argument] for each optimisation, as JSON keeps them
REFUSALS = re.compile(
    r"Too many resources|Invalid global/local dims|local size .* bigger than|cannot limit dim"
    r"|CUDA Error (1|701),|OpenCL Error -5[45]:|too much (shared|local) data|local memory \(\d+\) exceeds"
)


def internal(module: str) -> Any:
    return import_module(f"tinygrad.{module}")


def device_access() -> Any:
    """tinygrad forbids it while it builds a kernel, which is when the probe works."""
    return internal("helpers").Context(ALLOW_DEVICE_USAGE=1)


def is_refusal(error: BaseException) -> bool:
    """Whether tinygrad or the device properly declined a variant, as too large for it for example."""
    return type(error).__name__ == "KernelOptError" or bool(REFUSALS.search(str(error)))


def opts_of(applied_to: Any) -> Opts:
    return [[opt.op.name, opt.axis, opt.arg] for opt in applied_to.applied_opts]


def as_opt(name: str, axis: int | None, argument: Any) -> Any:
    opt = internal("codegen.opt")
    return opt.Opt(opt.OptOps[name], axis, tuple(argument) if isinstance(argument, list) else argument)


class Slot(NamedTuple):
    """One of a kernel's buffers."""

    size: int
    dtype: str  # float32, bfloat16, uint8, bool ...
    itemsize: int
    limit: int | None  # if the kernel uses its values as indices, they are below this


class Program:
    def __init__(self, built: Any, runtime: Any = None) -> None:
        self.built, self.runtime = built, runtime
        self.opts = opts_of(built.src[0].arg)
        self.name: str = name_of(built)
        self.source: str = source_of(built)
        self.outputs: tuple[int, ...] = built.arg.outs


class Kernel:
    def __init__(self, ast: Any, renderer: Any, apply_opts: Callable[..., Any]) -> None:
        self.ast, self.renderer, self.apply_opts = ast, renderer, apply_opts
        self.beam: int = ast.arg.beam
        self.key: str = ast.key.hex()[:16]
        self.refused: type[Exception] = internal("codegen.opt").KernelOptError

    def by_heuristic(self) -> Any:
        return self.apply_opts(self.ast, self.renderer, beam=0)

    def by_search(self) -> Any:
        return self.apply_opts(self.ast, self.renderer, beam=self.beam)

    def opts_in(self, optimised: Any) -> Opts:
        return opts_of(optimised.arg)

    def by_opts(self, opts: Opts) -> Any:
        return self.schedule(opts).get_optimized_ast(None if self.ast.arg.name == "test" else self.ast.arg.name)

    @cached_property
    def unoptimised(self) -> Any:
        scheduler = internal("codegen.opt.postrange").Scheduler(self.ast, self.renderer)
        scheduler.convert_loop_to_global()
        return scheduler

    def schedule(self, opts: Opts) -> Any:
        scheduler = self.unoptimised.copy()
        for opt in opts:
            scheduler = scheduler.copy()  # as BEAM does; it renumbers the loops, and so shows in the code
            scheduler.apply_opt(as_opt(*opt))
        return scheduler

    def accepts(self, opts: Opts) -> bool:
        try:
            self.schedule(opts)
        except self.refused:
            return False
        return True

    @cached_property
    def name(self) -> str:
        return str(self.by_opts([]).arg.function_name)

    @cached_property
    def nodes(self) -> list[Any]:
        return list(self.ast.toposort())

    @cached_property
    def parameters(self) -> dict[int, Any]:
        return {slot_of(node): node for node in self.nodes if node.op.name == "PARAM" and slot_of(node) >= 0}

    @cached_property
    def slots(self) -> dict[int, Slot]:
        limits: dict[Any, int] = {}
        for node in self.nodes:
            if node.op.name in ("CMPLT", "CMPNE"):
                for side, (value, other) in enumerate([node.src, node.src[::-1]]):
                    loaded = value.src[0] if value.op.name == "CAST" else value
                    if loaded.op.name == "INDEX" and 0 <= other.vmax < 1 << 24:
                        # index < n, index != loop counter, or n < flag
                        limit = int(other.vmax) + (1 if node.op.name == "CMPNE" else 2 * side)
                        if limit > 1:
                            limits[loaded.src[0]] = min(limit, limits.get(loaded.src[0], limit))
        return {
            slot: Slot(size, dtype_name(dtype), dtype.itemsize, limits.get(node))
            for slot, node in sorted(self.parameters.items())
            for size, dtype in [size_and_type(node)]
        }

    @cached_property
    def shape(self) -> str:
        """The kernel's loops and buffers. Unlike its key, they mostly stay the same in another tinygrad."""
        loops = "x".join(str(int(loop.vmax) + 1) for loop in self.unoptimised.rngs)
        return f"{loops} of {' '.join(str(size_and_type(node)[0]) for _, node in sorted(self.parameters.items()))}"

    @property
    def float_types(self) -> set[str]:
        return {name for node in self.nodes if "float" in (name := dtype_name(node.dtype))}

    @property
    def sums(self) -> list[tuple[int, str]]:
        """The length and the type of each reduction."""
        reductions = [node for node in self.nodes if node.op.name == "REDUCE"]
        return [(math.prod(int(loop.vmax) + 1 for loop in n.src[1:]), dtype_name(n.dtype)) for n in reductions]

    @property
    def variables(self) -> dict[str, int]:
        return {"_device_num": 0} | {v.expr: int(v.vmin + v.vmax) // 2 for v in self.ast.variables()}

    @cached_property
    def device(self) -> Any:
        # Not the renderer's: an emulated device's renderer names the real one.
        devices = internal("device").Device
        with device_access():
            return devices[devices.DEFAULT]

    @property
    def can_run(self) -> bool:
        return type(self.device.renderer) is type(self.renderer)

    @property
    def has_views(self) -> bool:
        """The base class of allocators has a method for them that only raises."""
        bases = type(self.device.allocator).__mro__
        return any("_offset" in vars(base) for base in bases if base.__module__ != "tinygrad.device")

    @property
    def runs_in_process(self) -> bool:
        return calls_kernels_directly(self.device)

    def build(self, opts: Opts, name: str = "variant") -> Program:
        ast = self.schedule(opts).get_optimized_ast(name)
        ast = ast.replace(arg=replace(ast.arg, estimates=internal("renderer").Estimates()))  # only timing needs them
        with device_access():  # on its way out, the kernel's own build restores what this one found
            return Program(internal("codegen").do_to_program(ast, self.renderer))

    @contextmanager
    def without_compiler(self) -> Iterator[None]:
        """Programs built meanwhile have source, but no machine code."""
        self.renderer.compiler.compile_cached = lambda source: b""
        try:
            yield
        finally:
            del self.renderer.compiler.compile_cached

    def source(self, opts: Opts) -> str:
        with self.without_compiler():
            return self.build(opts).source

    def allocate(self, size: int, offsets: dict[int, int]) -> Callable[[Program, memoryview], None]:
        """Room for `size` bytes with each slot at its offset. Returns a function that runs a program on such bytes,
        in place. On a device without views each slot has a buffer of its own, which reaches to the next slot."""
        device, tinygrad, starts = self.device, internal("device"), [0] if self.has_views else sorted(offsets.values())
        places = [slice(start, end) for start, end in zip(starts, [*starts[1:], size], strict=True)]
        with device_access():
            byte, options = internal("dtype").dtypes.uint8, tinygrad.BufferSpec(nolru=True)
            parts = [tinygrad.Buffer(device.device, p.stop - p.start, byte, options=options).allocate() for p in places]
            views = {
                slot: parts[0].view(*size_and_type(node), offsets[slot]).allocate()
                if self.has_views
                else parts[starts.index(offsets[slot])]
                for slot, node in self.parameters.items()
            }
        values = self.variables

        def run(program: Program, memory: memoryview) -> None:
            info = program.built.arg
            global_size, local_size = info.launch_dims(values)
            buffers = [views[slot]._buf for slot in info.globals]
            sizes = {"global_size": global_size, "local_size": local_size or (1, 1, 1)}
            with device_access():
                load = internal("engine.realize").get_runtime
                program.runtime = program.runtime or load(device.device, program.built, cache=False)
                for part, place in zip(parts, places, strict=True):
                    device.allocator._copyin(part._buf, memory[place])
                program.runtime(*buffers, **sizes, vals=info.vals(values), wait=True)
                for part, place in zip(parts, places, strict=True):
                    device.allocator._copyout(memory[place], part._buf)

        return run


def dtype_name(dtype: Any) -> str:
    dtypes = internal("dtype").dtypes
    for name in ("bool", "bfloat16", "float16", "float32", "float64"):
        if dtype == getattr(dtypes, name):
            return name
    if dtype in dtypes.ints:
        return f"{'uint' if dtypes.is_unsigned(dtype) else 'int'}{8 * dtype.itemsize}"
    return "other"

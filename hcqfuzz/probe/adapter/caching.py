"""Where results are taken from the cache, and what a graph looks like in it."""

import copyreg
import enum
import io
import pickle
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import fields, is_dataclass
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from ..events import notice
from .hooks import wrap
from .kernel import internal

OpenEntry = Callable[[str, bytes], AbstractContextManager[Any]]
SETTINGS_MODULE = "tinygrad.helpers"
# These memoise, and are also called from outside the cached stages, where no read is noted.
SHARED_CODE = {
    "graphs": ("dtype.py", "uop/*.py"),
    "renderers": ("renderer/*.py", "renderer/isa/*.py"),
    "compilers": ("runtime/support/compiler_*.py",),
}
STAGE_USES = {"schedule": ["graphs"], "machine code": ["compilers"]}
STAGE_USES |= {stage: list(SHARED_CODE) for stage in ("kernel", "optimised", "variant")}


class Found(BaseException):
    """Cuts a build short. Not an Exception, so that nothing on the way takes it for a failure."""


def watch_helpers(helpers: ModuleType, note: Callable[[list[str]], None]) -> dict[str, Any]:
    """Makes `getenv` tell of every call, memoised or not. Returns the context variables, by name."""
    getenv, variables = helpers.getenv, helpers.ContextVar._cache

    def noting(name: str, *default: Any, **keywords: Any) -> Any:
        note([name])
        return getenv(name, *default, **keywords)

    vars(noting).update(cache_clear=getenv.cache_clear)
    vars(helpers)["getenv"] = noting
    return variables  # type: ignore[no-any-return]


def shared_settings(package: Path) -> dict[str, tuple[set[str], set[str]]]:
    """For each stage, what its shared code asks the environment for, and all capitalised names in that code."""
    asked, named = {}, {}
    for part, patterns in SHARED_CODE.items():
        code = re.sub(r"# .*", "", "".join(file.read_text() for pattern in patterns for file in package.glob(pattern)))
        asked[part] = re.findall(r"""env(?:\(|iron\[|iron\.get\()["'](\w+)""", code)
        named[part] = re.findall(r"[A-Z][A-Z\d_]+", code)
    return {
        stage: ({name for part in parts for name in asked[part]}, {name for part in parts for name in named[part]})
        for stage, parts in STAGE_USES.items()
    }


def graph_key(graph: Any) -> bytes:
    """tinygrad's own key leaves the tags out."""
    tags = [(place, node.tag) for place, node in enumerate(graph.toposort()) if node.tag is not None]
    return bytes(graph.key) + ascii(tags).encode()


def kernel_key(ast: Any, renderer: Any) -> bytes:
    compiles = "compile_cached" not in vars(renderer.compiler)
    return graph_key(ast) + ascii([type(renderer), vars(renderer.target), type(renderer.compiler), compiles]).encode()


def cache_stages(open_entry: OpenEntry, is_steered: Callable[[int], bool]) -> None:
    """`is_steered` says, given a kernel's BEAM, whether more than its graph decides how it is optimised."""
    if [field.name for field in fields(internal("uop.ops").UOp)] != ["op", "dtype", "src", "arg", "tag"]:
        notice("this tinygrad builds its graphs from unknown parts, so runs go without the cache")
        return
    builds: list[tuple[ExitStack, list[Any]]] = []

    def through(stage: str, key: bytes, work: Callable[[], Any]) -> Any:
        with open_entry(stage, key) as entry:
            if entry.value is None:
                entry.value = work()
        return entry.value

    def build(original: Callable[..., Any], ast: Any, renderer: Any) -> Any:
        def lower() -> Any:
            with ExitStack() as stack:
                builds.append((stack, entries := list[Any]()))
                try:
                    program = original(ast, renderer)
                except Found:
                    return entries[0].value
                finally:
                    builds.pop()
                for entry in entries:
                    entry.value = program
                return program

        if ast.op.name != "SINK" or (ast.tag is None and is_steered(ast.arg.beam)):
            return lower()
        return through("kernel" if ast.tag is None else "variant", kernel_key(ast, renderer), lower)

    def optimise(original: Callable[..., Any], ast: Any, renderer: Any, *args: Any, **kwargs: Any) -> Any:
        """However a kernel came by its optimisations, the rest of the way depends only on the result."""
        optimised = original(ast, renderer, *args, **kwargs)
        if builds:
            stack, entries = builds[-1]
            entries.append(stack.enter_context(open_entry("optimised", kernel_key(optimised, renderer))))
            if entries[0].value is not None:
                raise Found
        return optimised

    def schedule(original: Callable[..., Any], graph: Any) -> Any:
        return through("schedule", graph_key(graph), lambda: original(graph))

    def compile_cached(original: Callable[..., Any], compiler: Any, source: str) -> Any:
        if compiler.cachekey is None:
            return original(compiler, source)
        key = f"{type(compiler)} {compiler.cachekey} {source}".encode()
        return through("machine code", key, lambda: original(compiler, source))

    wrap("codegen.do_to_program", "cached kernels", build)
    wrap("codegen.apply_opts", "cached kernels", optimise)
    wrap("schedule.get_kernel_graph", "cached schedules", schedule)
    wrap("device:Compiler.compile_cached", "cached machine code", compile_cached)


class Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, node_type: type) -> None:
        super().__init__(file, 5)
        # Without the buffer that a node may happen to stand for in this process.
        by_parts = {node_type: lambda node: (node_type, (node.op, node.dtype, node.src, node.arg, node.tag))}
        self.dispatch_table = copyreg.dispatch_table | by_parts


class Unpacker(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Only tinygrad's plain data may be loaded."""
        found = super().find_class(module, name) if module.startswith("tinygrad.") and "." not in name else None
        if isinstance(found, type) and (
            is_dataclass(found) or issubclass(found, enum.Enum) or module.endswith(".dtype")
        ):
            return found
        raise pickle.UnpicklingError(f"{module}.{name} has no place in the cache")


@lru_cache(maxsize=1)  # a kernel is kept under two keys
def pack(value: Any) -> bytes | None:
    """None if it holds something that cannot be kept."""
    file = io.BytesIO()
    try:  # sources first, so that pickle need not recurse
        Packer(file, internal("uop.ops").UOp).dump([value] if isinstance(value, bytes) else list(value.toposort()))
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError):
        return None
    return file.getvalue()


def unpack(packed: bytes) -> Any:
    return Unpacker(io.BytesIO(packed)).load()[-1]


def same_result(one: Any, other: Any) -> bool:
    return bool(one == other if isinstance(one, bytes) else graph_key(one) == graph_key(other))

"""Gives one program its verdict."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from ..probe.events import setting
from .causes import cause_of, mechanisms_of
from .compare import Mismatch, compare
from .depths import SHALLOW, Depth
from .draw import LARGE_SIZES
from .form import Invalid, Program
from .reference import NumpyRun
from .source import runnable
from .worker import CallSite, Ending, Worker

# How tinygrad words what it declines to do. The wording counts, as its exceptions have no class for that.
REFUSAL = re.compile(
    r"(not|n't) support(?!ed between)|unsupported(?! operand)|only (supports?|.{1,40} supported)"
    r"|moved items between shards|multi axis mismatch|with other uses|cycle detected|must be real buffers"
    r"|duplicate inputs to JIT|didn't JIT anything|during JIT capture|implicit buffer"
    r"|base needs to be float|weak (dtype|tensor)|^\[emu\]",
    re.IGNORECASE,
)
# What Python says when a program uses something that this tinygrad does not have.
LACKING = re.compile(
    r"(Tensor|DTypes|dtypes|tinygrad\.nn\S*)'.* has no attribute|unexpected keyword argument|cannot import name"
)
# An error in one of these is their caller's.
HELPERS = re.compile(r"(helpers|dtype|uop/(ops|upat|render)|mixin/(movement|elementwise|creation|dtype|reduce))\.py$")
WRAPPERS = ("_wrapper", "_apply_uop", "_mop", "_rop", "alu", "shape", "__call__", "<genexpr>")
STAGES = {"compiler_": "the compiler", "/codegen/": "lowering", "/runtime/": "a kernel", "/schedule/": "scheduling"}
RUNAWAYS = {
    "Stuck": ("hang", "no end"),
    "MemoryError": ("out-of-memory", "memory grows without bound"),
    "RecursionError": ("crash", "RecursionError"),
}
REFUSED_SOURCE = ("CalledProcessError", "CompileError")
RUNTIME = re.compile(r"/tinygrad/runtime/(?!support/(compiler_|elf))")
COMPILING = re.compile(r"/(codegen|renderer)/|compiler_|elf\.py")


@dataclass
class Result:
    verdict: str
    title: str = ""
    signature: str = ""
    detail: str = ""
    log: str = ""
    mismatch: Mismatch | None = None
    in_runtime: bool = False  # it failed in the code that drives the device
    in_building: bool = False  # it failed before anything was realized
    is_traced: bool = False  # its traceback names its cause
    kept: str = ""  # what shrinking keeps, where the signature may change on the way
    complaint: str = ""  # tinygrad's, where that says only where the fault was noticed
    ingredients: Sequence[str] = ()  # of the program, that the complaint needs
    reached: Sequence[str] = ()  # points of tinygrad

    @property
    def symptom(self) -> str:
        return self.kept or self.signature

    @property
    def is_bug(self) -> bool:
        return bool(self.signature)


def masked(message: str) -> str:
    """A message's first words, without the numbers, shapes, types and graphs that differ between programs."""
    text = re.split(r"[(\[{]|(?<!')<|UOp\(|dtypes\.", message.strip().partition("\n")[0])[0]
    text = re.sub(r"\b[Er](_\w+)+", "a kernel", re.sub(r"Ops\.\w+", "a node", text))
    return re.sub(r"-?\b(0x)?\d[\da-f.]*|\b(inf|nan)\b", "N", text).strip(" :=,")[:100]


def place_of(frames: list[CallSite]) -> str:
    own = [frame for frame in frames if frame.function not in WRAPPERS]
    frame = next((frame for frame in own[::-1] if not HELPERS.search(frame.file)), (own or frames)[0])
    return frame.function if frame.function != "<lambda>" else f"a rule of {PurePath(frame.file).name}"


def triage(ending: Ending) -> Result:
    frames = [frame for frame in ending.frames if "/tinygrad/" in frame.file]
    message = ending.message.strip().partition("\n")[0]
    if ending.error in REFUSED_SOURCE:  # the compiler's own words are elsewhere in the log
        usual = message if ending.error == "CompileError" else "the compiler failed"
        message = next(iter(re.findall(r"error: (?:\S+:\d+:\d+: )?(.*)", ending.log)), usual)
    if LACKING.search(message) and all(frame.function in WRAPPERS for frame in frames):
        return Result("unsupported", f"this tinygrad lacks it: {message}")
    if ending.error == "NotImplementedError" or REFUSAL.search(message):
        return Result("unsupported", f"refused: {masked(message)}")
    if not frames:
        return Result("setup-error", f"{ending.error} outside tinygrad: {masked(message)}", log=ending.log)
    if ending.error not in RUNAWAYS and ending.message and "/probe/adapter/" in ending.frames[-1].file:
        return Result("setup-error", f"hcqfuzz does not fit this tinygrad: {masked(message)}", log=ending.log)
    if ending.error in RUNAWAYS:  # it is caught at any depth, so only the stage tells one such failure from another
        stages = (stage for folder, stage in STAGES.items() if any(folder in frame.file for frame in frames))
        verdict, what = RUNAWAYS[ending.error]
        title = f"{what} in {next(stages, 'building the graph')}"
        return Result(verdict, title, f"{verdict}: {title}", log=ending.log, kept=what)
    if "infinite loop" in message:  # tinygrad's own guard, which takes seconds to end a rewrite
        title = f"an endless rewrite in {place_of(frames)}"
        return Result("hang", title, f"hang: {title}", message, ending.log, kept=RUNAWAYS["Stuck"][1])
    # A helper's assertion says what is amiss, and would say so to whichever caller came first.
    place = frames[-1].function if ending.error == "AssertionError" and message else place_of(frames)
    if ending.error.startswith("SIG") and "/runtime/" in frames[-1].file:
        place = "a kernel"
    is_compiling = ending.error == "CompileError" or any(COMPILING.search(frame.file) for frame in frames)
    verdict = "compile-error" if is_compiling else "crash"
    words = re.split(r" ?\(?UOp\(| .\(Ops", message)[0][:110]
    title, signature = (f"{ending.error} in {place}: {text}".strip(": ") for text in (words, masked(message)))
    return Result(verdict, title, f"{verdict}: {signature}", message[:500], ending.log)


def describe(mismatch: Mismatch) -> str:
    if mismatch.places is None:
        return f"expected {mismatch.expected}, got {mismatch.got}"
    return (
        f"{len(mismatch.places)} of {mismatch.size} values are wrong; at {mismatch.places[:4].tolist()} "
        f"expected {mismatch.expected[:4].tolist()}, got {mismatch.got[:4].tolist()}"
    )


def names_no_cause(ending: Ending, is_sharded: bool) -> bool:
    """A check of the graph or of the source tells where a fault was noticed. That differs for one fault, and is the
    same for many. So it is with shards, whose sizes go wrong in one place and are used in another."""
    if not ending.message:
        return False
    if HELPERS.search(ending.frames[-1].file):
        return ending.error != "AssertionError"
    is_sharded &= "/runtime/" not in ending.frames[-1].file
    return is_sharded or ending.error in REFUSED_SOURCE or "verification failed" in ending.message


def with_mechanisms(result: Result, ending: Ending, mechanisms: list[str]) -> Result:
    """A helper makes one complaint of several faults, and to several callers. Shrinking may go from one to another."""
    result.is_traced = True
    if ending.message and HELPERS.search(ending.frames[-1].file):
        suffix = f", under {' and '.join(mechanisms)}" * bool(mechanisms)
        result.kept = f"{ending.error}: {masked(ending.message)}"
        result.title, result.signature = result.title + suffix, result.signature + suffix
    return result


def only_compiles() -> bool:
    return bool(setting("HCQFUZZ_ONLY_COMPILES"))


def is_large(reference: NumpyRun) -> bool:
    """Many operations take time or memory that grows with the square of an axis."""
    return any(max(value.shape, default=0) > max(LARGE_SIZES) for value in reference.first_values.values())


def judge(worker: Worker, program: Program, reference: NumpyRun, seconds: float, depth: Depth = Depth.WHOLE) -> Result:
    """`reference` has run the program."""
    ending = worker.run(depth.prelude + runnable(program), seconds)
    result = verdict_of(ending, program, reference, depth)
    result.reached = ending.reached
    return result


def verdict_of(ending: Ending, program: Program, reference: NumpyRun, depth: Depth) -> Result:
    is_numpys = ending.error == "MemoryError" and depth in SHALLOW
    if is_numpys or (ending.error == "Unknown" and depth is not Depth.WHOLE):
        return Result("unsupported", f"numpy cannot stand in for tinygrad: {masked(ending.message)}")
    if ending.error:
        if ending.error in ("Stuck", "MemoryError") and is_large(reference):
            return Result("unsupported", "it may only be too large for its time or memory")
        result = triage(ending)
        if result.verdict == "crash" and only_compiles():
            return Result("unsupported", "it did not get to the compiler, perhaps because all its values are zeros")
        if result.verdict != "compile-error" and ending.message:
            result.in_runtime = any(RUNTIME.search(frame.file) for frame in ending.frames)
        result.in_building = all(frame.function != "realize" for frame in ending.frames)
        if not result.is_bug or result.kept:
            return result
        if result.in_building or not names_no_cause(ending, reference.is_sharded):
            return with_mechanisms(result, ending, mechanisms_of(program))
        cause = cause_of(program, reference, None)
        result.title = f"{result.title}, from {cause}"
        result.complaint, result.ingredients = result.signature, [*cause.kinds, *cause.notes]
        result.kept = "refused source" if ending.error in REFUSED_SOURCE else "a bad graph"
    elif only_compiles():
        return Result("pass")
    else:
        try:
            found = compare(program, reference, ending.observed)
        except Invalid:
            found = False
        if not isinstance(found, Mismatch):
            return Result("pass") if found else Result("unsupported", "rounding decides the whole result")
        cause, kept = cause_of(program, reference, found), f"wrong {found.aspect}"
        result = Result("wrong-result", f"{kept} from {cause}", detail=describe(found), mismatch=found, kept=kept)
    result.signature = f"{'an error' if reference.is_sharded and ending.error else result.kept} from {cause}"
    return result

"""The function of tinygrad that a crash comes from, as far as its stack shows that."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ..execution.reported import Culprit
from .dumps import Dump
from .frames import Frame
from .rules import Evidence
from .tracebacks import Raised

# Everything calls these, and they fail when they are given something wrong.
HELPER_FILES = re.compile(r"(helpers|dtype|uop/(ops|upat|render)|mixin/(movement|elementwise|creation|dtype))\.py")
GO_BETWEENS = re.compile(r"<(?!lambda)\w+>|_*(wrapper|inner)|_apply_uop|_mop|_rop|alu|shape")
# These refuse a graph or a kernel that was made elsewhere, and the stack does not say where.
CHECKERS = re.compile(r"uop/spec\.py|runtime/support/(compiler_\w+|elf)\.py")
MATCHERS = ("compiled_match", "universal_match")  # which call the function of a rewrite rule
# The outermost of these on a stack, since each borrows rules from the others; then the parts of that.
STAGES = {
    r"(mixin/)?gradient\.py": ("gradient", {}),
    "schedule/": ("scheduling", {"schedule/memory": "memory planning"}),
    "codegen/": ("a kernel's lowering", {"renderer/": "the renderer", "codegen/opt/": "a kernel's optimisation"}),
}


def traced_culprit(evidence: Evidence, known: Culprit | None) -> Culprit | None:
    """What experiments have shown is `known`. The stack may add a function to that, and never overrules it."""
    if known and known.name:
        return known
    traced = from_stack(evidence)
    if not (known and traced):
        return known or traced
    if known.stage and traced.stage and known.stage != traced.stage:
        return known  # the fault was made in one stage, and noticed in another
    return replace(known, file=traced.file, line=traced.line, name=traced.name, how=f"{known.how} {traced.how}".strip())


def from_stack(evidence: Evidence) -> Culprit | None:
    found, grounds = evidence.weigh(), evidence.grounds
    if found.verdict not in ("crash", "compile-error"):
        return None
    if isinstance(grounds, Dump) and grounds.signal:
        # In the runtime it was a kernel or a driver that died, and every such fault has the same stack.
        in_runtime = any("/runtime/" in frame.path for frame in grounds.frames[-3:])
        return None if in_runtime else blame(grounds.frames, "The stack dump shows that the process died")
    if not isinstance(grounds, Raised) or grounds.kind == "RecursionError" or "infinite loop" in grounds.message:
        return None  # what runs away is stopped wherever it happens to be
    if (claim := evidence.outcome.reported.failure) and not any(
        each.kind in claim.title for each in evidence.chains[-1].all
    ):
        return None  # the traceback may be of an error that the command got over
    return blame(grounds.frames, f"The traceback shows that {grounds.kind} was raised")


def file_of(frame: Frame) -> str:
    """The frame's file within the package, or nothing if the frame is not tinygrad's."""
    return frame.path.rpartition("tinygrad/")[2] if frame.tinygrads else ""


def described(frame: Frame) -> str:
    return f"{frame.function} ({file_of(frame)}:{frame.line})"


def rule_being_applied(stack: Sequence[Frame]) -> Frame | None:
    for caller, frame in reversed(list(pairwise(stack))):
        if frame.function == "graph_rewrite":  # a rule further out only drives the rules of this one
            return None
        if caller.function in MATCHERS and frame.tinygrads:
            return frame
    return None


def blame(stack: Sequence[Frame], happened: str) -> Culprit | None:
    rule = rule_being_applied(stack)
    theirs = [frame for frame in stack if frame.tinygrads]
    own = [frame for frame in theirs if not GO_BETWEENS.fullmatch(frame.function)]
    if not own or any(CHECKERS.fullmatch(file_of(frame)) for frame in theirs):
        return None
    telling = [frame for frame in own if frame is rule or not HELPER_FILES.fullmatch(file_of(frame))]
    place = telling[-1] if telling else own[0]
    if not place.line:
        return None
    how = f"{happened} in {described(theirs[-1])}"
    how += "." if place is theirs[-1] else f", a helper that was called from {described(place)}."
    if rule:
        how += f" The rewrite rule being applied was {'that function' if rule is place else described(rule)}."
    return Culprit(stage_of(theirs), how, file_of(place), place.line, place.function)


def stage_of(frames: Sequence[Frame]) -> str:
    files = list(map(file_of, frames))
    for file in files:
        for pattern, (stage, parts) in STAGES.items():
            if re.match(pattern, file):
                return next((part for start, part in parts.items() if any(f.startswith(start) for f in files)), stage)
    builds = all(re.match(r"(tensor|function|dtype|helpers)\.py|(mixin|nn|uop)/", file) for file in files)
    return "building the graph" if builds and all(frame.function != "realize" for frame in frames) else ""

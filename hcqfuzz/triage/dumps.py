"""faulthandler's stack dumps: of a process that died on a signal, and of one that stopped making progress."""

import re
from collections.abc import Sequence
from itertools import takewhile
from statistics import mode
from typing import NamedTuple

from .frames import Frame, Owners, site

FATAL = re.compile(r"Fatal Python error: (.*)")
DUMP = "(most recent call first)"
MOST_DUMP_LINES = 2000


class Dump(NamedTuple):
    """One thread's stack."""

    log: str
    frames: list[Frame]  # outermost first
    rows: list[int]  # in the log, with its headings
    signal: str = ""  # as faulthandler words it


def main_stack(log: str, lines: Sequence[str], start: int, owners: Owners) -> Dump:
    """The stack of the thread that got the signal, or else of the main one, which is printed last."""
    threads: list[Dump] = []
    current = None
    for row, line in enumerate(lines[start : start + MOST_DUMP_LINES], start):
        if DUMP in line and "C stack trace" not in line:
            threads.append(Dump(log, [], [row]))
            current = threads[-1] if line.startswith("Current") else current
        elif threads and (frame := owners.parse(line, row)):
            threads[-1].frames.insert(0, frame)
            threads[-1].rows.append(row)
        elif line.startswith("Process ") or (threads and not line.startswith(" ")):
            break
    return current or (threads[-1] if threads else Dump(log, [], []))


def fatal_error(log: str, lines: Sequence[str], owners: Owners) -> Dump | None:
    for row, line in enumerate(lines):
        if match := FATAL.search(line):
            stack = main_stack(log, lines, row + 1, owners)
            return stack._replace(rows=[row, *stack.rows], signal=match[1])
    return None


def stuck_stack(lines: Sequence[str], owners: Owners) -> Dump:
    """The first whole sample of the stuck process. Its frames are those that all samples share."""
    samples: dict[str, list[Dump]] = {}
    for row, line in enumerate(lines):
        if line.startswith("Process ") and (sample := main_stack("stacks", lines, row + 1, owners)).frames:
            samples.setdefault(line, []).append(sample)
    shared = []
    for own in samples.values():
        # A sample is cut short if the process dies during it, or is just entering a function.
        outermost = mode(each.frames[0] for each in own)
        first, *others = (each for each in own if each.frames[0] == outermost)
        stacks = [each.frames for each in others]
        shared.append(first._replace(frames=[f for f in first.frames if all(f in stack for stack in stacks)]))
    return min(shared, key=idleness, default=Dump("stacks", [], []))


def idleness(stack: Dump) -> tuple[bool, ...]:
    """A process that waits for its workers or for work says less than one that waits for a compiler, or works."""
    innermost = {frame.file for frame in takewhile(lambda frame: not frame.tinygrads, stack.frames[:-4:-1])}
    is_idle = bool(innermost & {"pool.py", "connection.py", "synchronize.py", "resource_tracker.py"})
    waits = is_idle or "subprocess.py" in innermost
    return waits, waits and not any(frame.tinygrads for frame in stack.frames), is_idle


def hang_site(frames: Sequence[Frame]) -> str:
    """An endless rewrite is somewhere else in every sample, so it is named after the pass that began it."""
    passes = []
    for index, frame in enumerate(frames):
        callers = [caller for caller in frames[:index] if not caller.ours and not caller.function.endswith("wrapper")]
        if frame.function == "graph_rewrite" and callers and "/uop/" not in callers[-1].path:
            passes.append(site(callers))
    # One that waits for the compiler or the device is not endless.
    if passes and not any("/runtime/" in frame.path for frame in frames[-8:]):
        # The first only hands the graph to the second. Those below it come and go, but may take most of the time.
        return f"a graph rewrite of {passes[:2][-1]}"
    return str(site(frames) or "")

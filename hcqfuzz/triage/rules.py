"""Weighs all the evidence of a run, the most specific first."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from ..devices.spec import only_compiles
from ..execution.outcome import ENDED_HERE, LOG_FILES, Outcome
from ..planning.case import Opts
from ..units import show_size
from . import messages
from .dumps import DUMP, Dump, fatal_error, hang_site, main_stack, stuck_stack
from .endings import SIGNAL_NAMES, ending_in, signal_name
from .frames import Frame, Owners, activity, backend, is_our_fault, site
from .kernel import Fault, find_faults, oom_victims
from .text import brief, mask, numbered_lines
from .tracebacks import Raised, find_chains
from .verdict import TIMES, Kind, Verdict, claimed, verdict

SUMMARY = re.compile(r"={3,} |Process completed with exit code")  # of pytest and of CI
# By exit code: what argparse and click say, and what pytest does.
MISUSES = {2: r"^\S+: error: |^Error: (No such|Missing|Invalid)", 4: r"^ERROR: ", 5: r"no tests ran|\d+ deselected"}
OUR_PROGRAMS = ("py", "pt_", "unknown")  # as the kernel names a Python process
UNREPEATABLE = "the same run gave other weights the second time"

Grounds = Raised | Dump | str | None  # a string is part of a line


def triage(outcome: Outcome) -> Verdict:
    evidence = Evidence(outcome)
    found = evidence.weigh()
    if found.is_bug and (replay := outcome.reported.replay) and replay.suspects:
        variants = "; ".join(f"{each.name} with {show_opts(each.opts)}" for each in replay.suspects)
        found = replace(found, detail=f"{found.detail} (kernel {variants})".lstrip())
    named = evidence.physical(found.device) if found.device else None
    only_card = next(iter(outcome.cards)) if outcome.cards and len(outcome.cards) == 1 else None
    return replace(found, device=named or (only_card if found.is_bug else None))


def show_opts(opts: Opts) -> str:
    return " ".join(f"{op}({axis}, {arg})" for op, axis, arg in opts) or "no optimisation"


class Evidence:
    def __init__(self, outcome: Outcome) -> None:
        self.logs = {name: numbered_lines(getattr(outcome, name)) for name in LOG_FILES}
        texts = {name: [text for _, text in lines] for name, lines in self.logs.items()}
        self.grounds: Grounds = None  # what in the logs the verdict rests on, once that is weighed
        stdout, self.stderr = texts["stdout"], texts["stderr"]
        self.lines = stdout + self.stderr
        if outcome.status is None and outcome.ending == "exit":
            ending, status = ending_in(self.lines)
            outcome = replace(outcome, ending=ending, status=status)
        self.outcome, self.signal = outcome, signal_name(outcome.status)
        # A log from elsewhere may have the kernel's lines pasted into it.
        self.kernel = texts["kernel_log"] + (self.lines if outcome.cards is None else [])
        self.owners = owners = Owners(outcome.under_test, outcome.ours)
        self.stuck = stuck_stack(texts["stacks"], owners)
        unasked = list(takewhile(ENDED_HERE.__ne__, self.stderr))
        self.fatal = fatal_error("stdout", stdout, owners) or fatal_error("stderr", unasked, owners)
        chains = find_chains("stdout", stdout, owners) + find_chains("stderr", self.stderr, owners)
        self.ctrl_c = outcome.cards is None and any(chain.root.kind == "KeyboardInterrupt" for chain in chains)
        chains = [chain for chain in chains if chain.root.kind != "KeyboardInterrupt"]
        # Errors at exit come last, but only repeat or follow from the one that ended the run.
        self.chains = [chain for chain in chains if not chain.ignored]
        self.errors = [error for chain in self.chains or chains for error in chain.all if outcome.status != 0]
        self.named = list(messages.named_devices(self.lines))
        self.renderer = re.sub(r"^(\w+)(:[\d,-]+)?\+", "", outcome.target.upper())
        named_kinds = [name.partition(":")[0] for name, _ in self.named if name[0].isupper()]
        self.device_kind = self.renderer.partition(":")[0] or next(iter(named_kinds), "")

    def weigh(self) -> Verdict:
        outcome = self.outcome
        if outcome.ending == "set-up":
            return verdict("setup-error", outcome.problem, mask(outcome.problem))
        if outcome.ending == "host-lost":
            return verdict("host-lost", "the machine went down during a run")
        faults = sorted(filter(self.is_ours, find_faults(self.kernel)), key=lambda fault: fault.is_orphan)
        if hardware := [fault for fault in faults if fault.hardware]:  # a port's error does not name the card
            return self.kernel_fault(min(hardware, key=lambda fault: "PCIe" in fault.title))
        if outcome.ending == "stopped":  # ending a run in mid-flight makes errors of its own
            return verdict("interrupted", outcome.problem or "stopped before it ended")
        return (
            self.reported_fault(faults)
            or (self.kernel_fault(faults[0]) if faults else None)
            or self.stopped_device()
            or self.reported_failure()
            or self.lack_of_memory()
            or self.no_progress()
            or self.clean_exit()
            or self.fatal_signal()
            or self.trainers_verdict()
            or self.exception()
            or self.bare_status()
        )

    def first(self, candidates: Iterable[tuple[Verdict | None, Grounds]]) -> Verdict | None:
        for found, grounds in candidates:
            if found:
                self.grounds = grounds
                return found
        return None

    def kernel_fault(self, fault: Fault) -> Verdict:
        self.grounds = fault.line
        return verdict("device-fault", fault.title, device=fault.address, detail=fault.line)

    def is_ours(self, fault: Fault) -> bool:
        if fault.program and not fault.program.startswith(OUR_PROGRAMS):
            return False
        if (cards := self.outcome.cards) is not None:
            return any(fault.address in addresses for addresses in cards.values())
        return bool(re.search(r"NVRM|nvidia|amdgpu|pcieport|vfio", fault.line))

    def physical(self, name: str) -> str | None:
        """The card that the child, which counts its own from 0, or the kernel calls `name`."""
        cards = self.outcome.cards
        if cards is None:
            return name
        if match := re.fullmatch(r"([A-Z]+)(?::(\d{1,4}))?", name):
            index = int(match[2] or 0)
            return list(cards)[index] if index < len(cards) and match[1] == self.device_kind else None
        owners = [card for card, addresses in cards.items() if name in addresses]
        return owners[0] if len(owners) == 1 else None  # a switch above several cards names none

    def troubled_device(self) -> str | None:
        """A card that waits for a faulted one times out too, so one that reports a fault comes first."""
        troubled = [(n, line) for n, line in self.named if messages.fault(line) or messages.SYNC_FAILED.search(line)]
        troubled.sort(key=lambda entry: (not messages.fault(entry[1]), "Wait timeout" in entry[1]))
        return troubled[0][0] if troubled else None

    def reported_fault(self, logged: list[Fault]) -> Verdict | None:
        found = self.first((messages.fault(line), error) for error in self.errors for line in error.lines)
        found = found or self.first((messages.fault(line), line) for _, line in self.named)
        # A fragment that was pasted, or the last words of a driver that aborts.
        if found is None and self.outcome.status != 0 and (self.outcome.cards is None or not self.chains):
            found = self.first((messages.fault(line), line) for line in self.lines if "fault" in line)
        return found and replace(found, device=self.troubled_device() or next((each.address for each in logged), None))

    def stopped_device(self) -> Verdict | None:
        pasted = self.lines if self.outcome.cards is None and self.outcome.status != 0 and not self.chains else []
        at_exit = [line for _, line in self.named if not self.chains or self.outcome.status == 0]
        candidates: list[tuple[Verdict | None, Grounds]] = [
            *((messages.silent_fault(error), error) for error in self.errors),
            *((messages.wait_timeout(error.message, error, self.device_kind), error) for error in self.errors),
            *((messages.broken_at_exit(line), line) for line in at_exit),
            *((messages.wait_timeout(line, None, self.device_kind), line) for line in pasted),
        ]
        found = self.first(candidates)
        if found is None and self.outcome.survivors:
            found, self.grounds = verdict("device-fault", "a process could not be killed"), self.stuck
        return found and replace(found, device=self.troubled_device())

    def reported_failure(self) -> Verdict | None:
        failure = self.outcome.reported.failure
        if not failure or failure.verdict == "pass":
            return None
        if failure.verdict not in ("wrong-result", "non-finite"):  # then any traceback was of another error
            self.grounds = self.fatal or (self.chains[-1].root if self.chains else self.own_dump())
        return claimed(failure)

    def own_dump(self) -> Dump | None:
        """A command that has ended a stuck case may have left that case's stack."""
        rows = [row for row, line in enumerate(self.stderr) if DUMP in line]
        return main_stack("stderr", self.stderr, rows[0], self.owners) if rows else None

    def lack_of_memory(self) -> Verdict | None:
        outcome = self.outcome
        if outcome.ending == "memory":
            where, self.grounds = self.where_stuck(), self.stuck
            title = f"went over its memory cap of {show_size(outcome.memory_limit)}{where}"
            # What never ends may fill memory before it is called a hang.
            return replace(verdict("out-of-memory", title, f"memory cap{where}"), symptom=f"hang: no progress{where}")
        for pid, program in oom_victims(self.kernel) if outcome.status != 0 else []:
            vanished = self.signal == "SIGKILL" or (outcome.status is None and not self.chains)
            if (pid in outcome.pids) if outcome.pids is not None else (vanished and program.startswith(("py", "pt_"))):
                self.grounds = f"Killed process {pid} "
                return verdict("out-of-memory", "killed by the kernel for lack of memory")
        if outcome.status != 0 and (found := messages.refused_buffer(self.lines)):
            self.grounds = "Failed to allocate a buffer"
            return found
        return None

    def where_stuck(self) -> str:
        place = hang_site(self.stuck.frames)
        return f" in {place}" if place else ""

    def no_progress(self) -> Verdict | None:
        outcome = self.outcome
        if outcome.ending == "timeout" or outcome.status == 124:  # the exit code of coreutils' timeout
            self.grounds = self.stuck
            return verdict(
                "timeout", f"{outcome.spec or 'the command'} ran out of time", detail=self.where_stuck().strip()
            )
        if outcome.ending != "stall" or self.fatal:  # a pool waits for ever for a dead worker
            return None
        frames, self.grounds = self.stuck.frames, self.stuck
        if is_our_fault(frames) and any("/check/" in frame.path for frame in frames):
            return verdict("setup-error", f"hcqfuzz's own fault: its checks stalled{self.where_stuck()}")
        if not any(frame.tinygrads for frame in frames):
            return verdict("hang", f"{outcome.spec} made no progress{self.where_stuck()}")
        in_compiler = (place := site(frames)) and place.function == "compile"
        kind = Kind.STUCK_COMPILER if in_compiler else Kind.VAGUE
        return verdict("hang", f"no progress{self.where_stuck()}{self.in_kernel(frames)}", kind=kind)

    def in_kernel(self, frames: list[Frame]) -> str:
        """Inside the runtime every fault has the same stack, so say whose code was running, and what for."""
        if not any("/runtime/" in frame.path for frame in frames[-3:]):
            return ""
        doing = activity(frames)
        return f" on {self.renderer or backend(frames) or 'the device'}" + (f" during {doing}" if doing else "")

    def clean_exit(self) -> Verdict | None:
        outcome, reported = self.outcome, self.outcome.reported
        if outcome.status != 0:
            return None
        if outcome.expected_digest and reported.digest and reported.digest != outcome.expected_digest:
            return verdict("wrong-result", UNREPEATABLE, detail=f"{outcome.expected_digest}, then {reported.digest}")
        for name, limit in (outcome.time_limit or {}).items():
            if (seconds := outcome.reported.metrics.get(name) or 0) > limit:
                detail = f"{seconds:.4g} s, where at most {limit:.4g} s was expected"
                return verdict("slow", f"{TIMES[name]} on {self.device_kind} is worse than its baseline", detail=detail)
        if outcome.unchecked:
            return verdict("setup-error", f"{outcome.spec} cannot pass: {outcome.unchecked}")
        if only_compiles(outcome.target):
            return verdict("pass", "compiled; no number was checked")
        return verdict("pass", f"checked: {', '.join(reported.checks)}" if reported.checks else "exit 0, not checked")

    def fatal_signal(self) -> Verdict | None:
        if (fatal := self.fatal) is None:
            return None
        name, frames, self.grounds = SIGNAL_NAMES.get(fatal.signal.lower(), mask(fatal.signal)), fatal.frames, fatal
        where = f" in {place}" if (place := site(frames)) else ""
        if frames and frames[-1].file.startswith("ops_") and frames[-1].function == "__call__":
            where = " in a kernel"
        return verdict("crash", f"{name}{where}{self.in_kernel(frames)}", kind=Kind.VAGUE)

    def exception(self) -> Verdict | None:
        if not self.chains or self.signal:  # then any traceback was of an error that it got over
            return None
        chain = self.chains[-1]
        self.grounds = chain.root
        return (
            messages.not_the_runs_fault(chain)
            or messages.out_of_memory(chain)
            or messages.set_up(chain)
            or messages.compile_error(chain)
            or messages.exception(chain)
        )

    def last_words(self) -> str:
        noise = next((n for n, line in enumerate(self.stderr) if line.startswith("Exception ignored")), None)
        return next((line for line in reversed(self.stderr[:noise]) if not SUMMARY.match(line)), "")

    def trainers_verdict(self) -> Verdict | None:
        """The verdict that our trainer prints when it is run by hand."""
        said = re.fullmatch(
            r"(wrong-result|non-finite|setup-error|unsupported): (.+?)(?:: (step .*))?", self.last_words()
        )
        return said and verdict(said[1], said[2], detail=said[3] or "")

    def misuse(self) -> str | None:
        """The command did not understand its arguments, or found nothing to do."""
        pattern = MISUSES.get(self.outcome.status or 0)
        return next((line.strip("= ") for line in self.lines if pattern and re.search(pattern, line)), None)

    def bare_status(self) -> Verdict:
        outcome = self.outcome
        who = outcome.spec or "the command"
        if self.ctrl_c:
            return verdict("interrupted", "stopped with Ctrl-C")
        if name := self.signal:
            return verdict("crash", f"{who} died of {name}", kind=Kind.VAGUE)
        last = self.last_words()
        if outcome.status in (126, 127) or "can't open file" in last or re.search(r"python\S*: No module named", last):
            return verdict("setup-error", last or f"{who}: command not found", mask(last))
        if misuse := self.misuse():
            self.grounds = misuse
            return verdict("setup-error", misuse, mask(misuse))
        if outcome.status is None:
            return verdict("pass", "no failure found in the log")
        start = f"{who} exited with {outcome.status}" + ": " * bool(last)
        return verdict("crash", start + brief(last), start + mask(last), kind=Kind.NAMED if last else Kind.VAGUE)

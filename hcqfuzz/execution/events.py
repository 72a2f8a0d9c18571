"""Reads the JSON lines that the probe and the trainer send. docs/architecture.md lists them."""

import hashlib
import json
import math
import re
from dataclasses import replace
from typing import Annotated, Any

from msgspec import Meta, convert

from ..masking import Masker
from ..planning.case import Opts, Replay, Suspect
from .reported import Cases, Claim, Culprit, FailedCase, Reported

LONGEST_LINE = 4 << 20
MOST_CASES, MOST_SYMPTOMS, MOST_POINTS = 100_000, 1000, 500_000  # in one process
# Without one of these, a failure could be taken for a pass.
VERDICT_EVENT = re.compile(rb"""event["']: *["'](failure|case|result)["']""")
MOST_NOTICES = 20
FIRST_STEPS, MOST_STEPS = 10, 100  # that are kept for the run's charts; a long run's are thinned out
CACHE_RESULTS = ("hits", "misses", "audited", "stale")
Point = Annotated[str, Meta(pattern=r"^.+:[0-9]{1,9}:\w+\Z")]


def finite(number: Any) -> float | None:
    """To six digits, and within what a chart can scale its axis to."""
    return float(f"{float(number):.6g}") if float(number) == 0 or 1e-30 < abs(float(number)) < 1e30 else None


def as_opts(opts: Any) -> Opts:
    return [list(opt) for opt in convert(opts, list[tuple[str, int | None, Any]])]


class EventReader:
    def __init__(self) -> None:
        self.reported, self.cases = Reported(), Cases()
        self.problem = ""  # why the events do not tell all that happened
        self.count, self.step_stride = 0, 1
        self.doing = "starting"
        self.partial_line = b""
        self.compiling: set[int] = set()  # processes whose compiler has a large kernel
        self.binaries: set[str] = set()
        self.variants: set[str] = set()  # that were checked one by one
        self.choices: dict[str, Opts] = {}
        self.searching: Suspect | None = None
        self.candidates: dict[int, Opts] = {}  # by process: compile workers try theirs side by side

    def feed(self, data: bytes, masker: Masker) -> bytes:
        """Returns the lines that are complete, without their secrets."""
        *lines, rest = (self.partial_line + data).split(b"\n")
        self.partial_line = rest if len(rest) <= LONGEST_LINE else b""
        if any(len(line) > LONGEST_LINE for line in (*lines, rest)):
            self.problem = self.problem or "the command sent an event of over 4M"
        return b"".join(self.take(line, masker) + b"\n" for line in lines)

    def take(self, line: bytes, masker: Masker) -> bytes:
        masked = masker(line)
        try:  # any command may write here, and one that is crashing may write anything
            event = json.loads(line)
            if masked != line:  # only in its strings, or it might be JSON no longer
                masked = json.dumps(event := masker.strings(event)).encode()
            self.handle(event)
            self.count += 1
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            if kind := VERDICT_EVENT.search(line):
                self.problem = self.problem or f"the command's {kind[1].decode()} event is unusable: {error}"
        return masked

    def handle(self, event: dict[str, Any]) -> None:
        reported = self.reported
        match event["event"]:
            case "progress":
                self.doing = str(event["doing"])
            case "kernel":
                self.binaries.add(str(event["binary"]))
                self.doing = f"built {len(self.binaries)} kernels"
            case "compiling":
                (self.compiling.add if event["under_way"] else self.compiling.discard)(int(event["pid"]))
            case "cache" if event["result"] in CACHE_RESULTS:
                reported.cache[event["result"]] = reported.cache.get(event["result"], 0) + 1
            case "libraries":
                reported.libraries = [str(name) for name in event["names"]]
            case "replayed":
                reported.replayed += 1
            case "examined":
                reported.examined += 1
            case "step":
                self.doing = f"step {event['step']} of {event['steps']}, loss {event['loss']}"
                if (step := int(event["step"])) % self.step_stride == 0 or step <= FIRST_STEPS:
                    reported.steps.append([finite(step), finite(event["loss"]), finite(event.get("seconds", 0))])
                if len(reported.steps) > MOST_STEPS:
                    self.step_stride *= 2
                    del reported.steps[FIRST_STEPS + 1 :: 2]
            case "reference" if len(reported.reference) < MOST_STEPS:
                reported.reference.append([finite(event["step"]), finite(event["loss"])])
            case "search":
                self.searching = Suspect(str(event["kernel"]), str(event["name"]), [], str(event.get("shape", "")))
                self.candidates = {}
                self.doing = f"trying variants of {event['name']}"
            case "candidate":
                self.candidates[int(event["pid"])] = as_opts(event["opts"])
            case "searched":
                self.searching, self.candidates = None, {}
                if event["opts"] is not None:
                    self.choices[str(event["kernel"])] = as_opts(event["opts"])
            case "optimised":
                opts = None if event["opts"] is None else as_opts(event["opts"])
                reported.by_shape.setdefault(str(event["shape"]), []).append(opts)
            case "case":
                self.begin_case(json.dumps(event["program"]))
            case "result":
                self.end_case(event)
            case "watched" if len(self.cases.watched) < MOST_POINTS:
                self.cases.watched.update(convert(event["points"], list[Point]))
            case "reached" if len(self.cases.reached) < MOST_POINTS:
                self.cases.reached.update(convert(event["points"], list[Point]))
            case "checks":
                for name, count in dict(event["counts"]).items():
                    if int(count) > 0:
                        reported.checks[str(name)] = reported.checks.get(name, 0) + int(count)
                self.variants.update(map(str, event.get("kernels", ())))
                reported.closest |= dict(event.get("closest", {}))
            case "metrics":
                reported.metrics = {
                    str(k): float(v) for k, v in dict(event["metrics"]).items() if v is not None and math.isfinite(v)
                }
            case "digest":
                reported.digest, reported.repeatable = str(event["digest"]), bool(event["repeatable"])
            case "failure" if reported.failure is None:
                reported.failure = Claim.of(event)
            case "notice" if len(reported.notices) < MOST_NOTICES and event["text"] not in reported.notices:
                reported.notices.append(str(event["text"]))

    def begin_case(self, program: str) -> None:
        cases = self.cases
        if cases.under_way or len(cases.programs) >= MOST_CASES:
            raise ValueError("the case before it has no result" if cases.under_way else f"over {MOST_CASES} cases")
        cases.programs.append(program)
        cases.under_way, self.doing = True, f"case {len(cases.programs)}, {len(cases.failed)} symptoms so far"

    def end_case(self, event: dict[str, Any]) -> None:
        cases, verdict = self.cases, str(event["verdict"])
        if not cases.under_way:
            raise ValueError("no case has begun")
        cases.last = None
        if verdict != "pass":
            program, script, log = (event.pop(name, None) for name in ("program", "script", "log"))
            culprit = convert(event.pop("culprit", None), Culprit | None)
            claim = Claim.of({"kind": "named"} | event)
            program = cases.programs[-1] if program is None else json.dumps(program)
            cases.last = FailedCase(len(cases.programs) - 1, program, claim, str(script or ""), str(log or ""), culprit)
            known = cases.failed.get(symptom := claim.signature or f"{verdict}: {claim.title}")
            if known is None and len(cases.failed) >= MOST_SYMPTOMS:
                raise ValueError(f"over {MOST_SYMPTOMS} symptoms")
            if known is None or (script and not known.script):
                cases.failed[symptom] = cases.last
        cases.verdicts[verdict] += 1
        cases.under_way = False

    def finish(self) -> Reported:
        reported, searching = self.reported, self.searching
        reported.kernels = len(self.binaries)
        reported.kernels_digest = hashlib.sha256("".join(sorted(self.binaries)).encode()).hexdigest()[:16]
        suspects = [replace(searching, opts=opts) for opts in self.candidates.values()] if searching else []
        reported.replay = Replay(self.choices, suspects) if self.choices or suspects else None
        return reported

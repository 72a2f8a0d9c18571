"""What the probe and the command said about a run."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from msgspec import ValidationError, convert

from ..planning.case import ByShape, Replay


@dataclass(frozen=True)
class Complaint:
    """An error that says where a fault was noticed, and what the smallest program that draws it is made of."""

    complaint: str
    ingredients: list[str]


@dataclass(frozen=True)
class Claim:
    """A verdict that a run gives itself, or one of its cases."""

    verdict: str
    title: str
    signature: str
    detail: str
    kind: str  # of symptom
    event: dict[str, Any]  # which may have fields of the command's own

    @staticmethod
    def of(event: dict[str, Any]) -> Claim:
        signature, detail, kind = (str(event.get(name) or "") for name in ("signature", "detail", "kind"))
        return Claim(str(event["verdict"]), str(event["title"]), signature, detail, kind, event)

    @property
    def complaint(self) -> Complaint | None:
        try:
            return convert(self.event, Complaint)
        except ValidationError:
            return None


@dataclass(frozen=True)
class Culprit:
    """Where in tinygrad a failure comes from. What could not be established is left empty."""

    stage: str = ""
    how: str = ""  # it was established, in full sentences
    file: str = ""  # within the package
    line: int = 0
    name: str = ""  # of the function or rule
    kernel: str = ""  # the source of the first kernel that is wrong


@dataclass(frozen=True)
class FailedCase:
    index: int  # among `Cases.programs`
    program: str  # which the command may have shrunk
    claim: Claim
    script: str = ""
    log: str = ""
    culprit: Culprit | None = None


@dataclass
class Cases:
    """The cases of a command that tries many. Passing ones are only counted."""

    programs: list[str] = field(default_factory=list)  # in the order in which they began
    verdicts: Counter[str] = field(default_factory=Counter)
    failed: dict[str, FailedCase] = field(default_factory=dict)  # one for each symptom
    last: FailedCase | None = None  # unless it passed
    under_way: bool = False
    watched: set[str] = field(default_factory=set)  # points of tinygrad
    reached: set[str] = field(default_factory=set)


@dataclass
class Reported:
    failure: Claim | None = None
    checks: dict[str, int] = field(default_factory=dict)  # how often each kind of check held
    closest: dict[str, Any] = field(default_factory=dict)  # the comparisons nearest to their tolerance
    digest: str | None = None  # of the final weights
    repeatable: bool = False
    steps: list[list[float | None]] = field(default_factory=list)  # step, loss, seconds
    reference: list[list[float | None]] = field(default_factory=list)  # step, and the loss that it should have had
    metrics: dict[str, float] = field(default_factory=dict)  # times, rates and sizes, by name
    kernels: int = 0
    kernels_digest: str = ""
    replay: Replay | None = None  # what it takes to build its kernels again without searching
    by_shape: ByShape = field(default_factory=dict)  # the optimisations that were searched for or drawn
    replayed: int = 0  # kernels built from recorded choices
    examined: int = 0  # suspects that were tried again
    cache: dict[str, int] = field(default_factory=dict)  # hits, misses, and audited hits that held or were stale
    libraries: list[str] = field(default_factory=list)  # that compiled its kernels
    notices: list[str] = field(default_factory=list)
    program: str = ""  # of the case that it was given, if it made that smaller
    script: str = ""  # which shows that case's failure without hcqfuzz
    culprit: Culprit | None = None  # as experiments on that script have found it

    def to_json(self) -> dict[str, Any]:
        facts = asdict(self) | {"failure": self.failure and self.failure.event}
        text = json.dumps({name: value for name, value in facts.items() if value})
        return dict(json.loads(text, parse_constant=str))  # SQLite refuses NaN

    @classmethod
    def from_json(cls, facts: dict[str, Any]) -> Self:
        reported = convert(facts | {"failure": None}, cls)
        reported.failure = Claim.of(facts["failure"]) if facts.get("failure") else None
        return reported

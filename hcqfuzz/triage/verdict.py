"""The result of triage."""

from dataclasses import dataclass

# In the order in which bugs are listed: quiet wrong answers do the most harm.
BUG_VERDICTS = (
    "wrong-result",
    "non-finite",
    "device-fault",
    "host-lost",
    "crash",
    "hang",
    "compile-error",
    "out-of-memory",
    "slow",
    "timeout",
)
VERDICTS = (*BUG_VERDICTS, "pass", "unsupported", "setup-error", "interrupted")
TIMES = {"compile_seconds": "compile time", "step_seconds": "step time"}  # the metrics that can be `slow`
LONGEST_TITLE = 160


@dataclass(frozen=True)
class Verdict:
    verdict: str
    title: str
    signature: str  # the symptom: equal for two runs that failed in the same way
    device: str | None = None
    detail: str = ""  # this run's own particulars

    @property
    def is_bug(self) -> bool:
        return self.verdict in BUG_VERDICTS


def verdict(name: str, title: str, identity: str = "", device: str | None = None, detail: str = "") -> Verdict:
    """The title is the symptom, unless it holds something that varies; then `identity` is."""
    title = " ".join(title.split()) or "no message"
    if len(title) > LONGEST_TITLE:
        title = title[: LONGEST_TITLE - 1] + "…"
    return Verdict(name, title, f"{name}: {identity[:LONGEST_TITLE] or title}", device, detail)

"""When two symptoms, or two triggers, are those of one bug."""

import re
from collections.abc import Collection, Mapping

KERNEL_FAULT, SLOW_PASS = "optimisation: ", "slow: pass "
STUCK_COMPILER = "hang: no progress in compile ("
# One fault shows either way: garbage may or may not be a NaN, and what never ends may fill memory first.
TWO_FORMS = [("non-finite: ", "wrong-result: "), ("out-of-memory: memory cap", "hang: no progress")]


def says_little(signature: str) -> bool:
    """Whether unrelated causes are likely to share this symptom. An error message or an optimisation names its own."""
    if signature.startswith("crash: "):
        return bool(re.search(r"\bSIG[A-Z]+\b| exited with \d+$", signature))
    return not signature.startswith(("compile-error: ", KERNEL_FAULT, STUCK_COMPILER, "slow: "))


def other_form(signature: str) -> str:
    for one, other in (*TWO_FORMS, *(pair[::-1] for pair in TWO_FORMS)):
        if signature.startswith(one):
            return other + signature.removeprefix(one)
    return signature


def are_forms(one: str, other: str) -> bool:
    return other in (one, other_form(one))


def level(value: str) -> str:
    return "some" if re.fullmatch(r"[1-9]\d*", value) else value.lower()


def gist(trigger: Mapping[str, str], incidental: Collection[str]) -> set[tuple[str, str]]:
    """Two levels or sizes that both fail are one cause. What is incidental counts only if there is nothing else."""
    names = trigger.keys() - incidental or trigger.keys()
    return {(name, level(trigger[name])) for name in names}

"""How a command ended, as shells, CI and systemd write it into a log."""

import re
import signal
from collections.abc import Sequence

from ..execution.outcome import Ending

SIGNAL_NAMES = {
    "segmentation fault": "SIGSEGV",
    "aborted": "SIGABRT",
    "bus error": "SIGBUS",
    "illegal instruction": "SIGILL",
    "floating point exception": "SIGFPE",
    "floating-point exception": "SIGFPE",
    "killed": "SIGKILL",
}
BY_SHELL = re.compile(rf"(?:^|\d |zsh: )({'|'.join(SIGNAL_NAMES)})(?:$| +\(core dumped\)|  )", re.IGNORECASE)
BY_SYSTEMD = re.compile(r"code=(?:killed|dumped), status=(\d\d?)/")
EXIT_CODE = re.compile(r"(?:Process completed with exit code|code=exited, status=) ?(\d{1,3})")
TIMED_OUT = re.compile(r"has timed out after \d|exceeded the maximum execution time|Failed: Timeout|^\++ Timeout \++$")
TESTS_FAILED = re.compile(r"^FAILED \S+::|worker '\w+' crashed")


def ending_in(lines: Sequence[str]) -> tuple[Ending, int | None]:
    status = None
    for line in lines:
        if TIMED_OUT.search(line):
            return "timeout", None
        if match := BY_SHELL.search(line):
            return "exit", -signal.Signals[SIGNAL_NAMES[match[1].lower()]]
        if match := BY_SYSTEMD.search(line):
            return "exit", -int(match[1])
        if match := EXIT_CODE.search(line):
            status = int(match[1]) or status
        elif TESTS_FAILED.search(line):
            status = status or 1
    return "exit", status


def signal_name(status: int | None) -> str | None:
    number = 0 if status is None else -status if status < 0 else status - 128  # as a shell passes it on
    return next((known.name for known in signal.Signals if known == number), None)

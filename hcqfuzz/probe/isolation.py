"""Runs CPU kernels in a forked child, so that one that crashes or never returns can still be examined."""

import faulthandler
import json
import os
import signal
from collections.abc import Callable

from .bench import Problem


def isolated(check: Callable[[], Problem | None], cpu_seconds: float) -> Problem | None:
    read_end, write_end = os.pipe()
    if (child := os.fork()) == 0:
        try:
            faulthandler.disable()  # or triage would take this death for the run's own
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            os.write(write_end, json.dumps(check()).encode())
        finally:
            os._exit(0)
    os.close(write_end)
    with open(read_end) as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGPROF:
        return Problem("hang", "never returns", f"stopped after {cpu_seconds:.0f} s")
    if status < 0:
        return Problem("crash", f"dies of {signal.Signals(-status).name}")
    if not answer:
        return check()  # it raised; let it do so here, where the caller can see what
    found = json.loads(answer)
    return found and Problem(*found)

"""Phrases that the terminal, the dashboard and notifications share."""

import os
import re
import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..execution.reported import Culprit
from ..store.bugs import Bug
from ..text import count, show_settings
from ..units import show_duration

SURE = 0.9  # the least confidence at which a bisection's commit is called the answer


def ago(moment: float) -> str:
    return re.sub(r"\.\d", "", show_duration(max(0, round(time.time() - moment)))) + " ago"


def command(words: str, folder: Path) -> str:
    """As the user can type it: `make fuzz` runs us from a virtual environment that is not on the PATH.

    With an absolute `folder`, it works from anywhere.
    """
    found_by_name = shutil.which("hcqfuzz") or Path(sys.argv[0]).name != "hcqfuzz"
    program = (
        "hcqfuzz"
        if found_by_name
        else shlex.quote(os.path.abspath(sys.argv[0]) if folder.is_absolute() else sys.argv[0])
    )
    return f"{program} {words}" + ("" if folder == Path("runs") else f" --dir {shlex.quote(str(folder))}")


def show_blame(bug: Bug) -> str:
    return f"suspect {bug.blamed_cards}" if bug.blamed_cards else bug.blame or ""


def show_trigger(bug: Bug) -> str:
    if bug.trigger is None:
        return "did not show again" if bug.minimised else "not minimised yet"
    return show_settings(bug.trigger) or "plain settings"


def show_revision(revision: Mapping[str, Any]) -> str:
    counts = (f"{word} {revision[word]} x" for word in ("seen", "passed") if revision[word])
    return f"{', '.join(counts)} on {revision['tinygrad']}"


def show_culprit(culprit: Culprit) -> str:
    name = culprit.name.removesuffix(f" of {culprit.file}:{culprit.line}")  # as a lambda is named
    place = name and f"{name} at tinygrad/{culprit.file}" + f":{culprit.line}" * bool(culprit.line)
    return "; ".join([place or "no function is established", *[f"stage: {culprit.stage}"] * bool(culprit.stage)])


def show_bisected(found: Mapping[str, Any]) -> list[str]:
    """A headline, and below it every candidate unless there is only one."""
    verb, confidence = "was fixed by" if found["fixed"] else "came with", found["confidence"]
    if len(candidates := found["candidates"]) == 1:
        commit = f"{found['commit'][:12]} ({found['subject']})"
        if confidence >= SURE:
            return [f"{verb.removeprefix('was ')} {commit}; confidence {confidence:.1%}"]
        return [
            f"no sure answer: the bug shows too rarely; the confidence in this candidate is {confidence:.1%}",
            commit,
        ]
    lines = [f"{verb} one of {len(candidates)} commits, which cannot be told apart because some could not be tried"]
    # An older store has only their hashes.
    for each in found.get("commits") or [{"commit": name, "subject": "", "skipped": None} for name in candidates]:
        skipped = f"[skipped: {each['skipped']}]" if each["skipped"] else ""
        lines.append(" ".join(filter(None, [each["commit"][:12], each["subject"], skipped])))
    return lines


def percent(share: float | None) -> str:
    """Never 0% or 100% for a share that is not."""
    if share is None:
        return ""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def daemon_lines(state: Mapping[str, Any], folder: Path) -> list[tuple[str, bool]]:
    """For each daemon a sentence, and whether it is a warning."""
    lines = []
    for daemon in state["daemons"]:
        who = f"`{daemon['command']}` on {daemon['host']}, process {daemon['pid']}, started {ago(daemon['started'])}"
        if not daemon["alive"]:  # of other commands, whoever typed one knows
            lines += [(f"{who}, DIED {ago(daemon['seen'])}", True)] * (daemon["command"] == "run")
        elif daemon["quiet"]:
            lines.append((f"{who}, has gone quiet: it was last heard {ago(daemon['seen'])}", True))
        else:
            lines.append((f"{who}: {daemon['note'] or 'running'}", bool(daemon["note"])))
    if not any(daemon["command"] == "run" for daemon in state["daemons"]):
        since = f", and the last run began {ago(state['last_run'])}" if state["last_run"] else ""
        lines.append((f"No daemon is running{since}. `{command('run', folder)}` starts one.", bool(since)))
    return lines


def progress_lines(state: Mapping[str, Any]) -> list[str]:
    tried, cache = state["coverage"], Counter(state["cache"])
    lines = [
        f"Tried {tried['values']} of {count(tried['values_possible'], 'changed value')} and {tried['pairs']} of their"
        f" {tried['pairs_possible']} pairs ({tried['pairs_passed']} in a passing run);"
        f" checked {count(tried['kernels'], 'distinct kernel')}.",
        f"Discovery has {'' if tried['levelled_off'] else 'not '}levelled off:"
        f" {count(tried['runs_since_new_bug'], 'run')} without a new bug,"
        f" {count(tried['pairs_recent'], 'new pair')} in the last tenth of the runs.",
    ]
    if cache:
        audits = f"{cache['audited'] + cache['stale']} worked out again, of which {cache['stale']} differed"
        lines.append(f"Cache: {cache['hits']} hits, {cache['misses']} misses; {audits}.")
    return lines

"""A campaign's runs as JUnit XML, for CI systems."""

import shutil
import tempfile
import threading
from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from ..listeners import Listener
from ..store.runs import Run
from ..text import printable, show_settings

UNFINISHED = """<?xml version="1.0"?>
<testsuites><testsuite name="hcqfuzz" tests="1" failures="0" errors="1" skipped="0">
<testcase classname="hcqfuzz" name="campaign"><error message="the campaign did not come to its end"/></testcase>
</testsuite></testsuites>
"""


def write_unfinished(file: Path) -> None:
    """Overwrites the file, so that a campaign that is killed does not leave an earlier one's results."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(UNFINISHED)


class JUnit(Listener):
    def __init__(self, file: Path) -> None:
        self.file, self.lock = file, threading.Lock()
        self.counts, self.seconds = Counter[str](), 0.0
        write_unfinished(file)
        self.cases = tempfile.TemporaryFile()  # noqa: SIM115 - on disk, as a campaign may have millions

    def finished(self, run: Run, new_bug: bool) -> None:
        if run.purpose != "fuzz" and not new_bug:
            return
        name = f"{run.id} seed {run.plan.seed} on {' '.join(run.devices)}"
        case = Element("testcase", classname=printable(run.plan.spec), name=printable(name), time=f"{run.seconds:.3f}")
        kind = "failure" if run.failed else {"pass": "pass", "setup-error": "error"}.get(run.verdict or "", "skipped")
        if kind != "pass":
            result = SubElement(case, kind, type=run.verdict or "", message=printable(run.title))
            lines = [run.detail, show_settings(run.plan.case.changed), f"bug b{run.bug}" if run.bug else "", run.folder]
            result.text = "\n".join(printable(str(line)) for line in lines if line)
        with self.lock:
            self.cases.write(tostring(case) + b"\n")
            self.counts[kind] += 1
            self.seconds += run.seconds

    def close(self) -> None:
        counts = self.counts
        totals = f'tests="{counts.total()}" failures="{counts["failure"]}" errors="{counts["error"]}"'
        totals += f' skipped="{counts["skipped"]}" time="{self.seconds:.3f}"'
        with self.cases, self.file.open("wb") as file:
            file.write(f'<?xml version="1.0"?>\n<testsuites><testsuite name="hcqfuzz" {totals}>\n'.encode())
            self.cases.seek(0)
            shutil.copyfileobj(self.cases, file)
            file.write(b"</testsuite></testsuites>\n")

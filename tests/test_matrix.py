"""Slowdowns are judged here on times that a stand-in reports. benchmarks/slowdowns.py has real ones."""

import json
import shutil
import subprocess
import urllib.request
from pathlib import Path

import pytest

from conftest import pins

STAND_IN = """
from hcqfuzz import TestSpec
class BertInfer(TestSpec):
    def get_exec_state(self):
        return {}, ["sh", "-c", 'head -n 1 times > "$HCQFUZZ_EVENTS"; [ $(wc -l < times) = 1 ] || sed -i 1d times'], 60
"""


@pytest.fixture
def timed(lab):
    def timed(steps, *flags, compiling=10.0, waiting=0.0, **options):
        """The last of the step times holds from then on."""
        metrics = [{"step_seconds": step, "compile_seconds": compiling, "waiting_share": waiting} for step in steps]
        lab.write("times", "".join(json.dumps({"event": "metrics", "metrics": m}) + "\n" for m in metrics))
        cell = ["--mode=infer", "--precision=half", "--gpus=1", f"--specs={lab.write('stand_in.py', STAND_IN)}"]
        return lab.json("matrix", *cell, *flags, **options)[0]

    return timed


@pytest.mark.slow
def test_real_cells_have_their_figures_or_their_bug_in_every_form(lab):
    flags = ["matrix", "--mode=infer", "--precision=float32", *pins("NOOPT=1 BENCHMARK=5")]
    one, two = lab.json(*flags, "--gpus", "1", "2", "--strategy", "data")
    assert [(c["devices"], c["verdict"], c["parameters"]) for c in (one, two)] == [(n, "pass", 18950) for n in (1, 2)]
    assert one["compile_seconds"] > 0 < one["step_seconds"] and 0 < one["peak_memory"] < one["total_memory"]
    assert lab.json("show", one["run"])["cache"] == {}
    markdown = lab.call(*flags, "--gpus=1", "--markdown", *pins("DEV=CPU:X86 HCQ2=1"), "--fail-on=any", status=1).stdout
    assert "| infer | float32 | 1 | data | crash b1 |" in markdown and "- tinygrad: 0.14" in markdown
    assert b'href="/bugs/b1"' in urllib.request.urlopen(lab.dashboard() + "matrix").read()
    assert "no cell is left" in lab.error(*flags, "--strategy=optimizer")


@pytest.mark.slow
def test_a_slowdown_is_a_bug_only_once_three_more_runs_confirm_it(lab, timed):
    assert timed([1.0])["comparison"] is None
    assert timed([0.98, 1.0, 1.02], "--save-baseline")["baseline"]["step_seconds"] == pytest.approx(1.0)
    assert [timed(steps)["comparison"] for steps in ([1.14], [1.5, 1.0], [0.5])] == ["same", "same", "stale"]
    assert timed([1.4], "--tolerance=50")["verdict"] == "pass" and lab.json("bugs") == []
    slow = timed([1.4], "--fail-on=new", status=1)
    assert (slow["verdict"], slow["bug"], slow["title"]) == (
        "slow",
        "b1",
        "step time on CPU is worse than its baseline",
    )
    lab.call("reproduce", "b1", status=1)
    reproducer = f"{lab.json('report', 'b1')['path']}/repro.sh"
    alone = subprocess.run(reproducer, capture_output=True, text=True)
    assert (alone.returncode, alone.stderr) == (1, "step_seconds is 1.4, where at most 1.15 was expected\n")
    timed([1.4], compiling=14.0)
    assert [bug["title"].split()[0] for bug in lab.json("bugs")] == ["step", "compile"]
    timed([1.0])
    assert {bug["state"] for bug in lab.json("verify")} == {"fixed"}
    shutil.copy(lab.folder / "times", Path(reproducer).with_name("job"))  # the report has a copy of its own
    assert subprocess.run(reproducer).returncode == 0


def test_a_noisy_machine_says_so_and_files_nothing(lab, timed):
    unsteady = timed([1.0, 1.5, 1.1], "--save-baseline")
    assert (unsteady["comparison"], unsteady["baseline"]) == ("noisy", None)
    timed([1.0], "--save-baseline")
    assert timed([1.4, 1.0, 1.6, 1.3])["comparison"] == timed([2.0], waiting=0.5)["comparison"] == "noisy"
    assert lab.json("bugs") == []

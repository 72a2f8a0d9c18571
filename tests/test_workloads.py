"""`hcqfuzz run -- COMMAND`, on real tinygrad."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conftest import pins
from hcqfuzz.probe.values.agreement import Plain, agreement
from test_compare import tree

LAYER = """
import numpy as np
from tinygrad import Tensor
x = Tensor(np.random.default_rng().random((2, 2), np.float32)) + Tensor.rand(2, 2).realize()
print(x.realize().layernorm().numpy())
"""
TESTS = """
from tinygrad import Tensor
from tinygrad.helpers import PCONTIG
def test_sum(): assert Tensor([1.0, 2.0]).sum().item() == 3
def test_norm(): Tensor([[1.0, 2.0], [3.0, 4.0]]).realize().layernorm().numpy()
def test_counts(): assert not PCONTIG.value
def test_broken(): raise KeyError("always")
"""


def runs_of(lab, *words, settings=""):
    return lab.lines("run", "--runs=1", "--no-minimize", "--plain", *pins(f"PARALLEL=0 {settings}"), command=words)


@given(st.floats(1, 5), st.integers(1, 40))
def test_drift_is_no_fault_and_a_jump_is(rate, step):
    losses = [np.array(2.0)] * 50
    drifting = [loss + 1e-7 * rate**n for n, loss in enumerate(losses)]
    assert not agreement(drifting, Plain(losses, losses, losses)).difference
    jumping = [loss * (1.01 if n >= step else 1) for n, loss in enumerate(losses)]
    assert agreement(jumping, Plain(losses, losses, losses)).difference.startswith(f"read {step + 1},")


def test_what_plain_runs_disagree_on_is_left_out_and_a_fault_of_the_reordered_run_is_no_noise():
    one, two, nan = ([np.array([value, 1.0])] for value in (1.0, 2.0, np.nan))
    assert agreement(nan, Plain(one, two, one)) == (0, "")
    assert agreement(two, Plain(one, one, two)).difference == "read 1, element 0 of 2: expected 1.0, got 2.0"
    assert agreement(nan, Plain(one, one, one)).difference and agreement(nan, Plain(nan, nan, nan)) == (1, "")


@pytest.mark.slow
def test_a_wrong_value_is_found_and_an_edited_script_is_no_bug(lab):
    lab.write("net.py", LAYER)
    (run,) = runs_of(lab, "python", "net.py", settings="PCONTIG=2")
    assert run["verdict"] == "wrong-result" and "expected" in run["detail"]
    lab.write("net.py", LAYER.replace("layernorm()", "sum(0)"))
    (run,) = runs_of(lab, "python", "net.py", settings="LRU=0")
    assert (run["verdict"], run["checks"]) == ("pass", {"values": 1})
    assert len(list(lab.folder.glob("runs/cache/values/*"))) == 3  # plans share their plain runs


@pytest.mark.slow
def test_its_bug_is_minimised_and_its_reproducer_needs_no_hcqfuzz(lab):
    lab.write("net.py", LAYER)
    runs_of(lab, "python", "net.py", settings="PCONTIG=2 LRU=0")
    folder, env = lab.json("report", "b1")["path"], {"PATH": f"{Path(sys.executable).parent}:/bin", "HOME": lab.folder}
    done = subprocess.run(["sh", "repro.sh"], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "not what a plain run reads" in done.stderr
    assert lab.json("minimize", "b1")["trigger"] == {"PCONTIG": "2"}
    assert "layernorm" in lab.json("report", "b1")["script"]


def test_a_command_that_cannot_be_used_is_one_line(lab):
    lab.write("net.py", "import tinygrad; open('weights.npz')")
    assert "fails under plain settings: FileNotFoundError" in lab.error("run", "--", "python", "net.py")
    assert "no program called nowhere" in lab.error("run", "--", "nowhere")
    assert "no command" in lab.error("run", "--")


@pytest.mark.slow
def test_values_that_are_not_repeatable_are_said_to_be(lab):
    lab.write("net.py", "import os, tinygrad; tinygrad.Tensor(list(os.urandom(99))).numpy()")
    said = lab.call("run", "--runs=1", "--plain", "--", "python", "net.py").stdout
    assert "not the same from one plain run to the next" in said and "not checked" in said


@pytest.mark.slow
def test_each_test_is_a_case_and_only_a_wrong_value_is_a_bug(lab):
    lab.write("test_it.py", TESTS)
    run = runs_of(lab, sys.executable, "-m", "pytest", "test_it.py", settings="PCONTIG=2")[-1]
    assert run["case_verdicts"] == {"pass": 1, "wrong-result": 1, "unsupported": 2}
    assert len(lab.json("bugs")) == 1 and lab.json("reproduce", "b1", status=1)["verdict"] == "wrong-result"


@pytest.mark.slow
def test_the_gate_compares_a_commands_values_with_the_bases(lab):
    lab.write("net.py", "from tinygrad import Tensor; Tensor([0.5, 2.0]).relu().numpy()")
    base, head = tree(lab.folder / "base"), tree(lab.folder / "head", "(self > 0).where", "(self > 1).where")
    words = ["compare", base, head, "--for=15s", "--jobs=1", *pins("PARALLEL=0")]
    (found,) = lab.lines(*words, command=["python", "net.py"], status=1)
    assert "relu" in found["regressions"][0]["script"]

"""From a failing command to a short script, and from that to the culprit. The faults are the tests' own."""

import pytest

from conftest import pins
from hcqfuzz.programs.form import to_json
from history import run_script
from planted import SILENT_FAULTS, Fault, plant
from test_programs import check, data, step
from test_programs_runs import Bench

NET = """
import numpy as np
from tinygrad import Tensor
rng = np.random.default_rng(0)
a, b = rng.random((2, 8, 8), np.float32)
got = ((Tensor(a) @ Tensor(b)).relu() + 1).{}().sum(1).numpy()
np.testing.assert_allclose(got, np.{}(a @ b + 1).sum(1), rtol=1e-4)
"""
SPEC = """
from hcqfuzz import TestSpec
class Net(TestSpec):
    def get_exec_state(self):
        return {"PARALLEL": 0}, ["python3", "net.py"], 120
"""
WRONG_RULE = """
def fold_sevens(x): return x * 8
sym = PatternMatcher([(UPat.var("x") * 7, fold_sevens)]) + sym
"""
WRONG_BOUND = """
_right = UOp._min_max.func
UOp._min_max.func = lambda x: (0, 1) if x.op is Ops.XOR and x.dtype == dtypes.int32 else _right(x)
"""


def status_of(script, tree=""):
    return run_script(script, tree).returncode


@pytest.mark.slow
def test_any_command_that_computes_wrongly_ends_as_a_short_script_with_its_culprit(lab):
    tree = plant(SILENT_FAULTS["sqrt-off-1%"], lab.folder / "tree")
    lab.write("net.py", NET.format("sqrt", "sqrt"))
    lab.fuzz(f"--specs={lab.write('spec.py', SPEC)}", "--tinygrad", tree)
    lab.call("minimize", "b1")
    report = lab.json("report", "b1")
    assert len(report["script"].splitlines()) <= 8 and "@" not in report["script"]
    assert (status_of(report["script"], tree), status_of(report["script"])) == (1, 0)
    assert (report["culprit"]["file"], report["culprit"]["stage"]) == ("renderer/cstyle.py", "the renderer")


@pytest.mark.slow
def test_a_failure_that_is_the_commands_own_gets_a_reason_and_no_script(lab):
    lab.write("net.py", NET.format("sqrt", "exp"))
    lab.fuzz(f"--specs={lab.write('spec.py', SPEC)}")
    assert "No part of what the run asks" in lab.call("minimize", "b1").stdout
    assert lab.json("report", "b1")["script"] is None


@pytest.mark.slow
def test_a_wrong_gradient_in_training_ends_as_a_script_and_its_rule(lab):
    tree = plant(SILENT_FAULTS["reciprocal-gradient"], lab.folder / "tree")
    lab.fuzz("--spec=TrainBertShort", "--plain", "--tinygrad", tree, *pins("NOOPT=1"))
    lab.call("minimize", "b1")
    report = lab.json("report", "b1")
    assert (status_of(report["script"], tree), status_of(report["script"])) == (1, 0)
    assert report["culprit"]["file"] == "mixin/gradient.py"


def test_experiments_find_the_rule_that_changes_a_value(tmp_path):
    tree = plant(Fault("uop/symbolic.py", WRONG_RULE), tmp_path / "tree")
    program = (data("x", [1.0, 2.0]), step("y", "*", "$x", 7), check("y"))
    (result,) = Bench(tmp_path).run([to_json(program, shrunk=True)], PYTHONPATH=str(tree))
    assert (result["culprit"]["file"], result["culprit"]["name"]) == ("uop/symbolic.py", "fold_sevens")


def test_a_wrong_bound_is_the_culprit_and_not_the_rule_that_trusts_it(tmp_path):
    tree = plant(Fault("uop/ops.py", WRONG_BOUND), tmp_path / "tree")
    program = (data("x", [1, 7], "int32"), step("y", "^", "$x", 21), step("z", "<", "$y", 5), check("z"))
    (result,) = Bench(tmp_path).run([to_json(program, shrunk=True)], PYTHONPATH=str(tree))
    assert result["title"].endswith(", in the bounds of XOR") and result["culprit"]["file"] == "uop/ops.py"

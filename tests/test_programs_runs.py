"""Small programs in a real tinygrad: verdicts, shrinking, scripts and the case protocol."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from importlib import import_module

import pytest

from conftest import pins
from hcqfuzz.execution.toolchain import compiler_settings, package_folder
from hcqfuzz.paths import PACKAGE
from hcqfuzz.programs.depths import Depth
from hcqfuzz.programs.form import MAX_DEVICES, to_json, walk
from hcqfuzz.programs.generate import generate
from hcqfuzz.programs.judge import Result, judge
from hcqfuzz.programs.reference import NumpyRun
from hcqfuzz.programs.script import MAX_LINES, script
from hcqfuzz.programs.shrink import Failing, Shrinker
from hcqfuzz.programs.supply import Supply
from hcqfuzz.programs.worker import Worker
from test_programs import check, data, step

# Faults of the test's own, so that it does not depend on those that tinygrad has.
FAULTS = """
def spoil():
  import os, signal
  roll = Tensor.roll
  def spoilt_roll(x, *axes): return roll(x, *axes) + (x.numel() > 2)
  def spin(x):
    while True: pass
  def hoard(x, kept=[]):
    while True: kept.append(b"x" * (32 << 20))
  Tensor.roll, Tensor.sin, Tensor.cos = spoilt_roll, spin, hoard
  Tensor.tanh = lambda x: os.kill(os.getpid(), signal.SIGSEGV)
  Tensor.erf = lambda x: {}[x.shape[0]]
  driver = eval(compile("lambda x: int('a driver says no')", "/tinygrad/runtime/ops_card.py", "eval"))
  def wedge(x):
    Tensor.realize = driver
    driver(x)
  Tensor.sinh, Tensor.cosh = driver, wedge
  for each in Tensor.__mro__:
    if "softsign" in vars(each): del each.softsign
spoil()
"""


def around(op, *args, dtype="float32"):
    """The operation, amid others that have no part in its failing."""
    inputs = (data("a", [0.5, -1.5, 2.0, 3.0, -0.25], dtype, (4, 6)), data("b", [1.0, 2.0], dtype, (6,)))
    work = (step("c", "*", "$a", "$b"), step("d", op, "$c", *args), step("e", "max", "$d", axis=0))
    return (*inputs, *work, check("e"))


class Bench:
    def __init__(self, folder):
        self.folder, self.faulty = folder, folder / "faulty"
        shutil.copytree(package_folder("tinygrad"), self.faulty / "tinygrad")
        with (self.faulty / "tinygrad/tensor.py").open("a") as file:
            file.write(FAULTS)
        self.env = {"PATH": os.environ["PATH"], "CACHEDB": str(folder / "cache.db"), **compiler_settings({})}

    def run(self, programs=None, known=(), **env):
        (events := self.folder / "events").write_text("")
        for name, content in (("PROGRAMS", programs), ("KNOWN", [{"signature": each} for each in known])):
            if content is not None:
                (self.folder / name).write_text(json.dumps(content))
                env[f"HCQFUZZ_{name}"] = str(self.folder / name)
        env = self.env | {"DEV": "CPU", "PARALLEL": "0", "PYTHONPATH": str(self.faulty), **env}
        subprocess.run(
            [sys.executable, "-P", PACKAGE / "programs/main.py"], env=env | {"HCQFUZZ_EVENTS": str(events)}, check=True
        )
        self.events = [json.loads(line) for line in events.read_text().splitlines()]
        return [event for event in self.events if event["event"] == "result"]

    def status_of(self, text, faulty):
        env = self.env | ({"PYTHONPATH": str(self.faulty)} if faulty else {})
        return subprocess.run([sys.executable, "-c", text], env=env, cwd="/", capture_output=True).returncode


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Bench(tmp_path_factory.mktemp("programs"))


def test_a_wrong_result_is_shrunk_to_a_script_that_fails_only_with_the_fault(bench):
    (result,) = bench.run([to_json(around("roll", 1, dtype="float64"))], NOOPT="1", SECRET="hush")
    assert result["signature"] == "wrong values from roll"
    assert [each["op"] for each in result["program"]["statements"]] == ["data", "roll", "check"]
    assert result["program"]["statements"][0]["args"][1] == {"tuple": [3]}
    assert "DEV='CPU', NOOPT='1'" in result["script"] and "hush" not in result["script"]
    assert (bench.status_of(result["script"], True), bench.status_of(result["script"], False)) == (1, 0)
    (again,) = bench.run([result["program"]])
    assert (again["signature"], again["program"]) == (result["signature"], result["program"])
    assert not any(event.get("doing") == "shrinking a program" for event in bench.events)
    assert again["culprit"]["stage"] == "building the graph"


def test_each_ending_has_its_verdict_and_the_run_goes_on(bench):
    invalid = around("reshape", (5,))
    programs = [to_json(each) for each in (around("tanh"), around("erf"), around("softsign"), invalid, around("neg"))]
    results = bench.run([*programs, {"format": 0}], NOOPT="1")
    assert [result["verdict"] for result in results] == [
        "crash",
        "crash",
        "unsupported",
        "setup-error",
        "pass",
        "setup-error",
    ]
    assert results[0]["title"].startswith("SIGSEGV") and results[1]["signature"].startswith("crash: KeyError")
    assert sum(event["counts"].get("programs", 0) for event in bench.events if event["event"] == "checks") == 1


def test_a_call_that_a_card_refuses_gets_a_script_and_a_card_that_stops_working_ends_the_run(bench):
    (result,) = bench.run([to_json(around("sinh"))], HCQFUZZ_ON_CARD="1", NOOPT="1")
    assert [each["op"] for each in result["program"]["statements"]] == ["data", "sinh", "check"]
    assert "a driver says no" in result["title"] and "sinh" in result["script"]
    with pytest.raises(subprocess.CalledProcessError):
        bench.run([to_json(around("cosh"))], HCQFUZZ_ON_CARD="1")


def test_a_seed_runs_its_programs_from_the_one_that_it_is_told(bench):
    def cases():
        return [event["program"] for event in bench.events if event["event"] == "case"]

    bench.run(SEED="5", PROGRAMS="12", PYTHONPATH="", PYTHONHASHSEED="1")
    whole, results = cases(), bench.run(SEED="5", PROGRAMS="12", HCQFUZZ_SKIP="4", PYTHONPATH="", PYTHONHASHSEED="2")
    assert cases() == whole[4:]
    assert len(results) == 8 and sum(result["verdict"] == "pass" for result in results) >= 6
    assert not any(event["event"] == "notice" for event in bench.events)


def test_a_resident_clang_builds_the_same_code_and_reports_errors_as_usual(bench):
    code = f"""if True:
        import subprocess, sys
        from tinygrad import Device
        from hcqfuzz.probe.adapter import keep_clang_running
        compiler = Device["CPU"].compiler
        sources = [f"void f(float *a) {{{{ for (int i = 0; i < {{n}}; i++) a[i] *= 3; }}}}" for n in (5, 64)]
        usual = [compiler.compile(source) for source in sources]
        keep_clang_running({str(bench.folder)!r})
        try:
            compiler.compile("no C")
        except subprocess.CalledProcessError:
            subprocess.check_output = None
            print([compiler.compile(source) for source in sources] == usual)
        sys.modules[type(compiler).__module__].subprocess.retire()
    """
    env = bench.env | {"DEV": "CPU", "PYTHONPATH": str(PACKAGE.parent)}
    assert subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True).stdout == "True\n"


def test_a_worker_is_replaced_before_it_has_grown(monkeypatch):
    monkeypatch.setattr("hcqfuzz.programs.worker.LIFETIME", 2)
    worker = Worker()
    pids = [worker.run("import os; raise ValueError(os.getpid())", 10).message for _ in range(3)]
    assert worker.stop() == 0 and pids[0] == pids[1] != pids[2]


def test_the_shrinker_keeps_to_the_failure_and_to_valid_programs():
    def attempt(needed, program, reference):
        attempts.append(program)
        return Result("crash", signature=needed) if any(each.op == needed for each in walk(program)) else Result("pass")

    before = after = 0
    for number in range(40):
        program, reference = generate(11, number)
        needed, attempts = [each.op for each in walk(program) if each.op != "check"][-1], []
        failing = Failing(program, reference, attempt(needed, program, reference))
        assert Shrinker(partial(attempt, needed), {needed}, 99).shrink(failing) is failing and len(attempts) == 1
        smaller = Shrinker(partial(attempt, needed), (), 99).shrink(failing).program
        assert any(each.op == needed for each in walk(smaller))
        before, after = before + len(list(walk(program))), after + len(list(walk(smaller)))
    assert after < 0.75 * before


@pytest.mark.parametrize(("other", "kept"), [("+", "roll"), ("*", "*")])
def test_another_failure_takes_its_place_only_if_it_comes_earlier_in_the_program(other, kept):
    def attempt(program, reference):
        ops = [each.op for each in program]
        symptom = "roll" if {"*", "roll"} <= {*ops} else other if other in ops else ""
        return Result("crash" if symptom else "pass", signature=symptom)

    reference = NumpyRun().run(program := around("roll", 1))
    assert (
        Shrinker(attempt, (), 200).shrink(Failing(program, reference, attempt(program, reference))).result.signature
        == kept
    )


def test_even_the_script_of_an_unshrunk_program_is_short():
    for number in range(300):
        text = script(generate(13, number)[0], Result("hang"), {"DEV": "CPU"})
        compile(text, "script", "exec")
        assert len(text.splitlines()) <= MAX_LINES


@pytest.mark.slow
@pytest.mark.parametrize(("op", "verdict"), [("sin", "hang"), ("cos", "out-of-memory")])
def test_a_program_that_never_ends_is_shrunk_too(bench, op, verdict):
    program = (data("a", [0.5, 2.0]), step("b", "neg", "$a"), step("c", op, "$b"), check("c"))
    (result,) = bench.run([to_json(program)])
    assert result["verdict"] == verdict
    assert [each["op"] for each in result["program"]["statements"]][:2] == ["data", op]
    assert bench.status_of(result["script"], True) != 0 == bench.status_of(result["script"], False)


@pytest.mark.slow
def test_a_campaign_files_a_fault_once_with_its_script_and_reproduces_it(bench, lab):
    flags = ["--tinygrad", bench.faulty]

    def rolls(seed):
        program, reference, _ = Supply(seed, MAX_DEVICES, False, [Depth.COMPILED])(0)
        return [each.op for each in program] == ["data", "roll", "check"] and reference.checked[0].size > 2

    settings = pins(f"SEED={next(filter(rolls, range(9000)))} PROGRAMS=1")
    lab.fuzz("--spec=BertPieces", "--plain", *settings, *flags, runs=2)
    (bug,) = lab.json("bugs")
    assert bug["title"].startswith("wrong values from roll")
    assert bench.status_of(lab.json("report", bug["id"])["script"], True) == 1
    lab.call("reproduce", bug["id"], *flags, status=1)


def test_numpy_is_refused_too_much_memory_before_it_has_taken_any():
    def name_the_device():  # not by the environment, since another test may have imported tinygrad already
        import_module("tinygrad").Context(DEV="PYTHON").__enter__()

    program, worker = (step("x", "linspace", -3.0, 3.0, 32768), check("x")), Worker(name_the_device)
    try:
        child = worker.start()
        result = judge(worker, program, NumpyRun().run(program), 60, Depth.GRAPHS)
        assert (result.verdict, result.title) == ("unsupported", "numpy cannot stand in for tinygrad: MemoryError")
        assert worker.child is child  # one that has grown is replaced
    finally:
        worker.stop()

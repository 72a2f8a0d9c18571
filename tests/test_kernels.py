"""The probe, on a small command that is not our trainer."""

import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import pins
from planted import KERNEL_FAULTS, Fault, plant

MATMULS = """
    import numpy as np
    from tinygrad import Tensor
    for rows, inner in [(20, 12), (10, 7), (30, 4)]:
        (Tensor(np.ones((rows, inner), np.float32)) @ Tensor(np.ones((inner, 15), np.float32))).relu().realize()
"""
BEAM = "PARALLEL=0 BEAM=1 BEAM_MIN_PROGRESS=5 NUM_CPU_THREADS=1"
MODES = {"beam": f"{BEAM} CHECK_CANDIDATES=1", "variants": "PARALLEL=0 KERNEL_VARIANTS=16 NUM_CPU_THREADS=2"}


def fuzz(lab, settings, fault=None, script=MATMULS):
    planted = ["--tinygrad", plant(fault, lab.folder / "planted")] if fault else []
    return lab.fuzz(lab.spec(script), *pins(settings), *planted)[0]


@pytest.mark.slow
def test_a_replay_builds_the_same_kernels_without_a_search(lab):
    searched = fuzz(lab, MODES["beam"] + " NOOPT=1")  # so that what BEAM picks is never what it would be without
    assert searched["verdict"] == "pass" and searched["checks"]["candidates"] > 20
    replayed = lab.json("reproduce", "r1")
    assert replayed["kernels_digest"] == searched["kernels_digest"] and replayed["checks"] == {}
    assert lab.json("reproduce", "r1", "--search")["checks"]["candidates"] > 20
    assert lab.json("reproduce", "r1", "--set=BEAM=0")["kernels_digest"] != searched["kernels_digest"]


def test_two_graphs_that_simplify_to_one_kernel_replay_alike(lab):
    script = """
        from tinygrad import Tensor
        for shape in [(4, 60), (6, 40), (240,)]:
            (Tensor.empty(shape) + 1).realize()
    """
    searched = fuzz(lab, f"{BEAM} BEAM_STRIDE=2 NOOPT=1 SEED=1", script=script)
    assert lab.json("reproduce", "r1")["kernels_digest"] == searched["kernels_digest"]


@pytest.mark.slow
def test_over_as_many_seeds_as_the_stride_every_kernel_is_searched_once(lab):
    runs = [fuzz(lab, f"{BEAM} BEAM_STRIDE=3 SEED={seed}") for seed in range(3)]
    searched = [list(lab.json("show", run["id"])["facts"]["replay"]["choices"]) for run in runs]
    assert [len(keys) for keys in searched] == [1, 1, 1] and len({keys[0] for keys in searched}) == 3


@pytest.mark.parametrize(
    ("mode", "fault", "verdict", "title"),
    [
        ("variants", "rare-upcast", "wrong-result", "a kernel gives wrong values after UPCAST"),
        pytest.param(
            "variants",
            "stray-write",
            "wrong-result",
            "a kernel writes out of bounds after UPCAST",
            marks=pytest.mark.slow,
        ),
        *(
            pytest.param(mode, *row, marks=pytest.mark.slow)
            for mode in MODES
            for row in [
                ("wild-write", "crash", "a kernel dies of SIG"),
                ("failed-build", "compile-error", "use of undeclared identifier 'no_such_name'"),
            ]
        ),
    ],
)
def test_a_faulty_optimisation_is_found_shrunk_and_shown_again(lab, mode, fault, verdict, title):
    run = fuzz(lab, MODES[mode], KERNEL_FAULTS[fault])
    assert run["verdict"] == verdict and run["title"].startswith(title)
    assert [(name, amount) for name, _, amount in lab.json("show", "r1")["facts"]["replay"]["suspects"][0]["opts"]] == [
        ("UPCAST", 5)
    ]
    assert Path(run["path"], "kernel-source.txt").read_text().count("void ") == 1
    lab.call("reproduce", "r1", "--times=2", status=1)
    reproducer = Path(lab.json("report", "b1")["path"], "repro.sh")
    for tinygrad, fails in ((lab.folder / "planted", True), ("", False)):
        env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "PYTHONPATH": str(tinygrad), "CACHELEVEL": "0"}
        assert bool(subprocess.run([reproducer], env=env).returncode) == fails


@pytest.mark.slow
def test_one_faulty_optimisation_is_one_bug_whatever_it_spoils(lab):
    first = fuzz(lab, MODES["variants"], KERNEL_FAULTS["rare-upcast"])
    shutil.rmtree(lab.folder / "planted")
    second = fuzz(lab, MODES["beam"], KERNEL_FAULTS["stray-write"], MATMULS.replace("(20, 12)", "(40, 3)"))
    assert first["bug"] == second["bug"] == "b1" and first["detail"] != second["detail"]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_crash_in_the_middle_of_a_search_records_its_candidate(lab, workers):
    run = fuzz(lab, f"{BEAM} PARALLEL={workers}", KERNEL_FAULTS["wild-write"])
    assert run["title"].endswith("in a kernel on CPU during BEAM search") and ", 5)" in run["detail"]
    again = lab.json("reproduce", "r1", status=1)
    events = [json.loads(line) for line in Path(again["path"], "events.jsonl").read_text().splitlines()]
    assert sum(event["event"] == "candidate" for event in events) <= 2 * (workers + 1)


def test_a_run_that_dies_leaves_no_semaphore(lab):
    script = """
        import multiprocessing, tinygrad
        lock = multiprocessing.get_context("spawn").Lock()
        with open("name", "w") as file:
            file.write(lock._semlock.name[1:])
        assert os.path.exists("/dev/shm/sem." + lock._semlock.name[1:])
        os.killpg(0, signal.SIGKILL)
    """
    assert fuzz(lab, "", script=script)["title"] == "Mine died of SIGKILL"
    assert not Path("/dev/shm", "sem." + (lab.folder / "name").read_text()).exists()


@pytest.mark.slow
def test_the_minimiser_finds_the_one_choice_of_beams_that_matters(lab):
    # The candidate that is wrong is also the fastest, so BEAM keeps it.
    code = """
        _right = _time_program
        def _time_program(prg, *args, **kwargs):
          favoured = [(o.op.name, o.axis, o.arg) for o in prg.src[0].arg.applied_opts] == [("UPCAST", 1, 5)]
          return [time * (1e-6 if favoured else 1) for time in _right(prg, *args, **kwargs)]
    """
    planted = plant(KERNEL_FAULTS["rare-upcast"], lab.folder / "planted")
    plant(Fault("codegen/opt/search.py", code), lab.folder / "other")
    shutil.copy(lab.folder / "other/tinygrad/codegen/opt/search.py", planted / "tinygrad/codegen/opt")
    script = MATMULS.replace("(Tensor(np", "out = (Tensor(np") + "    assert out.numpy().max() == 4"
    lab.fuzz(lab.spec(script), *pins(BEAM), "--tinygrad", planted)
    found = lab.json("minimize", "b1")
    assert found["trigger"] == {"BEAM": "1"}
    assert list(lab.json("show", found["example"])["plan"]["replay"]["choices"].values()) == [[["UPCAST", 1, 5]]]


@pytest.mark.slow
def test_locals_groups_and_tensor_cores_are_checked_on_an_emulated_gpu(lab):
    script = """
        import numpy as np
        from tinygrad import Tensor
        (Tensor(np.ones((16, 16), np.float32)) @ Tensor(np.ones((16, 8), np.float32))).realize()
        sys.exit(1)  # keeps the events
    """
    run = fuzz(lab, "PARALLEL=0 KERNEL_VARIANTS=60 DEV=PYTHON::METAL", script=script)
    events = map(json.loads, Path(run["path"], "events.jsonl").read_text().splitlines())
    tried = {name for event in events if event["event"] == "candidate" for name, _, _ in event["opts"]}
    assert run["title"] == "Mine exited with 1" and tried >= {
        "TC",
        "LOCAL",
        "GROUP",
        "GROUPTOP",
        "SWAP",
        "UPCAST",
        "UNROLL",
    }


def test_a_missing_hook_point_costs_one_notice_and_not_the_run(lab):
    planted = plant(Fault("codegen/opt/search.py", "del _time_program"), lab.folder / "planted")
    done = lab.call("run", lab.spec(MATMULS), "--set=PARALLEL=0", "--tinygrad", planted, "--runs=2")
    assert done.stdout.count("has no codegen.opt.search._time_program") == 1 and "2 pass" in done.stdout


def test_a_command_that_opens_a_gpu_by_itself_gets_a_named_interface(lab):
    script = (
        "from tinygrad.helpers import DEV\nassert [DEV.target(d).interface for d in ('AMD', 'NV')] == ['KFD', 'NVK']"
    )
    assert fuzz(lab, "", script=script)["verdict"] == "pass"


@pytest.mark.slow
def test_bert_kernels_checks_variants_of_a_training_step(lab):
    run = lab.train("KERNEL_VARIANTS=1 BENCHMARK=1", spec="BertKernels")
    assert run["verdict"] == "pass" and run["checks"]["variants"] > 100 and run["checks"]["reference"] == 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs the renderer that does not fuse multiply and add")
@pytest.mark.slow
def test_another_order_of_summing_is_no_failure_even_under_an_exponential(lab):
    script = """
        from tinygrad import Tensor
        ((Tensor.empty(12, 36) @ Tensor.empty(36, 36).T + Tensor.empty(36)) * -2).exp().realize()
    """
    run = fuzz(lab, "PARALLEL=0 KERNEL_VARIANTS=40 DEV=CPU:X86 NUM_CPU_THREADS=2", script=script)
    assert run["verdict"] == "pass" and run["checks"]["variants"] > 20


@pytest.mark.slow
def test_a_slow_compiler_at_work_on_a_large_kernel_is_no_hang(lab):
    script = """
        from tinygrad.device import Compiler
        Compiler.compile = lambda self, source: time.sleep(14)
        Compiler().compile_cached("x" * int(os.environ["SIZE"]))
    """
    flag = lab.spec(script, body="stall_seconds = 7")
    assert [lab.fuzz(flag, f"--set=SIZE={size}")[0]["verdict"] for size in (100_000, 100)] == ["pass", "hang"]


def test_a_kernels_script_shows_its_own_fault_even_if_the_kernel_has_local_buffers(lab):
    script = """
        from tinygrad import Tensor
        rows = Tensor.empty(31, 12)[Tensor.empty(2, 9, dtype="int")] + Tensor.empty(9, 12)
        (rows - rows.mean(-1, keepdim=True)).realize()
    """
    run = fuzz(lab, "PARALLEL=0 KERNEL_VARIANTS=40 PCONTIG=2", script=script)
    assert run["verdict"] == "wrong-result"
    env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "CACHELEVEL": "0"}
    again = subprocess.run(Path(lab.json("report", "b1")["path"], "repro.sh"), env=env, capture_output=True, text=True)
    assert ", unoptimised " in again.stderr.splitlines()[-1]


@pytest.mark.slow
def test_a_compiler_that_does_not_finish_is_one_bug_whose_script_is_that_kernel_alone(lab):
    stuck = lab.write("stuck-cc", "#!/bin/sh\nexec sleep 100\n")
    stuck.chmod(0o755)
    script = f"""
        os.environ["CC"] = {str(stuck)!r}
        from tinygrad import Device
        Device["CPU"].compiler.compile_cached('void f(char* p) {{ *p = "\\\\n"[0]; }}')
    """
    (run,) = lab.fuzz(lab.spec(script, body="stall_seconds = 7"))
    assert run["title"] == "no progress in compile (compiler_cpu.py)"
    reproducer, path = (
        Path(lab.json("report", "b1")["path"], "repro.sh"),
        f"{Path(sys.executable).parent}:/usr/bin:/bin",
    )
    env = {"PATH": path, "CACHELEVEL": "0"}
    again = subprocess.run(reproducer, env=env | {"CC": str(stuck)}, capture_output=True, text=True)
    assert again.stderr.endswith("the compiler is not done after 5 s\n")
    assert subprocess.run(reproducer, env=env).returncode == 0

"""Real BERT training on real tinygrad, stock and with planted faults."""

import subprocess
import sys
from pathlib import Path

import pytest

from hcqfuzz.paths import TRAINER, expand
from planted import SILENT_FAULTS, plant


def trainer(lab, settings):
    env = {"PATH": "/usr/bin:/bin", "CACHELEVEL": "0", "PARALLEL": "0"} | dict(s.split("=") for s in settings.split())
    return subprocess.run([sys.executable, expand(TRAINER)], env=env, cwd=lab.folder, capture_output=True, text=True)


@pytest.mark.slow
def test_bert_learns_to_its_target_and_does_so_again_bit_for_bit(lab):
    (run,) = lab.fuzz("--spec=TrainBert", "--plain", "--set=NOOPT=1", "--repeat-share=1")
    assert run["verdict"] == "pass" and run["checks"].keys() == {"invariants", "update", "reference", "eval"}
    repeat = lab.json("show", "r2")
    assert (repeat["purpose"], repeat["verdict"], repeat["digest"]) == ("repeat", "pass", run["digest"])


@pytest.mark.parametrize(
    "settings",
    [
        "DEFAULT_FLOAT=HALF SUM_DTYPE=HALF GPUS=2 DISABLE_DROPOUT=0 BENCHMARK=4 MAX_EVAL_STEPS=3 RESET_STEP=1",
        # Emulated, because tinygrad's native bfloat16 does not link on every processor.
        "DEFAULT_FLOAT=BFLOAT16 EMULATED_DTYPES=bfloat16 OPTIM_DTYPE=bfloat16 READ_GRADIENTS=1 BS=1 BERT_SEQ_LEN=9"
        " CONST_LR=1 PARALLEL=2",
        "RANDOM_OPTS=2 NOOPT=0",
        "GPUS=3 STRATEGY=tensor BENCHMARK=1",  # the width divides, and the vocabulary does not
    ],
)
def test_sound_settings_pass_every_check(lab, settings):
    run = lab.train(settings)
    assert run["verdict"] == "pass" and run["checks"]["reference"] == int(run["env"]["BENCHMARK"])


@pytest.mark.parametrize(
    ("spec", "settings", "strategies"),
    [
        pytest.param(
            "TrainBertShort", "GPUS=2 BENCHMARK=3", ["optimizer", "weights", "tensor"], marks=pytest.mark.slow
        ),
        ("BertInfer", "GPUS=4", ["weights", "tensor"]),
    ],
)
def test_each_strategy_agrees_with_the_reference_and_takes_less_memory(lab, spec, settings, strategies):
    wide = "BERT_HIDDEN=96 BERT_INTERMEDIATE=384 BS=4"
    data, *sharded = (lab.train(f"{settings} {wide} STRATEGY={name}", spec=spec) for name in ["data", *strategies])
    for run in sharded:
        assert run["verdict"] == "pass" and run["checks"] == data["checks"] and max(run["checks"].values()) == 3
        assert run["metrics"]["peak_memory"] < 0.95 * data["metrics"]["peak_memory"]


@pytest.mark.slow
def test_fine_tuning_reaches_its_target_f1(lab):
    lab.share_cache()
    (run,) = lab.fuzz("--spec=BertFinetune", "--plain", "--set=NOOPT=1", "--seed=1")
    assert run["verdict"] == "pass" and run["metrics"]["accuracy"] >= 0.85 and "reference" in run["checks"]


@pytest.mark.parametrize("check", ["reference", "twin"])
def test_inference_is_checked(lab, check):
    assert lab.train(f"CHECK={check}", spec="BertInfer")["verdict"] == "pass"
    planted = plant(SILENT_FAULTS["stale-jit-input"], lab.folder / "planted")
    assert (
        lab.train(f"CHECK={check}", "--tinygrad", planted, spec="BertInfer")["title"] == "forward: eval loss is wrong"
    )


def test_an_honest_overflow_in_half_lowers_the_loss_scale_and_is_no_bug(lab):
    done = trainer(lab, "NOOPT=1 DISABLE_DROPOUT=1 BENCHMARK=8 MAX_EVAL_STEPS=0 DEFAULT_FLOAT=HALF LOSS_SCALER=8388608")
    assert done.returncode == 0 and 1 <= done.stdout.count("overflowed") < 8, done.stdout + done.stderr


def test_the_trainer_stands_alone_and_fails_on_a_missed_target(lab):
    done = trainer(lab, "NOOPT=1 DISABLE_DROPOUT=1 TRAIN_STEPS=2 MAX_EVAL_STEPS=1")
    assert done.returncode == 1 and "missed its target" in done.stderr and done.stdout.count("step ") == 2


@pytest.mark.parametrize("setting", ["BS=0", "DEFAULT_FLOAT=int8", "BERT_HEADS=5", "STRATEGY=all", "TARGET=nan"])
def test_a_setting_that_the_trainer_cannot_honour_is_a_set_up_error(lab, setting):
    done = trainer(lab, setting)
    assert done.returncode == 2 and setting.partition("=")[0] in done.stderr and "Traceback" not in done.stderr


def test_a_run_without_checks_is_not_shown_as_checked(lab):
    run = lab.train("CHECK=none BENCHMARK=1")
    assert (run["title"], run["checks"]) == ("exit 0, not checked", {})


@pytest.mark.parametrize(
    ("fault", "step", "phase"),
    [
        ("sqrt-off-1%", 1, "forward"),
        ("reciprocal-gradient", 1, "backward"),
        ("half-multiply-off-1%", 1, "backward"),
        ("second-moment", 1, "update"),
        ("stale-jit-input", 3, "forward"),
        ("replica-drift", 0, "replicas"),
    ],
)
def test_a_planted_silent_fault_is_caught_in_its_step_and_phase(lab, fault, step, phase):
    run = lab.train(SILENT_FAULTS[fault].settings, "--tinygrad", plant(SILENT_FAULTS[fault], lab.folder / "planted"))
    failure = run["failure"]
    assert (run["verdict"], failure["step"], failure["phase"]) == ("wrong-result", step, phase)
    assert failure["error"] > failure["tolerance"] and failure["tensor"] in run["detail"]


@pytest.mark.slow
def test_a_twin_agrees_with_a_sound_run_and_catches_a_faulty_jit(lab):
    run = lab.train("CHECK=twin")
    assert run["verdict"] == "pass" and run["checks"] == {"invariants": 3, "update": 3, "twin": 3}
    run = lab.train("CHECK=twin", "--tinygrad", plant(SILENT_FAULTS["stale-jit-input"], lab.folder / "planted"))
    assert (run["verdict"], run["failure"]["step"]) == ("wrong-result", 3)


@pytest.mark.parametrize(
    ("settings", "verdict", "title"),
    [
        ("FUSE_OPTIM=1", "wrong-result", "update: weight change is wrong"),
        ("PCONTIG=2", "non-finite", " is not finite"),
        ("DEV=CPU:X86 USE_ATOMICS=1", "crash", "SIGSEGV in a kernel on CPU:X86"),
        pytest.param(
            "REDUCEOP_SPLIT_THRESHOLD=16",
            "hang",
            "no progress in a graph rewrite of get_kernel_graph (rangeify.py)",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_real_fault_of_tinygrad_gets_its_verdict(lab, settings, verdict, title):
    run = lab.train(settings)
    assert run["verdict"] == verdict and run["title"].endswith(title)
    assert run["failure"] is None or run["failure"]["step"] == 1
    line = lab.json("report", "b1")["command"]
    assert ("ulimit" in line and "timeout" in line) == (verdict == "hang")


@pytest.mark.slow
def test_a_reports_reproducer_fails_until_the_fault_is_removed(lab):
    planted = plant(SILENT_FAULTS["no-weight-decay"], lab.folder / "planted")
    lab.train("BENCHMARK=1", "--tinygrad", planted)
    script, path = Path(lab.json("report", "b1")["path"], "repro.sh"), f"{Path(sys.executable).parent}:/usr/bin:/bin"
    for tinygrad, status in ((planted, 1), ("", 0)):
        assert subprocess.run([script], env={"PATH": path, "PYTHONPATH": str(tinygrad)}).returncode == status

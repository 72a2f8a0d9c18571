"""Real BERT training on real tinygrad, stock and with planted faults."""

import subprocess
import sys
from pathlib import Path

import pytest

from conftest import pins
from hcqfuzz.paths import TRAINER, expand
from planted import GROSS_FAULTS, HALF_SUMS, LARGE_MODEL, SILENT_FAULTS, Fault, plant

PROBES = "CHECK_TOKENS=48"  # the small model is then checked as a large one is


def trainer(lab, settings):
    env = {"PATH": "/usr/bin:/bin", "CACHELEVEL": "0", "PARALLEL": "0"} | dict(s.split("=") for s in settings.split())
    return subprocess.run([sys.executable, expand(TRAINER)], env=env, cwd=lab.folder, capture_output=True, text=True)


@pytest.mark.slow
def test_bert_learns_to_its_target_and_does_so_again_bit_for_bit(lab):
    (run,) = lab.fuzz("--spec=TrainBert", "--plain", "--set=NOOPT=1", "--repeat-share=1")
    assert run["verdict"] == "pass" and run["checks"].keys() == {"invariants", "update", "reference", "eval"}
    repeat = lab.json("show", "r2")
    assert (repeat["purpose"], repeat["verdict"], repeat["digest"]) == ("repeat", "pass", run["digest"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "DEFAULT_FLOAT=HALF SUM_DTYPE=HALF GPUS=2 DISABLE_DROPOUT=0 BENCHMARK=4 MAX_EVAL_STEPS=3 RESET_STEP=1",
        # Emulated, because tinygrad's native bfloat16 does not link on every processor.
        "DEFAULT_FLOAT=BFLOAT16 EMULATED_DTYPES=bfloat16 OPTIM_DTYPE=bfloat16 READ_GRADIENTS=1 BS=1 BERT_SEQ_LEN=9"
        " CONST_LR=1 PARALLEL=2",
        "RANDOM_OPTS=2 NOOPT=0 BENCHMARK=1",
        "GPUS=3 STRATEGY=tensor BENCHMARK=1",  # the width divides, and the vocabulary does not
    ],
)
def test_sound_settings_pass_every_check(lab, settings):
    run = lab.train(settings)
    assert run["verdict"] == "pass" and run["checks"]["reference"] == int(run["env"]["BENCHMARK"])


@pytest.mark.parametrize(
    "settings",
    [
        "",
        pytest.param("GPUS=2 STRATEGY=weights OPTIM_DTYPE=bfloat16 DISABLE_DROPOUT=0", marks=pytest.mark.slow),
    ],
)
def test_probes_check_a_run_and_leave_its_weights_as_they_would_be(lab, settings):
    probed, unchecked = lab.train(f"{settings} {PROBES}"), lab.train(f"{settings} CHECK=none")
    assert probed["verdict"] == "pass" and probed["checks"]["reference"] == probed["checks"]["probe"] == 3
    assert (unchecked["title"], unchecked["checks"], unchecked["digest"]) == (
        "exit 0, not checked",
        {},
        probed["digest"],
    )


@pytest.mark.parametrize(
    ("spec", "settings", "strategies"),
    [
        ("TrainBertShort", "GPUS=2 BENCHMARK=3", ["optimizer", "weights", "tensor"]),
        ("BertInfer", "GPUS=4", ["weights", "tensor"]),
    ],
)
@pytest.mark.slow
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


@pytest.mark.slow
def test_inference_is_checked_in_whole_and_by_a_few_rows(lab):
    planted = plant(SILENT_FAULTS["stale-jit-input"], lab.folder / "planted")
    assert lab.train(PROBES, spec="BertInfer")["checks"] == {"eval": 4}
    for settings in ("", PROBES):
        assert lab.train(settings, "--tinygrad", planted, spec="BertInfer")["title"] == "forward: eval loss is wrong"


@pytest.mark.slow
def test_an_honest_overflow_in_half_lowers_the_loss_scale_and_is_no_bug(lab):
    run = lab.train("BENCHMARK=8 DEFAULT_FLOAT=HALF LOSS_SCALER=8388608")
    assert run["verdict"] == "pass" and 1 <= run["checks"]["reference"] < 8
    run = lab.train("BENCHMARK=1 DEFAULT_FLOAT=HALF LOSS_SCALER=8388608")  # a probe makes up for the skipped step
    assert run["verdict"] == "pass" and run["checks"]["reference"] == 1


@pytest.mark.slow
def test_weights_that_are_corrupted_between_checked_steps_are_a_bug_and_not_too_large_for_half(lab):
    code = """
        _right, _calls = CapturedJit.__call__, []
        def _call(self, inputs, values):
          _calls.append(result := _right(self, inputs, values))
          if len(_calls) == 13:
            import gc
            trainer = next(found for found in gc.get_objects() if type(found).__name__ == "Trainer")
            stored = trainer.weights["bert.embeddings.LayerNorm.weight"].uop.base.buffer
            weight = getattr(stored, "bufs", [stored])[0].as_memoryview(force_zero_copy=True).cast("f")
            weight[0] = 1e6
          return result
        CapturedJit.__call__ = _call
    """
    planted = plant(Fault("engine/jit.py", code), lab.folder / "planted")
    run = lab.train("DEFAULT_FLOAT=HALF BENCHMARK=40", "--tinygrad", planted)
    assert (run["verdict"], run["title"]) == ("wrong-result", "update: weight change is wrong")
    assert "and may by" in run["detail"]


@pytest.mark.slow
def test_the_trainer_stands_alone_and_fails_on_a_missed_target(lab):
    done = trainer(lab, "NOOPT=1 DISABLE_DROPOUT=1 TRAIN_STEPS=2 MAX_EVAL_STEPS=1")
    assert done.returncode == 1 and "missed its target" in done.stderr and done.stdout.count("step ") == 2


@pytest.mark.parametrize(
    "setting", ["BS=0", "DEFAULT_FLOAT=int8", "BERT_HEADS=5", "STRATEGY=all", "TARGET=nan", "CHECK=twin"]
)
def test_a_setting_that_the_trainer_cannot_honour_is_a_set_up_error(lab, setting):
    done = trainer(lab, setting)
    assert done.returncode == 2 and setting.partition("=")[0] in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("fault", "step", "phase"),
    [
        pytest.param("half-multiply-off-1%", 1, "backward", marks=pytest.mark.slow),
        ("second-moment", 1, "update"),
        pytest.param("stale-jit-input", 3, "forward", marks=pytest.mark.slow),
        ("replica-drift", 0, "replicas"),
    ],
)
def test_a_planted_silent_fault_is_caught_in_its_step_and_phase(lab, fault, step, phase):
    run = lab.train(SILENT_FAULTS[fault].settings, "--tinygrad", plant(SILENT_FAULTS[fault], lab.folder / "planted"))
    failure = run["failure"]
    assert (run["verdict"], failure["step"], failure["phase"]) == ("wrong-result", step, phase)
    assert failure["error"] > failure["tolerance"] and failure["tensor"] in run["detail"]


@pytest.mark.slow
def test_a_halved_gradient_rule_is_caught_in_a_large_model_with_half_sums(lab):
    settings = f"{LARGE_MODEL} {HALF_SUMS} BENCHMARK=1"
    planted = plant(GROSS_FAULTS["reciprocal-gradient-halved"], lab.folder / "planted")
    for how in ("", PROBES):
        run = lab.train(f"{settings} {how}", "--tinygrad", planted)
        assert run["title"] == "backward: gradient is wrong" and ("(probe)" in run["detail"]) == bool(how)
    run = lab.train(f"{settings} {PROBES}")
    assert run["verdict"] == "pass" and run["checks"]["reference"] == 1


@pytest.mark.parametrize(
    ("settings", "verdict", "title"),
    [
        ("FUSE_OPTIM=1", "wrong-result", "update: weight change is wrong"),
        pytest.param("PCONTIG=2", "non-finite", " is not finite", marks=pytest.mark.slow),
        pytest.param("DEV=CPU:X86 USE_ATOMICS=1", "crash", "SIGSEGV in a kernel on CPU:X86", marks=pytest.mark.slow),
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


SMALLEST = "BS=4 BERT_HIDDEN=12 BERT_HEADS=2 BERT_INTERMEDIATE=17 BERT_VOCAB=31 BERT_SEQ_LEN=9 NOOPT=1 BENCHMARK=3"
SPELLINGS = [
    "PROJECTIONS=fused ATTENTION=built-in LAYER_NORM=module CROSS_ENTROPY=built-in GRADIENTS=backward MICRO_BATCHES=2"
    " WEIGHT_COPY=average OPTIMIZER=sgd EVAL_LENGTH=variable RESTART_STEP=2",
    "ATTENTION=additive LAYER_NORM=by-hand CROSS_ENTROPY=logsumexp OPTIMIZER=adamw FUNCTIONS=precompiled GPUS=2"
    " DEFAULT_FLOAT=HALF NARROW_WEIGHTS=1 WEIGHT_COPY=clone",
]


@pytest.mark.slow
@pytest.mark.parametrize("settings", SPELLINGS)
def test_other_spellings_pass_the_same_checks(lab, settings):
    (run,) = lab.fuzz("--spec=TrainBertShort", "--plain", *pins(f"{SMALLEST} MAX_EVAL_STEPS=1 {settings}"))
    assert run["verdict"] == "pass" and {"reference", "update", "eval"} <= run["checks"].keys()


@pytest.mark.slow
@pytest.mark.parametrize(("optimizer", "step"), [("sgd", "LARS._step"), ("adamw", "LAMB._step")])
def test_a_step_of_another_optimizer_that_is_too_long_is_caught(lab, optimizer, step):
    code = f"_step = {step}\n{step} = lambda *a: (lambda r: ([x * 1.01 for x in r[0]], r[1]))(_step(*a))"
    tree = plant(Fault("nn/optim.py", code), lab.folder / "tree")
    settings = pins(f"{SMALLEST} MAX_EVAL_STEPS=0 DISABLE_DROPOUT=1 OPTIMIZER={optimizer}")
    (run,) = lab.fuzz("--spec=TrainBertShort", "--plain", "--tinygrad", tree, *settings)
    assert run["title"] == "update: weight change is wrong"

"""The trainer's settings, read once from the environment and validated."""

import math
import os
from dataclasses import dataclass

from .report import BadSetting

FLOAT_NAMES = {"float": "float32", "float32": "float32", "half": "half", "float16": "half", "bfloat16": "bfloat16"}
# Accepting one of these and training on something else would pass for a run that never happened.
NOT_IMPLEMENTED = ("BASEDIR", "INIT_CKPT_DIR", "CKPT", "RESUME", "LOGMLPERF")
MAX_SIZE = 1 << 24


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    heads: int
    intermediate: int
    vocab: int
    seq_len: int
    predictions: int


SIZES = {
    "large": Shape(24, 1024, 16, 4096, 30522, 512, 76),
    "tiny": Shape(2, 128, 2, 512, 30522, 512, 76),
    # Between them these sizes have the factors 2, 3, 5 and 7, so each of tinygrad's splits fits somewhere.
    "small": Shape(1, 36, 3, 80, 112, 14, 3),
}


@dataclass(frozen=True)
class Config:
    shape: Shape
    seed: int
    devices: int
    batch_size: int
    eval_batch_size: int
    precision: str
    sum_precision: str
    moment_precision: str
    tf32: bool
    atomics: bool
    dropout: float
    loss_scale: float
    steps: int
    warmup_steps: int
    peak_learning_rate: float
    constant_learning_rate: bool
    eval_every: int
    eval_batches: int
    target: float | None
    train_beam: int
    eval_beam: int
    reset_step: bool
    free_intermediates: bool
    read_gradients: bool
    check: str

    def learning_rate(self, step: int) -> float:
        """Linear warm-up, then linear decay that would reach zero one step after the last."""
        if self.constant_learning_rate:
            return self.peak_learning_rate
        if step <= self.warmup_steps:
            return self.peak_learning_rate * step / self.warmup_steps
        return self.peak_learning_rate * (self.steps - step + 1) / (self.steps - self.warmup_steps)


def whole(name: str, default: int, least: int = 0, most: int = MAX_SIZE) -> int:
    text = os.environ.get(name, str(default))
    if not text.isdecimal() or not least <= int(text) <= most:
        raise BadSetting(f"{name} must be a whole number from {least} to {most}, not {text!r}")
    return int(text)


def positive(name: str, default: float) -> float:
    text = os.environ.get(name, str(default))
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise BadSetting(f"{name} must be a number above 0, not {text!r}")


def one_of(name: str, default: str, *choices: str) -> str:
    text = os.environ.get(name, default)
    if text.lower() not in choices:
        raise BadSetting(f"{name} must be one of {', '.join(choices)}, not {text!r}")
    return text.lower()


def float_type(name: str) -> str:
    return FLOAT_NAMES[one_of(name, "float32", *FLOAT_NAMES)]


def read_shape() -> Shape:
    size = SIZES[one_of("BERT_SIZE", "small", *SIZES)]
    shape = Shape(
        layers=whole("BERT_LAYERS", size.layers, 1, 1024),
        hidden=whole("BERT_HIDDEN", size.hidden, 4),
        heads=whole("BERT_HEADS", size.heads, 1),
        intermediate=whole("BERT_INTERMEDIATE", size.intermediate, 1),
        vocab=whole("BERT_VOCAB", size.vocab, 16),
        seq_len=whole("BERT_SEQ_LEN", size.seq_len, 8),
        predictions=whole("BERT_PREDICTIONS", size.predictions, 1),
    )
    if shape.hidden % shape.heads:
        raise BadSetting(f"BERT_HIDDEN={shape.hidden} is not a multiple of BERT_HEADS={shape.heads}")
    if shape.predictions > shape.seq_len:
        raise BadSetting(f"BERT_PREDICTIONS={shape.predictions} is more than BERT_SEQ_LEN={shape.seq_len}")
    return shape


def read_batch_size(name: str, default: int, devices: int) -> int:
    size = whole(name, default, 1)
    if size % devices:
        raise BadSetting(f"{name}={size} is not a multiple of GPUS={devices}")
    return size


def read_config() -> Config:
    for name in NOT_IMPLEMENTED:
        if os.environ.get(name, "") not in ("", "0"):
            raise BadSetting(f"{name} is not implemented: this trainer uses generated data and seeded weights")
    if not whole("TRAIN", 1):
        raise BadSetting("TRAIN=0 is not implemented: this trainer always trains")
    shape, devices, precision = read_shape(), whole("GPUS", 1, 1, 64), float_type("DEFAULT_FLOAT")
    batch_size = read_batch_size("BS", math.ceil(12 / devices) * devices, devices)
    benchmark, sum_precision, beam = whole("BENCHMARK", 0), float_type("SUM_DTYPE"), whole("BEAM", 0)
    steps = benchmark or whole("TRAIN_STEPS", 2000, 1)
    return Config(
        shape=shape,
        seed=whole("SEED", 0, most=2**63 - 1),
        devices=devices,
        batch_size=batch_size,
        eval_batch_size=read_batch_size("EVAL_BS", batch_size, devices),
        precision=precision,
        # tinygrad sums in the smallest type that holds both the values' type and SUM_DTYPE.
        sum_precision=precision if sum_precision == precision else "float32",
        moment_precision=float_type("OPTIM_DTYPE"),
        tf32=bool(whole("ALLOW_TF32", 0)),
        atomics=bool(whole("USE_ATOMICS", 0)),
        dropout=0.0 if whole("DISABLE_DROPOUT", 0) else 0.1,
        loss_scale=positive("LOSS_SCALER", 1024.0 if precision == "half" else 1.0),
        steps=steps,
        warmup_steps=whole("NUM_WARMUP_STEPS", min(20, math.ceil(steps / 4))),
        # LAMB moves each tensor by this share of its norm, which wide models tolerate less well.
        peak_learning_rate=positive("OPT_BASE_LEARNING_RATE", min(0.02, 0.64 / shape.hidden)),
        constant_learning_rate=bool(whole("CONST_LR", 0)),
        eval_every=whole("EVAL_STEP_FREQ", math.ceil(steps / 2) if benchmark else 50, 1),
        eval_batches=whole("MAX_EVAL_STEPS", 3),
        target=None if benchmark else positive("TARGET", 0.72),
        train_beam=whole("TRAIN_BEAM", beam),
        eval_beam=whole("EVAL_BEAM", beam),
        reset_step=bool(whole("RESET_STEP", 0)),
        free_intermediates=bool(whole("FREE_INTERMEDIATE", 0)),
        read_gradients=bool(whole("READ_GRADIENTS", 0)),
        check=one_of("CHECK", "auto", "auto", "reference", "twin", "none"),
    )

"""Every setting that the BERT specs turn: Knob(name, plain value, other values, when it matters).

A plain value of None leaves the setting to tinygrad's or the trainer's default. `slowdown` and `rebuilds`
are rough figures for small scale.
"""

import math
from collections.abc import Callable, Sequence

from hcqfuzz import TINYGRAD_KNOBS, Knob, Rule, Settings
from hcqfuzz.planning.tinygrad_knobs import beam, computes, on, on_gpu

USUAL_CARDS = 2  # a run that takes more leaves few for others
# BERT-large on one card: weights, gradients and moments; and what a sample's backward pass needs. Both are estimates.
LAB_MODEL_BYTES, LAB_SAMPLE_BYTES = 6 << 30, 1 << 30


def scaled[T](small: T, gpu: T, lab: T) -> Callable[[Settings], T]:
    return lambda s: {"small": small, "gpu": gpu, "lab": lab}[s.scale]


def gpus(s: Settings) -> int:
    return max(1, s.number("GPUS", 1))


def plain_gpus(s: Settings) -> int:
    """One at `gpu` scale, which leaves a card to try a failure on."""
    return 1 if s.scale != "lab" else 6 if on_host(s) else min(6, s.cards)


def other_gpus(s: Settings) -> Sequence[int]:
    if on_host(s):
        return range(2, s.device.most_gpus + 1)
    return range(1, s.cards + 1)


def lab_samples(s: Settings) -> int:
    """The most that fit on one card."""
    return max(1, (s.card_memory * 19 // 20 - LAB_MODEL_BYTES) // LAB_SAMPLE_BYTES) if s.card_memory else 96


def plain_batch(s: Settings) -> int:
    return gpus(s) * scaled(math.ceil(12 / gpus(s)), 8, min(16, lab_samples(s)))(s)


def batches(s: Settings) -> list[int]:
    if s.scale == "small":
        return [1, 2, 3, 4, 6, 7, 8, 16, 24]
    return [each * gpus(s) for each in (1, 3, 4, 7, 11) if s.scale == "gpu" or each <= lab_samples(s)]


def plain_heads(s: Settings) -> int:
    split = s.get("STRATEGY") == "tensor" and several(s)  # only whole heads can go to a device
    return math.gcd(s.number("BERT_HIDDEN"), scaled(gpus(s) if split else 3, 8, 16)(s))


def precision(s: Settings) -> str:
    return s.get("DEFAULT_FLOAT", "FLOAT32").upper()


def narrow_float(s: Settings) -> bool:
    return precision(s) in ("HALF", "BFLOAT16")


def can_sum_narrowly(s: Settings) -> bool:
    """Long sums in bfloat16 are mostly noise, in which no check could see a fault."""
    return precision(s) == "HALF" or (narrow_float(s) and s.scale == "small")


def beam_stride(s: Settings) -> int | None:
    """A wider search costs more for each kernel, so it takes fewer of them."""
    return scaled(3 * beam(s), 2 * beam(s), None)(s) if beam(s) else None


def several(s: Settings) -> bool:
    return gpus(s) > 1


def can_shard(s: Settings) -> bool:
    return several(s) and not s.number("FUSE_OPTIM")


def whole_weights(s: Settings) -> bool:
    """tinygrad refuses much on a sharded axis, such as joining along it."""
    return s.get("STRATEGY", "data") == "data"


def on_host(s: Settings) -> bool:
    return s.device.on_host


def jitted(s: Settings) -> bool:
    return s.number("JIT", 1) > 0


def own(*names: str) -> list[Knob]:
    """These knobs come from tinygrad's own table, as they are there."""
    return [next(knob for knob in TINYGRAD_KNOBS if knob.name == name) for name in names]


KNOBS = [
    # Devices
    *own("DEV"),
    Knob(
        "GPUS",
        plain_gpus,
        other_gpus,
        weight=5,
        slowdown={"2": 1.3, "3": 1.6, "4": 1.9},
    ),
    Knob("STRATEGY", None, ["optimizer", "weights", "tensor"], when=can_shard, weight=3, rebuilds=0.7),
    Knob("PARALLEL", scaled(0, 8, 16), [0, 2], slowdown=1.2, rebuilds=0.1),
    Knob("NUM_CPU_THREADS", 1, [2, 3, 4], when=on("CPU"), weight=2),
    *own("THREADS", "HCQ2", "AMD_SDMA_BIND", "AMD_AQL"),
    # Model and batch
    Knob("BERT_SIZE", scaled("small", "large", "large")),
    Knob("BERT_LAYERS", scaled(1, 2, 24), scaled([2], [1, 3, 4], [2, 5, 12]), slowdown=1.3, rebuilds=0.6),
    Knob(
        "BERT_HIDDEN", scaled(36, 512, 1024), scaled([12, 21, 24, 33, 48, 64], [384, 520, 768], [768, 1008]), weight=2
    ),
    Knob(
        "BERT_HEADS",
        plain_heads,
        [1, 2, 4, 6, 7, 12],
        rebuilds=0.5,
    ),
    Knob(
        "BERT_INTERMEDIATE", scaled(80, 2048, 4096), scaled([17, 45, 64, 128], [1000, 2047], [3072, 4095]), rebuilds=0.4
    ),
    Knob(
        "BERT_VOCAB", scaled(112, 8192, 30522), scaled([31, 64, 127, 256], [4099, 30522], [30528, 32768]), rebuilds=0.4
    ),
    Knob(
        "BERT_SEQ_LEN",
        scaled(14, 128, 512),
        scaled([9, 13, 16, 20, 32], [65, 100, 256], [128, 384, 509]),
        weight=2,
        rebuilds=0.7,
    ),
    Knob("BERT_PREDICTIONS", scaled(3, 20, 76), scaled([1, 2, 4, 5], [7, 16, 33], [20, 77]), rebuilds=0.4),
    Knob("BS", plain_batch, batches, weight=5, rebuilds=0.7),
    Knob("EVAL_BS", lambda s: s.number("BS"), batches, rebuilds=0.2),
    # Types
    Knob(
        "DEFAULT_FLOAT",
        scaled("FLOAT32", "HALF", "HALF"),
        ["FLOAT32", "HALF", "BFLOAT16"],
        weight=5,
        slowdown={"HALF": 1.2, "BFLOAT16": 2.5},
    ),
    Knob("SUM_DTYPE", lambda s: "HALF" if s.scale == "lab" else None, lambda s: [precision(s)], when=can_sum_narrowly),
    Knob("EMULATED_DTYPES", None, lambda s: ["long", precision(s).lower()][: 1 + narrow_float(s)], slowdown=1.8),
    Knob("LOSS_SCALER", None, [128, 32768], when=narrow_float, rebuilds=0),
    Knob("MIXED_PRECISION", None, [0], when=narrow_float, rebuilds=0.3),
    Knob("DEFAULT_INT", None, ["int64"]),
    Knob("OPTIM_DTYPE", None, ["bfloat16"], rebuilds=0.5),
    Knob("ALLOW_TF32", None, [1], when=lambda s: on("CUDA", "NV")(s) and not narrow_float(s)),
    *own("TRANSCENDENTAL", "DISABLE_FAST_IDIV"),
    # Kernel optimisation
    Knob("BEAM", scaled(0, 0, 5), [0, 1, 2, 3, 4, 5], weight=2, slowdown=4, seeded=True),
    Knob("JITBEAM", None, [1, 2], when=jitted, weight=0.5, slowdown=4, seeded=True),
    Knob("BEAM_STRIDE", beam_stride),
    Knob("BEAM_UOPS_MAX", lambda s: scaled(1500, 10000, 10000)(s) if beam(s) else None, [300, 3000], when=beam),
    Knob("BEAM_UPCAST_MAX", lambda s: scaled(32, 256, 256)(s) if beam(s) else None, [8, 64], when=beam),
    Knob("BEAM_LOCAL_MAX", scaled(None, 1024, 1024), [64, 256], when=lambda s: beam(s) and on_gpu(s)),
    Knob("BEAM_MIN_PROGRESS", lambda s: 5 if beam(s) else None, [1, 20], when=beam),
    *own("BEAM_PADTO"),
    Knob("IGNORE_BEAM_CACHE", lambda s: 1 if beam(s) else None),
    Knob("IGNORE_JIT_FIRST_BEAM", scaled(None, 1, 1), [0, 1], when=lambda s: beam(s) and jitted(s)),
    *own("RANDOM_OPTS", "NOOPT", "NOLOCALS", "TC", "TC_OPT"),
    # Scheduling
    Knob("JIT", None, [0, 1, 2], weight=2, slowdown={"0": 1.4}, rebuilds=0),
    *own("JIT_BATCH_SIZE", "PCONTIG", "SPLIT_REDUCEOP", "REDUCEOP_SPLIT_THRESHOLD", "MAX_KERNEL_BUFFERS", "FUSE_OPTIM"),
    Knob("CONST_LR", None, [1], rebuilds=0.3),
    *own("USE_ATOMICS", "TUPLE_ORDER", "SPEC"),
    # Memory
    *own("LRU", "NO_MEMORY_PLANNER"),
    # Several devices
    Knob("RING", None, [0, 2], when=several, weight=3, rebuilds=0.5),
    Knob("ALL2ALL", None, [1, 2], when=several, weight=2, rebuilds=0.5),
    Knob("RING_ALLREDUCE_THRESHOLD", None, [0, 1000], when=lambda s: gpus(s) > 2, weight=2, rebuilds=0.5),
    Knob("LATE_ALLREDUCE", None, [0], when=several, weight=2),
    Knob("ALLREDUCE_CAST", None, [0], when=lambda s: several(s) and narrow_float(s), weight=2, rebuilds=0.4),
    # Other ways to write the same model
    Knob("PROJECTIONS", None, ["fused"], when=whole_weights, weight=2, rebuilds=0.3),
    Knob("ATTENTION", None, ["additive", "built-in"], weight=2, rebuilds=0.3),
    Knob("LAYER_NORM", None, ["module", "by-hand"], weight=2, rebuilds=0.4),
    Knob("CROSS_ENTROPY", None, ["logsumexp", "one-hot", "built-in"], when=whole_weights, weight=2, rebuilds=0.2),
    Knob("GRADIENTS", None, ["backward"], weight=2, rebuilds=0.1),
    Knob(
        "MICRO_BATCHES",
        None,
        lambda s: [n for n in (2, 3) if s.number("BS") % n == 0],
        when=lambda s: not several(s),
        slowdown=1.5,
    ),
    Knob("WEIGHT_COPY", None, ["clone", "average"], weight=2, rebuilds=0.4),
    Knob("NARROW_WEIGHTS", None, [1], when=narrow_float, weight=2),
    Knob("OPTIMIZER", None, ["adamw", "sgd"], when=whole_weights, weight=2, rebuilds=0.4),
    Knob("FUNCTIONS", None, ["inlined", "precompiled"], when=whole_weights, weight=2, rebuilds=0.6),
    Knob("EVAL_LENGTH", None, ["variable"], when=whole_weights, rebuilds=0.2),
    # The training loop
    Knob("CHECK", lambda s: None if computes(s) else "none"),
    Knob("TASK", None, ["classify"], rebuilds=0.4),
    Knob("RESTART_STEP", None, [2], slowdown=1.1, rebuilds=0.1),  # through a checkpoint
    Knob("DISABLE_DROPOUT", None, [1], slowdown=0.85, rebuilds=0.3),
    Knob("READ_GRADIENTS", None, [1], weight=2, rebuilds=0.3),
    Knob("RESET_STEP", None, [1], when=jitted, rebuilds=0),
    Knob("FREE_INTERMEDIATE", None, [1], when=lambda s: jitted(s) and not s.number("RESET_STEP"), rebuilds=0),
]

# Which kernels there are, and how closely tinygrad looks at them.
INCIDENTAL = [knob.name for knob in KNOBS if knob.name.startswith("BERT_")]
INCIDENTAL += ["BS", "EVAL_BS", "BENCHMARK", "MAX_EVAL_STEPS", "TASK", "DISABLE_DROPOUT", "READ_GRADIENTS"]
INCIDENTAL += ["PROJECTIONS", "ATTENTION", "LAYER_NORM", "CROSS_ENTROPY", "MICRO_BATCHES"]
INCIDENTAL += ["NOOPT", "RANDOM_OPTS", "BEAM", "JITBEAM", "SPEC"]

RULES = [
    Rule("BS is a multiple of MICRO_BATCHES", lambda s: s.number("BS") % (s.number("MICRO_BATCHES") or 1) == 0),
    Rule(
        "BS and EVAL_BS are multiples of GPUS", lambda s: s.number("BS") % gpus(s) == s.number("EVAL_BS") % gpus(s) == 0
    ),
    Rule(
        "BERT_HIDDEN is a multiple of BERT_HEADS",
        lambda s: s.number("BERT_HIDDEN") % (s.number("BERT_HEADS") or 1) == 0,
    ),
]

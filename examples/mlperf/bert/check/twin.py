"""What a step should have given, for models too large for numpy: from a plain twin.

The twin is this trainer with the same model, seed, precision and devices, but with no JIT and every
other tinygrad setting at its default. It runs first, in a process of its own, because some
devices can be opened only once.
"""

import math
import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ..batch import Array
from ..config import Config
from ..results import EvalResult, StepResult
from ..weights import Arrays, weight_shapes
from .judge import Expected, Judge, rms
from .oracle import ExpectedStep
from .rounding import FLOAT_TYPES, Precision, norm_error

TWIN_STEPS = 3  # the eager step, the JIT's capture and its first replay
SAMPLE_SIZE = 4096
USUAL_LOGIT = 4.0
# These say what is computed or where the tools are, not how tinygrad goes about it.
SHARED_SETTINGS = re.compile(r"DEV|DEFAULT_FLOAT|CONST_LR|CC|CACHEDB|PARALLEL|XDG_CACHE_HOME|\w+_PATH")
OWN_TUNING = {"TRAIN_BEAM", "EVAL_BEAM", "RANDOM_OPTS", "KERNEL_VARIANTS", "HCQFUZZ_REPLAY"}


def sample(values: Array) -> Array:
    """The same values of a tensor in every process. Random places, since a stride could miss whole columns."""
    flat = values.ravel()
    return flat if flat.size <= SAMPLE_SIZE else flat[np.random.default_rng(0).integers(flat.size, size=SAMPLE_SIZE)]


def twin_environment() -> dict[str, str]:
    spec = find_spec("tinygrad")
    assert spec is not None and spec.origin is not None
    source = "".join(path.read_text() for path in Path(spec.origin).parent.rglob("*.py") if "autogen" not in path.parts)
    tuning = set(re.findall(r"""(?:getenv|ContextVar)\(\s*["'](\w+)""", source)) | OWN_TUNING
    env = {name: text for name, text in os.environ.items() if name not in tuning or SHARED_SETTINGS.fullmatch(name)}
    if "DEV" in env:  # keep the interface and the cards, drop the renderer
        env["DEV"] = re.sub(r"^([^+]*\+)?(\w+):[^:+]*(?=:|$)", r"\1\2:", env["DEV"])
    return env | {"JIT": "0", "READ_GRADIENTS": "1", "CHECK": "none"}


def record_step(step: int, result: StepResult) -> Arrays:
    samples = {f"{step}/{name}": sample(gradient) for name, gradient in result.gradients.items()}
    return samples | {f"{step}:loss": result.losses[0], f"{step}:norm": result.norms[0]}


def record_eval(index: int, result: EvalResult) -> Arrays:
    return {f"eval {index} {head}": own.losses for head, own in result.items()}


class TwinOracle:
    def __init__(self, config: Config) -> None:
        self.config = config
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "twin.npz")
            status = subprocess.run([sys.executable, sys.argv[0], "--twin", path], env=twin_environment()).returncode
            if status:  # it has said why, and a failure under plain settings is a finding like any other
                if status < 0:
                    os.kill(os.getpid(), -status)
                raise SystemExit(status)
            self.recorded = dict(np.load(path))

    def check_eval(self, judge: Judge, index: int, result: EvalResult) -> None:
        """For inference, where the weights are still the twin's."""
        for head, own in result.items():
            wanted = self.recorded[f"eval {index} {head}"]
            # A loss near zero is what is left of logits that are not.
            noise = Precision.of(self.config).typical_error * max(rms(wanted), USUAL_LOGIT)
            judge.close("forward", "eval loss", head, own.losses, Expected(wanted, noise))

    def expect_step(self, step: int) -> ExpectedStep | None:
        """None past the twin's steps, and where the twin's gradients overflowed."""
        if not np.isfinite(self.recorded.get(f"{step}:norm", np.nan)):
            return None
        # The two do not restart from one state. LAMB moves a tensor by the learning rate times its
        # norm, and rounding decides the direction wherever a gradient is near zero.
        error = Precision.of(self.config).typical_error
        turned = np.sqrt(error) + FLOAT_TYPES[self.config.moment_precision].unit
        error += turned * sum(self.config.learning_rate(done) for done in range(1, step))
        samples = {key.partition("/")[2]: v for key, v in self.recorded.items() if key.startswith(f"{step}/")}
        # A gradient far smaller than the others is what is left of terms that cancelled.
        usual = float(np.median([rms(values) for values in samples.values()]))
        largest = max(map(math.prod, weight_shapes(self.config.shape).values()))
        loss, norm = (self.recorded[f"{step}:{name}"] for name in ("loss", "norm"))
        return ExpectedStep(
            loss=Expected(loss, error * rms(loss)),
            norm=Expected(norm, (error + norm_error(largest)) * rms(norm)),
            gradients={name: Expected(v, error * max(rms(v), usual)) for name, v in samples.items()},
        )

"""Checks LAMB on the run's own numbers, which needs no model and is tight in every precision."""

import numpy as np

from ..batch import Array
from ..config import Config
from ..results import State, StepResult
from .judge import Expected, Judge, rms
from .reference import BETA1, BETA2, lamb_change
from .rounding import FLOAT32, FLOAT_TYPES, norm_error


def check_update(judge: Judge, config: Config, name: str, before: State, after: State, result: StepResult) -> Expected:
    """Checks one tensor's moments and change, and returns the gradient that the optimizer was given.

    Unless the step returned it, that gradient is worked back from the first moment. The step can
    then stay exactly as a user would write it.
    """
    weight, first, second, new_weight, new_first, new_second = (
        part[name].astype(np.float64) for state in (before, after) for part in vars(state).values()
    )
    stored = FLOAT_TYPES[config.moment_precision]

    def stored_noise(old: Array, new: Array) -> float:
        return stored.unit * (rms(old) + rms(new)) + stored.smallest

    overflowed = not np.isfinite(result.norm)
    clipping = 1.0 if overflowed else max(result.norm, 1.0)
    if result.gradients or overflowed:
        given = np.zeros_like(weight) if overflowed else result.gradients[name] / np.float64(clipping)
        judge.finite("backward", "gradient", name, given)
        gradient = Expected(given, FLOAT32.unit * rms(given))  # clipping rounds it once more
        wanted = BETA1 * first + (1 - BETA1) * gradient.value
        noise = stored_noise(first, wanted) + (1 - BETA1) * gradient.noise
        judge.close("update", "a moment", name, new_first, Expected(wanted, noise))
    else:
        judge.finite("update", "a moment", name, new_first)
        gradient = Expected((new_first - BETA1 * first) / (1 - BETA1), stored_noise(first, new_first) / (1 - BETA1))

    # Both moments must have seen the same gradient; which of them is wrong cannot always be told.
    wanted = BETA2 * second + (1 - BETA2) * gradient.value**2
    inherited = (1 - BETA2) * gradient.noise * (2 * float(np.abs(gradient.value).max()) + gradient.noise)
    if not result.gradients:  # each moment's kernel may work a short gradient out for itself, and round it its own way
        inherited += (1 - BETA2) * FLOAT_TYPES[config.precision].unit * rms(gradient.value**2)
    judge.close("update", "a moment", name, new_second, Expected(wanted, stored_noise(second, wanted) + inherited))

    change = lamb_change(name, weight, new_first, np.abs(new_second), judge.step, config.learning_rate(judge.step))
    # The new weight is rounded once. The trust ratio is two float32 sums over the tensor. And
    # float32 holds 0.999 only to one unit, which is a thousand units of 1 - 0.999.
    relative = norm_error(weight.size) + FLOAT32.unit / (1 - BETA2) / 4
    noise = FLOAT32.unit * rms(weight) / 2 + relative * rms(change)
    judge.close("update", "weight change", name, new_weight - weight, Expected(change, noise))
    return Expected(gradient.value * clipping, gradient.noise * clipping)

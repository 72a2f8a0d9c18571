"""Gradients by finite differences, so that an entry of the table needs no derivative."""

from typing import Any

import numpy as np

from .dtypes import FORMATS, Array, is_float, strong
from .form import require
from .noise import Noise
from .table import OPS
from .values import FLOAT32_EPSILON, Application, Value, tensors_in

MAX_TARGET = 36  # elements; each costs one evaluation
MAX_SIZE = 200.0  # of any number on the way. The backward pass multiplies several of them, also in half
STEP = 2.0**-24
BEND = 0.05  # a slope that changes by more than this within the reach of rounding is a kink
CONSTANT = ("detach", "bitcast")


def path_between(target: Value, output: Value, epoch: int) -> list[Value]:
    """The values through which `target` reaches `output`, in the order in which they were computed."""
    reached, path = {target: True}, []

    def visit(value: Value) -> bool:
        if value not in reached:
            require(value.origin, "it depends on a gradient or on a write")
            assert value.origin
            used = [visit(each) for each in tensors_in(value.origin)]
            reached[value] = any(used) and is_float(value.dtype) and value.origin.op not in CONSTANT
            if reached[value]:
                require(value.epoch == epoch and not OPS[value.origin.op].realizes, "realizing cuts the graph")
                require(not value.extremes and not value.is_weak, "its shape or type is not fixed")
                path.append(value)
        return reached[value]

    require(visit(output), "the output does not depend on the target")
    return path


class Step:
    """One statement of the path, as a function of small changes to its arguments."""

    def __init__(self, value: Value) -> None:
        assert value.origin
        self.value, self.application = value, Application(value.origin)
        self.operands = self.application.operand_arrays(lambda each: each.array)
        self.centre = self.application.exact(self.operands, lambda each: each.array)
        self.inputs = {key: item for key, item in self.application.operands.items() if isinstance(item, Value)}

    def moved_by(self, changes: dict[Any, Array]) -> Array:
        """`changes` are by operand."""
        moved = {key: self.operands[key] + change for key, change in changes.items()}
        return np.asarray(self.application.exact(self.operands | moved, lambda each: each.array) - self.centre)

    def change(self, changes: dict[Value, Array]) -> Array:
        return self.moved_by({key: changes[item] for key, item in self.inputs.items() if item in changes})

    def require_smooth(self, varying: set[Value], epsilon: float, noise: Noise) -> None:
        """Each operand moves by itself, since the backward pass does not know that two are one tensor."""
        reach = max(1e-4, 4 * epsilon)
        changes = {
            key: reach * noise.unit(item.shape) * np.maximum(1, np.abs(item.array))
            for key, item in self.inputs.items()
            if item in varying
        }
        up, down = self.moved_by(changes), self.moved_by({key: -change for key, change in changes.items()})
        require((np.abs(up + down) <= BEND * np.maximum(reach, np.abs(up - down))).all(), "a kink, a tie or a pole")


def gradient(output: Value, target: Value, seed: Value | None, epoch: int, noise: Noise | None) -> Array:
    require(target.origin and target.origin.op == "data" and is_float(target.dtype), "the target is not an input")
    require(target.size, "the target is empty")
    require(
        seed is None or (seed.shape, seed.dtype, seed.devices) == (output.shape, output.dtype, output.devices), "seed"
    )
    require(seed is None or not seed.extremes, "its shape is not fixed")
    require(seed is not None or output.ndim == 0, "only a scalar needs no seed")
    path = path_between(target, output, epoch)
    steps = [Step(value) for value in path]
    weights = np.array(1.0) if seed is None else seed.array
    numbers = [weights, *(array for step in steps for array in (step.centre, *step.operands.values()))]
    largest = float(np.max([np.abs(array).max(initial=1.0) for array in numbers]))
    require(largest < MAX_SIZE, "the backward pass may overflow")
    epsilon = max(FLOAT32_EPSILON, *(FORMATS[strong(value.dtype)].epsilon for value in (target, *path)))
    for step in steps:
        step.require_smooth({target, *path}, epsilon, noise or Noise(0))

    slopes, steepest = np.zeros(target.size), 1.0
    places = np.sort(np.random.default_rng(0).permutation(target.size)[:MAX_TARGET])
    for place in places:
        changes = {target: (np.arange(target.size) == place).reshape(target.shape) * STEP}
        for step in steps:
            changes[step.value] = step.change(changes)
        slopes[place] = (changes[output] * weights).sum() / STEP
        if noise:
            steepest = max(steepest, *(np.abs(change).sum() / STEP for change in changes.values()))
    require(np.abs(slopes).max() < MAX_SIZE**2, "the backward pass may overflow")
    slopes, left_out = slopes.reshape(target.shape), ~np.isin(np.arange(target.size), places).reshape(target.shape)
    if noise and any(step.application.op.rounding.approximates for step in steps):
        epsilon = max(epsilon, noise.precision.slopes)
    # Terms of the backward pass may cancel, so its error follows the largest of them and not the result.
    slopes = noise.any_zero(noise.shaken(slopes, epsilon, steepest * largest)) if noise else slopes
    # Without noise these are 0, and with it NaN, so the runs disagree on them and they are never compared.
    return np.where(left_out, np.nan, slopes) if noise else slopes

"""An experiment in which a script reads what numpy makes of each tensor's graph. No later stage has a say in that."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..kernel import internal
from .experiment import Experiment, Place, place_of
from .meaning import FUNCTIONS, Held, Meaning, Unknown, held

STEP = 1e-6  # of a finite difference, relative to the value
SLOPE_ERROR = 1e-3  # relative. That of the finite difference is a thousand times smaller
ROUNDING = 1e-14  # of a sum in float64


def read_from_graphs(experiment: Experiment) -> None:
    tensors, known = internal("tensor"), dict[Any, Held]()

    def realize(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        meaning, before = replace(experiment.meaning, known=known), []
        alive = [tensor for reference in list(tensors.all_tensors) if (tensor := reference()) is not None]
        for tensor in alive:
            with experiment.may_fail():
                before.append((tensor, tensor.uop, meaning(tensor.uop)))
        result = original(*args, **kwargs)
        known.update({tensor.uop: value for tensor, node, value in before if tensor.uop is not node})
        return result

    def reader(as_list: bool) -> Callable[..., Any]:
        def read(original: Callable[..., Any], tensor: Any) -> Any:
            values = None
            with experiment.may_fail():
                values, undefined = (meaning := replace(experiment.meaning, known=known))(tensor.uop)
                if undefined.any():
                    raise Unknown("a value is undefined")
                with suppress(Exception):
                    experiment.findings.wrong_bounds = experiment.findings.wrong_bounds or wrong_bounds(meaning)
            real = original(tensor)
            return real if values is None else values.tolist() if as_list else values.astype(real.dtype)

        return read

    def check_slope(place: Place, node: Any, gradients: Any, seed: Any) -> None:
        if isinstance(gradients, tuple) and not experiment.findings.wrong_rule:
            with suppress(Exception), np.errstate(all="ignore"):
                experiment.findings.wrong_rule = place if has_wrong_slope(experiment, node, gradients, seed) else None

    experiment.on_rewrite = check_slope
    experiment.set("JIT", 0)  # a replay builds no graph
    experiment.around(tensors.Tensor, "realize", realize)
    experiment.around(tensors.Tensor, "numpy", reader(as_list=False))
    experiment.around(tensors.Tensor, "tolist", reader(as_list=True))


def wrong_bounds(meaning: Meaning) -> Place | None:
    """If tinygrad takes a value to be decided and it is not, this is the first value under it that leaves its bounds.

    The same few rules fold whatever is decided, so they say nothing of where the fault is.
    """

    def is_outside(node: Any) -> bool:
        if node not in meaning.done or node.op.name not in (*FUNCTIONS, "WHERE"):
            return False
        values, undefined = meaning(node)
        return any(value < node.vmin or value > node.vmax for value in values[~undefined].tolist())

    for decided in (node for node in meaning.done if is_outside(node) and node.vmin == node.vmax):
        first = next(filter(is_outside, decided.toposort()))
        return place_of(type(first)._min_max.func.__code__)._replace(name=f"the bounds of {first.op.name}")
    return None


def has_wrong_slope(experiment: Experiment, node: Any, gradients: tuple[Any, ...], seed: Any) -> bool:
    """Compares one rule of the gradient with a finite difference, along one direction."""
    exact, random = replace(experiment.meaning, rounds=False), np.random.default_rng(0)
    pairs = [(source, gradient) for source, gradient in zip(node.src, gradients, strict=True) if gradient is not None]
    steps = {
        source: STEP * np.maximum(abs(values), STEP) * random.uniform(0.5, 1, values.shape)
        for source, _ in pairs
        if (values := exact(source).values).dtype == float
    }

    def total(sign: int) -> float:
        moved = {source: held(exact(source).values + sign * step) for source, step in steps.items()}
        return float(np.sum(replace(exact, known=moved)(node).values * exact(seed).values))

    terms = [exact(gradient).values * steps[source] for source, gradient in pairs if source in steps]
    claimed, up, down = sum(map(np.sum, terms)), total(1) - total(0), total(0) - total(-1)
    size = sum(np.abs(term).sum() for term in terms)
    # At a kink, anything between the two sides is right. A side on which the value jumps has no slope.
    sides = [side for side in (up, down) if not size or abs(side) * SLOPE_ERROR < size]
    margin = SLOPE_ERROR * max(size, *map(abs, sides)) + ROUNDING * abs(total(0))
    return bool(claimed < min(sides) - margin or claimed > max(sides) + margin)

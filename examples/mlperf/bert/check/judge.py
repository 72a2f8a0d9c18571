"""Compares what a run computed with what it should have, and words the failure."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..batch import Array
from ..report import Failure

# Tolerances are this many times the expected noise. The noise is itself an estimate from a few
# samples, and a night's campaign makes millions of comparisons, none of which may fail by chance.
MARGIN = 8.0


def rms(values: Array | float) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


class Expected(NamedTuple):
    value: Array
    noise: float  # root mean square of the error that honest rounding leaves


class Closest(NamedTuple):
    """The comparison that used the largest share of its tolerance. Both figures are relative."""

    share: float
    error: float
    tolerance: float
    tensor: str


@dataclass
class Judge:
    step: int
    closest: dict[str, Closest]

    def fail(self, phase: str, what: str, tensor: str, evidence: str, verdict: str = "wrong-result") -> Failure:
        detail = f"step {self.step}, {phase}, {tensor}: {evidence}"
        failure = Failure(verdict, f"{phase}: {what}", detail, step=self.step, phase=phase, tensor=tensor)
        if "loss" in what or "gradient" in what:
            # Which of these a fault shows in first depends on the model's shape more than on the fault.
            failure.fields["signature"] = f"{verdict}: loss or gradients"
        return failure

    def finite(self, phase: str, what: str, tensor: str, values: Array | float) -> None:
        if bad := np.count_nonzero(~np.isfinite(values)):
            evidence = f"{bad} of {np.size(values)} values are NaN or infinite"
            raise self.fail(phase, f"{what} is not finite", tensor, evidence, "non-finite")

    def close(self, phase: str, what: str, tensor: str, got: Array | float, expected: Expected) -> None:
        self.finite(phase, what, tensor, got)
        size = rms(expected.value) or 1.0
        error, tolerance = rms(got - expected.value) / size, MARGIN * expected.noise / size
        if error > tolerance:
            failure = self.fail(phase, f"{what} is wrong", tensor, f"error {error:.2e}, tolerance {tolerance:.2e}")
            failure.fields |= {"error": error, "tolerance": tolerance}
            raise failure
        if error and (what not in self.closest or error / tolerance > self.closest[what].share):
            self.closest[what] = Closest(error / tolerance, error, tolerance, tensor)

"""Compares computed numbers with expected ones, given how much error honest rounding leaves. Needs only numpy."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any] | float

# Tolerances are this many times the expected noise. The noise is itself an estimate from a few
# samples, and a night's campaign makes millions of comparisons, none of which may fail by chance.
MARGIN = 8.0


class CannotCompare(ValueError):
    """The expectation is unusable, which says nothing about the numbers under test."""


class Expected(NamedTuple):
    value: Values
    noise: float  # root mean square of the error that honest rounding leaves
    own_noise: Values = 0.0  # of each value, where the caller knows it to be above the others'


class Difference(NamedTuple):
    """Both figures are relative to the root mean square of the expected values, unless that is zero."""

    error: float
    tolerance: float
    place: tuple[int, ...] | None = None  # of the one value that this is about; None for all together

    @property
    def share(self) -> float:
        """The share of the tolerance that the error uses up."""
        return self.error / self.tolerance if self.tolerance else math.inf if self.error else 0.0


def rms(values: Values) -> float:
    return math.sqrt(np.sum(np.square(values, dtype=np.float64)) / max(1, np.size(values)))


def difference(got: Values, expected: Expected) -> Difference:
    """The difference of all values together, or of the worst one if only single values are out of tolerance."""
    if np.shape(got) != np.shape(expected.value):
        raise CannotCompare(f"the shape {np.shape(got)} is not the expected {np.shape(expected.value)}")
    size = rms(expected.value)
    if not math.isfinite(size + expected.noise + np.sum(expected.own_noise)) or expected.noise < 0:
        raise CannotCompare("an expected value or its noise is NaN, infinite or negative")
    unit, errors = size or 1.0, np.abs(np.subtract(got, expected.value, dtype=np.float64))
    overall = rms(errors)
    together = Difference(math.inf if math.isnan(overall) else overall / unit, MARGIN * expected.noise / unit)
    # The largest of n normal errors is about this many times the usual one.
    margin = MARGIN * math.sqrt(1 + 2 * math.log(max(1, errors.size)))
    if together.share > 1 or errors.max(initial=0) <= margin * expected.noise:
        return together
    # Rounding errors are relative, so a value that is larger than the others has more noise than they do.
    noise = np.maximum(expected.noise * np.maximum(1, np.abs(expected.value) / unit), expected.own_noise)
    place = tuple(map(int, np.unravel_index(np.argmax(errors - margin * noise), errors.shape)))
    alone = Difference(float(errors[place] / unit), float(margin * noise[place] / unit), place)
    return alone if alone.share > 1 else together


def mismatch(got: Values, expected: Expected) -> Difference | None:
    """None if rounding explains the difference. A NaN or an infinity in `got` is an infinite error."""
    found = difference(got, expected)
    return found if found.share > 1 else None

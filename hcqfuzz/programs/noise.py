"""What a right implementation may do differently from the reference.

A noisy run of the reference makes a random rounding error wherever tinygrad may round, and puts an arbitrary number
wherever the result is unspecified. How far its results move gives the tolerance, and shows what cannot be compared.
"""

import os
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .dtypes import FORMATS, FP8, Array

ULPS = 2  # the size of one error, in units of the last place
# A function may be a polynomial or a chain of other functions. This makes its tolerance a thousandth, in any type.
APPROXIMATION = 2.0**-13
ARBITRARY = np.array([np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0, 0.3, -7.0, 200.0, -200.0])


@dataclass(frozen=True)
class Rounding:
    """How an operation on floats may err."""

    rounds: bool = True
    shaken_operands: int = 0  # this many of its first operands may be off by a rounding error
    # Its error is relative to its result, and also to: 1, its operands, the sizes of its terms, its largest result, or
    # the largest product that its operands can form.
    relative_to: Literal["result", "one", "operands", "terms", "largest", "any product"] = "result"
    approximates: bool = False
    keeps_nan: bool = False  # otherwise a NaN result is unspecified, as tinygrad folds x * 0 and orders NaN freely
    squares: bool = False  # on the way, so its operands must be finite and far from the type's limits


EVERY = 99
VIEW = Rounding(rounds=False, keeps_nan=True)  # the only one that keeps the sign of zero
COPY = Rounding(rounds=False, keeps_nan=True)
CAST = Rounding(rounds=False, keeps_nan=True)
ORDER = Rounding(rounds=False)
ARITHMETIC = Rounding()
ADDITION = Rounding(relative_to="operands")  # in another order, terms cancel later
COUNTING = Rounding(relative_to="largest")  # and the start of a count is such a term
FUNCTION = Rounding(shaken_operands=1, relative_to="one", approximates=True, keeps_nan=True)
PIECEWISE = Rounding(shaken_operands=EVERY, relative_to="operands", approximates=True)
SUM = Rounding(relative_to="terms")
PRODUCTS = Rounding(relative_to="terms", squares=True)
# Winograd's way mixes all values of a tile, in multiples of up to 8 along each of two axes, which then cancel.
CONVOLUTION = PRODUCTS if os.environ.get("WINO", "0") == "0" else Rounding(relative_to="any product", squares=True)
WINOGRAD_GAIN = 8 * 8
EXPONENTIALS = Rounding(shaken_operands=EVERY, relative_to="largest", approximates=True)
FORMULA = Rounding(shaken_operands=EVERY, relative_to="largest", approximates=True, squares=True)


def finite_size(array: Array) -> Array:
    return np.where(np.isfinite(array), np.abs(array), 0.0)


def without_subnormals(array: Array, dtype: str) -> Array:
    """A device may treat subnormal numbers as zero, and may hold an 8-bit float as a half."""
    tiny = max(FORMATS[dtype].tiny, FORMATS["float16"].tiny * (dtype in FP8))
    return np.where(np.abs(array) < tiny, array * 0, array)


@dataclass(frozen=True)
class Precision:
    """What is known of the arithmetic that a program is judged on."""

    approximation: float = APPROXIMATION
    narrow_sums: bool = False  # terms are added up in their own type, as SUM_DTYPE may ask
    slopes: float = APPROXIMATION  # the error in the slope of an approximation, beyond that of rounding


USUAL = Precision()


class Noise:
    """Seeds 2n and 2n + 1 make opposite errors, so that a tie is tried from both sides."""

    def __init__(self, seed: int, precision: Precision = USUAL) -> None:
        self.precision = precision
        self.random, self.sign = np.random.default_rng(seed // 2), (-1) ** seed
        self.cancels = seed % 8 == 7
        # Errors of full size alone could all step over a narrow stretch, such as one tooth of a remainder.
        self.scale = {5: 1 / 4, 6: 1 / 16}.get(seed // 2 % 8, 1.0)

    def coin(self) -> bool:
        return bool((self.random.random() < 0.5) == (self.sign > 0))

    def unit(self, shape: tuple[int, ...]) -> Array:
        """Between a half and one in size, of either sign."""
        drawn = self.random.random(shape) - 0.5
        return np.asarray(self.sign * (drawn + np.copysign(0.5, drawn)))

    def shaken(self, array: Array, epsilon: float, floor: Array | float = 0.0) -> Array:
        error = ULPS * epsilon * np.maximum(finite_size(array), floor)
        shaken = np.asarray(array + self.unit(array.shape) * error * self.scale)
        # An error that is as large as the value may leave exactly zero, which no random one would.
        return np.where(np.abs(array) <= error, 0.0, shaken) if self.cancels else shaken

    def flushed(self, array: Array, dtype: str) -> Array:
        return without_subnormals(array, dtype) if self.coin() else array

    def any_zero(self, array: Array) -> Array:
        """tinygrad adds and drops zeros freely, which changes their sign."""
        return np.where(array == 0, self.unit(array.shape) * 0, array)

    def arbitrary(self, array: Array, unspecified: Array) -> Array:
        picks = self.random.integers(len(ARBITRARY), size=array.shape)
        return np.where(unspecified, ARBITRARY[picks], array)

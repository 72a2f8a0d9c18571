"""How much error honest arithmetic makes.

A fixed tolerance per precision fails both ways: it is too loose for well-conditioned tensors, and
too tight where terms cancel, as in the attention key bias, whose true gradient is zero. So the
reference runs again with a random rounding error, of the size the run's types allow, at each place
where the run rounds, on the way forward and on the way back. How far its results move is the noise
that this very computation has on this very batch.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from autograd.extend import defvjp, primitive

from ..batch import Array
from ..config import Config


@dataclass(frozen=True)
class FloatType:
    unit: float  # the largest relative error of one rounding
    smallest: float  # below this, devices and tinygrad's emulated types may flush to zero
    largest: float


FLOAT32 = FloatType(2.0**-24, 2.0**-126, 3.4e38)
FLOAT_TYPES = {
    "float32": FLOAT32,
    "half": FloatType(2.0**-11, 2.0**-14, 65504.0),
    "bfloat16": FloatType(2.0**-8, 2.0**-126, 3.4e38),
}
TF32_UNIT = 2.0**-10  # tensor cores truncate to 10 bits
# tinygrad's erf is Abramowitz and Stegun's formula 7.1.26, which is off by up to this much.
ERF_ERROR = 1.5e-7
# A layer rounds about this often on the way forward and back, and the embeddings and heads as often again.
ROUNDINGS_PER_LAYER = 32


@dataclass(frozen=True)
class Precision:
    compute: FloatType
    unit: float
    sum_unit: float
    longest_sum: int
    depth: int

    @staticmethod
    def of(config: Config) -> "Precision":
        compute, shape = FLOAT_TYPES[config.precision], config.shape
        return Precision(
            compute=compute,
            unit=max(compute.unit, TF32_UNIT * config.tf32),
            sum_unit=FLOAT_TYPES[config.sum_precision].unit,
            longest_sum=max(config.batch_size * shape.seq_len, shape.vocab, shape.intermediate, shape.hidden),
            depth=shape.layers + 1,
        )

    def sum_error(self, terms: int) -> float:
        """Each of n additions rounds a partial sum, and the errors add up like a random walk."""
        return float(self.sum_unit * np.sqrt(terms / 2))

    @property
    def drift(self) -> float:
        """Relative error that all of a tensor's values share, so that random noise would average it away.

        It comes from rounded constants (1/0.9, log2 e, 1/sqrt 2), a few in each layer.
        """
        return float(self.unit * np.sqrt(self.depth))

    @property
    def typical_error(self) -> float:
        """Relative error of a well-conditioned result, for models too large to measure it on."""
        per_layer = ROUNDINGS_PER_LAYER * self.unit**2 + self.sum_error(self.longest_sum) ** 2
        return float(np.sqrt(self.depth * per_layer))


def norm_error(size: int) -> float:
    """Relative error of a float32 norm of this many values.

    The squares are all positive and often alike, so the additions tend to round the same way. On
    top of the random walk, the error therefore grows with the size itself.
    """
    return float(FLOAT32.unit * (np.sqrt(size) + size / 32))


class Exact:
    """Marks the places where a run rounds, and leaves the values alone."""

    def __call__(self, x: Any, forward: int = 0, backward: int = 0) -> Any:
        """`forward` terms were summed to get each value of x, and `backward` to get its gradient."""
        return x

    def formula(self, x: Any) -> Any:
        """Marks erf or tanh, which are differences of terms near 1 and so have an absolute error."""
        return x


class Noisy(Exact):
    def __init__(self, precision: Precision, loss_scale: float, rng: np.random.Generator) -> None:
        self.precision, self.loss_scale, self.rng = precision, loss_scale, rng
        self.largest_value = self.largest_gradient = 0.0

    def __call__(self, x: Any, forward: int = 0, backward: int = 0) -> Any:
        def on_value(value: Array) -> Array:
            self.largest_value = max(self.largest_value, float(np.abs(value).max()))
            return self.rounded(value, forward)

        def on_gradient(gradient: Array) -> Array:
            scaled = gradient * self.loss_scale
            self.largest_gradient = max(self.largest_gradient, float(np.abs(scaled).max()))
            return self.rounded(scaled, backward) / self.loss_scale

        return intercept(x, on_value, on_gradient)

    def formula(self, x: Any) -> Any:
        error = 2 * self.precision.unit + ERF_ERROR
        return intercept(x, lambda v: v + error * self.spread(v), lambda g: g * (1 + 2 * error * self.spread(g)))

    def rounded(self, x: Array, terms: int) -> Array:
        precision, size = self.precision, np.abs(x)
        error = precision.unit * size + np.where(size < precision.compute.smallest, size, 0)
        if terms:
            # A sum is as wrong as its terms are large, however small it comes out. Its
            # neighbours' size stands for theirs. Each term may also underflow.
            neighbours = np.sqrt(np.mean(x * x, axis=-1, keepdims=True))
            underflow = precision.compute.smallest * precision.compute.unit * np.sqrt(terms)
            error = error + (precision.unit + precision.sum_error(terms)) * neighbours + underflow
        return np.asarray(x + error * self.spread(x))

    def spread(self, like: Array) -> Array:
        return self.rng.uniform(-1, 1, like.shape)


@primitive
def intercept(x: Array, on_value: Any, on_gradient: Any) -> Any:
    return on_value(x)


defvjp(intercept, lambda result, x, on_value, on_gradient: on_gradient)

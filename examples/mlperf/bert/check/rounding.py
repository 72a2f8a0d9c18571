"""How much error honest arithmetic makes.

A fixed tolerance per precision fails both ways: it is too loose for well-conditioned tensors, and
too tight where terms cancel, as in the attention key bias, whose true gradient is zero. So the
reference runs again with a random rounding error, of the size the run's types allow, at each place
where the run rounds, on the way forward and on the way back. How far its results move is the noise
that this very computation has on this very batch. The error of a matrix product's long sums is
measured too, by adding up a sample of them as the run's type would.
"""

from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from autograd.tracer import getval

from compare import MARGIN, rms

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
SAMPLED_SUMS = 32


@dataclass(frozen=True)
class Precision:
    compute: FloatType
    unit: float
    sums: FloatType
    longest_sum: int
    depth: int

    @staticmethod
    def of(config: Config) -> Precision:
        compute, shape = FLOAT_TYPES[config.precision], config.shape
        return Precision(
            compute=compute,
            unit=max(compute.unit, TF32_UNIT * config.tf32),
            sums=FLOAT_TYPES[config.sum_precision],
            longest_sum=max(config.batch_size * shape.seq_len, shape.vocab, shape.intermediate, shape.hidden),
            depth=shape.layers + 1,
        )

    def sum_error(self, terms: int) -> float:
        """Each of n additions rounds a partial sum, and the errors add up like a random walk."""
        return float(self.sums.unit * np.sqrt(terms / 2))

    @property
    def drift(self) -> float:
        """Relative error that all of a tensor's values share, so that random noise would average it away.

        It comes from rounded constants (1/0.9, log2 e, 1/sqrt 2), a few in each layer.
        """
        return float(self.unit * np.sqrt(self.depth))

    @property
    def typical_error(self) -> float:
        """Relative error of a well-conditioned result, where there is nothing to measure it on."""
        per_layer = ROUNDINGS_PER_LAYER * self.unit**2 + self.sum_error(self.longest_sum) ** 2
        return float(np.sqrt(self.depth * per_layer))


def norm_error(size: int) -> float:
    """Relative error of a float32 norm of this many values.

    The squares are all positive and often alike, so the additions tend to round the same way. On
    top of the random walk, the error therefore grows with the size itself.
    """
    return float(FLOAT32.unit * (np.sqrt(size) + size / 32))


def summing_errors(terms: Array, sums: FloatType) -> Array:
    """The errors of adding each row's terms one by one. Each term is rounded to the grid of the running sum."""
    _, exponents = np.frexp(np.maximum(np.abs(np.cumsum(terms, axis=-1)), sums.smallest))
    grid = np.ldexp(sums.unit, exponents)
    return np.asarray((np.rint(terms / grid) * grid - terms).sum(axis=-1))


def row_sizes(x: Array) -> Array:
    """A sum is as wrong as its terms are large, however small it comes out. Its neighbours' size stands for theirs."""
    return np.asarray(np.sqrt(np.einsum("...i,...i", x, x) / x.shape[-1])[..., None])


class Exact:
    """Marks the places where a run rounds, and leaves the values alone."""

    def __call__(self, x: Any, forward: int = 0, backward: int = 0) -> Any:
        """`forward` terms were summed to get each value of x, and `backward` to get its gradient."""
        return x

    def formula(self, x: Any) -> Any:
        """Marks erf or tanh, which are differences of terms near 1 and so have an absolute error."""
        return x

    def squared(self, x: Any) -> Any:
        """Marks a value whose square the run has to hold."""
        return x

    def total(self, x: Any, terms: int) -> Any:
        """Marks a softmax's float32 sum. Where a guess is all but certain, its error is most of the gradient, p - 1."""
        return x

    def product(self, a: Any, b: Any) -> Any:
        return anp.matmul(a, b)


class Noisy(Exact):
    def __init__(self, precision: Precision, loss_scale: float, rng: np.random.Generator) -> None:
        self.precision, self.loss_scale, self.rng = precision, loss_scale, rng
        self.largest_value = self.largest_gradient = 0.0

    def __call__(self, x: Any, forward: int = 0, backward: int = 0) -> Any:
        error = self.precision.sum_error
        return intercept(
            x,
            lambda value: self.value(value, forward, error(forward)),
            lambda gradient: self.gradient(gradient * self.loss_scale, backward, error(backward)),
        )

    def total(self, x: Any, terms: int) -> Any:
        # A factor alone would cancel in the gradient of the logarithm.
        error = 1 + FLOAT32.unit * (2 + np.sqrt(terms)) * self.spread(x)
        return intercept(x, lambda value: value, lambda gradient: gradient * error) * error

    def product(self, a: Any, b: Any) -> Any:
        return noisy_product(a, b, self)

    def squared(self, x: Any) -> Any:
        self.largest_value = max(self.largest_value, float(np.abs(getval(x)).max()) ** 2)
        return x

    def formula(self, x: Any) -> Any:
        error = 2 * self.precision.unit + ERF_ERROR
        return intercept(x, lambda v: v + error * self.spread(v), lambda g: g * (1 + 2 * error * self.spread(g)))

    def value(self, x: Array, terms: int, sum_error: float) -> Array:
        self.largest_value = max(self.largest_value, float(x.max()), -float(x.min()))
        return self.rounded(x, terms, sum_error)

    def gradient(self, scaled: Array, terms: int, sum_error: float) -> Array:
        self.largest_gradient = max(self.largest_gradient, float(scaled.max()), -float(scaled.min()))
        return self.rounded(scaled, terms, sum_error) / self.loss_scale

    def multiplied(self, a: Array, b: Array) -> tuple[Array, int, float]:
        """The product, the terms in each of its sums, and the bound of their random error, relative to a row's size."""
        product, terms, sums = a @ b, a.shape[-1], self.precision.sums
        sizes = row_sizes(product)
        if terms == 1 or not 0 < (total := np.vdot(sizes, sizes)) < np.inf:
            return product, 0, 0.0
        # Terms far smaller than their sum are lost, if they come after the large ones. That error is not random: in
        # the gradient of the word logits, every row loses much the same part of its many unlikely words.
        # No run loses more than all of them, so this needs less margin than an estimate: the tolerance is twice that.
        is_small = np.abs(a) * rms(b) < 2 * sums.unit * sizes
        if np.count_nonzero(small := a * is_small) > np.count_nonzero(a) / 4:
            product -= (small @ b) * self.rng.uniform(0, 4 / MARGIN, product.shape)
            a = a - small
        # Rows are drawn by their share of the whole, since most rows of a gradient can be next to nothing.
        rows = self.rng.choice(sizes.size, SAMPLED_SUMS, p=sizes.ravel() ** 2 / total)
        *stack, row = np.unravel_index(rows, product.shape[:-1])
        sampled = a[*stack, row] * b.mT[*stack, self.rng.integers(product.shape[-1], size=SAMPLED_SUMS)]
        sampled[::2] = sampled[::2, ::-1]  # the run's order is not known
        errors = summing_errors(sampled, sums) / sizes.ravel()[rows]
        return product, terms, 3**0.5 * rms(errors)  # which is the bound of a uniform error of that size

    def rounded(self, x: Array, terms: int, sum_error: float) -> Array:
        precision, size, spread = self.precision, np.abs(x), self.spread(x)
        flushed = size < precision.compute.smallest
        error = precision.unit * size
        if terms:  # each term is rounded too, and may underflow
            underflow = precision.compute.smallest * precision.compute.unit * np.sqrt(terms)
            error += (precision.unit + sum_error) * row_sizes(x) + underflow
        error *= spread
        error[flushed] -= x[flushed] * np.abs(spread[flushed])  # always towards zero
        return np.asarray(x + error)

    def spread(self, like: Array) -> Array:
        return self.rng.uniform(-1, 1, like.shape)


@primitive
def intercept(x: Array, on_value: Any, on_gradient: Any) -> Any:
    return on_value(x)


@primitive
def noisy_product(a: Array, b: Array, noisy: Noisy) -> Any:
    return noisy.value(*noisy.multiplied(a, b))


defvjp(intercept, lambda result, x, on_value, on_gradient: on_gradient)
defvjp(
    noisy_product,
    lambda result, a, b, noisy: lambda g: noisy.gradient(*noisy.multiplied(g * noisy.loss_scale, b.mT)),
    lambda result, a, b, noisy: lambda g: noisy.gradient(*noisy.multiplied(g.mT * noisy.loss_scale, a)).mT,
)

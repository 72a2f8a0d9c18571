"""What a step should have given, and how exactly: from the float64 reference."""

import math
from dataclasses import dataclass

import numpy as np

from ..batch import Array, Batch
from ..config import Config
from ..results import SENTENCES, WORDS_HEAD, EvalResult
from ..weights import Arrays
from .judge import MARGIN, Expected, Judge, rms
from .reference import Forward, Reference
from .rounding import FLOAT32, Exact, Noisy, Precision, norm_error

NOISY_PASSES = 2


@dataclass(frozen=True)
class ExpectedStep:
    loss: Expected
    norm: Expected
    gradients: dict[str, Expected]


def noise_of(exact: Array, noisy: list[Array], precision: Precision, terms: int) -> float:
    """Measured noise, plus what a measurement misses: shared errors, and sums whose terms all have one sign."""
    return rms(np.array(noisy) - exact) + (precision.drift + precision.sum_error(terms) / 4) * rms(exact)


def loss_noise(exact: Forward, noisy: list[Forward], precision: Precision) -> float:
    # One number tells little of its own spread, so take the logits', as if all erred the same way.
    head = WORDS_HEAD if WORDS_HEAD in exact.logits else SENTENCES
    logits = exact.logits[head]
    measured = rms(np.array([other.logits[head] for other in noisy]) - logits)
    if head == SENTENCES:  # two a row are too few to measure on, and can be small where their terms are not
        measured += precision.typical_error / 4 * max(1.0, rms(logits))
    return measured + precision.drift * rms(logits) + FLOAT32.unit * math.sqrt(logits.size)


class ReferenceOracle:
    def __init__(self, config: Config) -> None:
        self.config, self.precision = config, Precision.of(config)
        self.rng = np.random.default_rng(config.seed)

    def reference(self, batch: Batch, masks: list[Array], rounding: Exact) -> Reference:
        return Reference(self.config.shape, batch, [mask / (1 - self.config.dropout) for mask in masks], rounding)

    def expect_step(self, weights: Arrays, batch: Batch, masks: list[Array], loss_scale: float) -> ExpectedStep:
        rounding = Noisy(self.precision, loss_scale, self.rng)
        forward, exact = self.reference(batch, masks, Exact()).differentiate(weights)
        noisy = [self.reference(batch, masks, rounding).differentiate(weights) for _ in range(NOISY_PASSES)]
        noise = {
            name: noise_of(gradient, [other[name] for _, other in noisy], self.precision, batch.input_ids.size)
            for name, gradient in exact.items()
        }
        for name in noise:
            # A bias can be too short to measure its noise on. Its weight's gradient sums the same
            # terms, times inputs of about 1.
            noise[name] = max(noise[name], noise.get(name.removesuffix("bias") + "weight", 0.0))
        norm = np.sqrt(sum(np.sum(gradient**2) for gradient in exact.values()))
        norm_noise = np.sqrt(sum(noise[name] ** 2 * exact[name].size for name in exact))
        norm_noise += norm * norm_error(max(gradient.size for gradient in exact.values()))
        return ExpectedStep(
            loss=Expected(forward.loss, loss_noise(forward, [other for other, _ in noisy], self.precision)),
            norm=Expected(norm, norm_noise),
            gradients={name: Expected(exact[name], noise[name]) for name in exact},
        )

    def overflows(self, weights: Arrays, batch: Batch, masks: list[Array], loss_scale: float) -> tuple[bool, bool]:
        """Whether honest arithmetic could overflow going forward, and going back."""
        rounding = Noisy(self.precision, loss_scale, self.rng)
        self.reference(batch, masks, rounding).differentiate(weights)
        # Partial sums and the insides of softmax and erf are not marked, and can be several times larger.
        limit = self.precision.compute.largest / 16
        return rounding.largest_value**2 > limit, rounding.largest_gradient > limit  # erf squares its input

    def check_eval(self, judge: Judge, weights: Arrays, batch: Batch, result: EvalResult) -> None:
        exact = self.reference(batch, [], Exact()).evaluate(weights)
        noisy = [self.reference(batch, [], Noisy(self.precision, 1.0, self.rng)).evaluate(weights)]
        noise = loss_noise(exact, noisy, self.precision)
        for head, (losses, guesses, _) in result.items():
            logits = exact.logits[head]
            judge.close("forward", "eval loss", head, losses, Expected(exact.losses[head], noise))
            # A near tie may go either way, so any guess will do whose logit is as good as the best.
            good = logits >= logits.max(axis=-1, keepdims=True) - 2 * MARGIN * noise
            right = (good & (np.arange(logits.shape[-1]) == guesses[..., None])).any(axis=-1)
            if not right.all():
                evidence = f"{np.count_nonzero(~right)} of {right.size} guesses are not the largest logit"
                raise judge.fail("forward", "eval guess is wrong", head, evidence)

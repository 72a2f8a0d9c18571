"""What a step should have given, and how exactly: from the float64 reference."""

import math
from dataclasses import dataclass

import numpy as np

from compare import MARGIN, Expected, rms

from ..batch import Array
from ..config import Config
from ..report import busy
from ..results import SENTENCES, WORDS_HEAD, EvalResult
from ..weights import Arrays
from .excerpt import Excerpt
from .judge import Judge
from .reference import Forward, Reference
from .rounding import FLOAT32, Exact, Noisy, Precision, norm_error

MANY_ROWS = 32  # each row samples the noise anew, so that with this many one noisy pass is enough


@dataclass(frozen=True)
class ExpectedStep:
    loss: Expected
    norm: Expected
    gradients: dict[str, Expected]


def own_noise(squares: Array) -> Array:
    """The noise of each value, from its squared errors. A pass or two say more of its row and column."""
    if squares.ndim == 2 and (usual := squares.mean()):
        rows, columns = (np.maximum(squares.mean(axis, keepdims=True), usual) for axis in (1, 0))
        squares = np.maximum(squares, rows * (columns / usual))
    return np.asarray(np.sqrt(squares), np.float32)


def loss_noise(exact: Forward, noisy: list[Forward], precision: Precision) -> float:
    # One number tells little of its own spread, so take the logits', as if all erred the same way.
    head = WORDS_HEAD if WORDS_HEAD in exact.logits else SENTENCES
    logits = exact.logits[head]
    measured = rms(np.array([other.logits[head] for other in noisy]) - logits)
    if head == SENTENCES:  # two a row are too few to measure on, and can be small where their terms are not
        measured += precision.typical_error / 4 * max(1.0, rms(logits))
    return measured + precision.drift * rms(logits) + FLOAT32.unit * math.sqrt(logits.size)


class Oracle:
    def __init__(self, config: Config) -> None:
        self.config, self.precision = config, Precision.of(config)
        self.rng = np.random.default_rng(config.seed)

    def reference(self, excerpt: Excerpt, masks: list[Array], rounding: Exact) -> Reference:
        keep = [excerpt.of_mask(mask) / (1 - self.config.dropout) for mask in masks]
        return Reference(self.config.shape, excerpt.batch, keep, rounding, excerpt.places)

    def expect_step(self, weights: Arrays, excerpt: Excerpt, masks: list[Array], loss_scale: float) -> ExpectedStep:
        precision, passes = self.precision, 1 if len(excerpt.rows) >= MANY_ROWS else 2
        forward, exact = self.reference(excerpt, masks, Exact()).differentiate(weights)
        noisy, squares = [], dict[str, Array]()
        for _ in range(passes):
            other, moved = self.reference(excerpt, masks, Noisy(precision, loss_scale, self.rng)).differentiate(weights)
            noisy.append(other)
            for name in exact:
                squares[name] = squares.get(name, 0) + (moved.pop(name) - exact[name]) ** 2 / passes
        # What a measurement misses: errors that all values share, and sums whose terms all have one sign.
        shared = precision.drift + precision.sum_error(excerpt.places.size) / 4
        noise = {name: math.sqrt(squares[name].mean()) + shared * rms(exact[name]) for name in exact}
        for name in noise:
            # A bias can be too short to measure its noise on. Its weight's gradient sums the same
            # terms, times inputs of about 1.
            noise[name] = max(noise[name], noise.get(name.removesuffix("bias") + "weight", 0.0))
        norm = np.sqrt(sum(np.sum(gradient**2) for gradient in exact.values()))
        norm_noise = np.sqrt(sum(noise[name] ** 2 * exact[name].size for name in exact))
        norm_noise += sum(np.sum(gradient**2) * norm_error(gradient.size) for gradient in exact.values()) / (norm or 1)
        return ExpectedStep(
            loss=Expected(forward.loss, loss_noise(forward, noisy, precision)),
            norm=Expected(norm, norm_noise),
            gradients={name: Expected(exact[name], noise[name], own_noise(squares.pop(name))) for name in exact},
        )

    @busy("checking")
    def overflows(self, weights: Arrays, excerpt: Excerpt, masks: list[Array], loss_scale: float) -> tuple[bool, bool]:
        """Whether honest arithmetic could overflow going forward, and going back."""
        if self.config.precision != "half":
            return False, False
        rounding = Noisy(self.precision, loss_scale, self.rng)
        self.reference(excerpt, masks, rounding).differentiate(weights)
        # Partial sums and the insides of softmax and erf are not marked, and can be several times larger.
        limit = self.precision.compute.largest / 16
        return rounding.largest_value > limit, rounding.largest_gradient > limit

    @busy("checking")
    def check_eval(self, judge: Judge, weights: Arrays, excerpt: Excerpt, result: EvalResult) -> float:
        """Returns the tolerance, relative to the losses, or to the logits once a model has learnt to lose little."""
        exact = self.reference(excerpt, [], Exact()).evaluate(weights)
        noisy = [self.reference(excerpt, [], Noisy(self.precision, 1.0, self.rng)).evaluate(weights)]
        noise = loss_noise(exact, noisy, self.precision)
        for head, own in result.items():
            logits, chosen = exact.logits[head], (excerpt.rows, excerpt.slots if head == WORDS_HEAD else 0)
            judge.close("forward", "eval loss", head, own.losses[chosen], Expected(exact.losses[head], noise))
            # A near tie may go either way, so any guess will do whose logit is as good as the best.
            good = logits >= logits.max(axis=-1, keepdims=True) - 2 * MARGIN * noise
            right = (good & (np.arange(logits.shape[-1]) == own.guesses[chosen][..., None])).any(axis=-1)
            if not right.all():
                evidence = f"{np.count_nonzero(~right)} of {right.size} guesses are not the largest logit"
                raise judge.fail("forward", "eval guess is wrong", head, evidence)
        return MARGIN * noise / max(map(rms, [*exact.losses.values(), *exact.logits.values()]))

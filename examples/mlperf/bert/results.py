"""What comes back from the device, as plain arrays."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .batch import Array
from .weights import Arrays

WORDS_HEAD, SENTENCES = "masked words", "sentence pair"
Copies = list[Array]  # one for each device


@dataclass(frozen=True)
class State:
    weights: Arrays = field(default_factory=dict)
    first_moments: Arrays = field(default_factory=dict)
    second_moments: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class StepResult:
    losses: Copies
    norms: Copies
    masks: list[Array]  # which values each dropout kept, in the order of the forward pass
    gradients: Arrays  # before clipping; only with READ_GRADIENTS

    @property
    def loss(self) -> float:
        return float(self.losses[0])

    @property
    def norm(self) -> float:
        return float(self.norms[0])


class HeadResult(NamedTuple):
    losses: Array
    guesses: Array
    logits: Array = np.zeros(0)  # only with SAVE_LOGITS


EvalResult = dict[str, HeadResult]

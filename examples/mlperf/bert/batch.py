"""A batch of sentence pairs, and what a source of batches offers."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .config import Config

Array = NDArray[Any]
# Each use of the seed has a random stream of its own.
STREAMS = {"corpus": 0, "train": 1, "eval": 2, "weights": 3}


def from_bfloat16(data: bytes | memoryview) -> Array:
    return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)


def to_bfloat16(values: Array) -> Array:
    """The bits of float32 values that are exact in bfloat16."""
    return (values.view(np.uint32) >> 16).astype("<u2")


class Batch(NamedTuple):
    input_ids: Array
    input_mask: Array
    segment_ids: Array
    masked_lm_positions: Array
    masked_lm_ids: Array
    masked_lm_weights: Array
    next_sentence_labels: Array  # when classifying, the pair's class


class Source(Protocol):
    config: Config
    cursor: list[int]  # all that it takes to go on with the same batches after a restart
    eval_samples: int

    def next_batch(self) -> Batch: ...

    def eval_batches(self) -> Iterator[tuple[Batch, int]]:
        """Each batch comes with the number of its rows that count. The other rows fill it up."""

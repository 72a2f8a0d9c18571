"""Generated pretraining data. A batch depends only on the seed, the split and its index.

The corpus is a few documents of two sentences. A masked word follows from its position and the
document that the other words come from, so a model must use attention to learn it.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from ..batch import STREAMS, Array, Batch
from ..config import Config, Shape

PAD, CLS, SEP, MASK, FIRST_WORD = range(5)
DOCUMENTS = 6


class Generated:
    def __init__(self, config: Config) -> None:
        self.config, self.cursor = config, [0]
        self.eval_samples = (config.eval_batches or 0) * config.eval_batch_size

    def next_batch(self) -> Batch:
        self.cursor = [self.cursor[0] + 1]
        return make_batch(self.config.shape, self.config.seed, "train", self.cursor[0], self.config.batch_size)

    def eval_batches(self) -> Iterator[tuple[Batch, int]]:
        config, size = self.config, self.config.eval_batch_size
        return ((make_batch(config.shape, config.seed, "eval", n, size), size) for n in range(config.eval_batches or 0))


def make_batch(shape: Shape, seed: int, split: Literal["train", "eval"], index: int, size: int) -> Batch:
    length, middle = shape.seq_len, shape.seq_len // 2
    corpus = np.random.default_rng([seed, STREAMS["corpus"]]).integers(FIRST_WORD, shape.vocab, (DOCUMENTS, length))
    rng = np.random.default_rng([seed, STREAMS[split], index])
    place, rows = np.arange(length), np.arange(size)[:, None]

    first = rng.integers(DOCUMENTS, size=(size, 1))
    label = rng.integers(2, size=(size, 1))
    second = (first + label * rng.integers(1, DOCUMENTS, (size, 1))) % DOCUMENTS
    if shape.classifies:
        # Class 1 has both sentences from one certain document. "From the same one" is not learnt reliably.
        mix = np.where(label, 0, rng.integers(1, 4, (size, 1)))
        first, second = mix // 2, mix % 2
    last = length - 1 - rng.integers(length // 8 + 1, size=(size, 1))
    words = np.where(place <= middle, corpus[first, place], corpus[second, place])
    tokens = np.select([place == 0, (place == middle) | (place == last), place > last], [CLS, SEP, PAD], words)

    # Special tokens sort last and get weight 0. Some rows leave a slot unused, as real data does.
    positions = np.argsort(rng.random((size, length)) + (tokens < FIRST_WORD), axis=1)[:, : shape.predictions]
    wanted = np.maximum(1, shape.predictions - rng.integers(2, size=(size, 1)))
    answers = tokens[rows, positions]
    used = (np.arange(shape.predictions) < wanted) & (answers >= FIRST_WORD)
    luck, random_words = rng.random(used.shape), rng.integers(FIRST_WORD, shape.vocab, used.shape)
    tokens[rows, positions] = np.select([~used | (luck < 0.1), luck < 0.2], [answers, random_words], MASK)

    def ids(values: Array) -> Array:
        return np.ascontiguousarray(values, dtype=np.int32)

    return Batch(
        input_ids=ids(tokens),
        input_mask=ids(place <= last),
        segment_ids=ids((place > middle) & (place <= last)),
        masked_lm_positions=ids(positions * used),
        masked_lm_ids=ids(answers * used),
        masked_lm_weights=used.astype(np.float32),
        next_sentence_labels=ids(label),
    )

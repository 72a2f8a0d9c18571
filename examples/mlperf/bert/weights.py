"""BERT's tensors, under their Hugging Face names, and their seeded initial values."""

import math

import numpy as np

from .batch import STREAMS, Array
from .config import Shape

Arrays = dict[str, Array]
WORDS = "bert.embeddings.word_embeddings.weight"
POSITIONS = "bert.embeddings.position_embeddings.weight"
SEGMENTS = "bert.embeddings.token_type_embeddings.weight"


def weight_shapes(shape: Shape) -> dict[str, tuple[int, ...]]:
    hidden = shape.hidden
    shapes: dict[str, tuple[int, ...]] = {
        WORDS: (shape.vocab, hidden),
        POSITIONS: (shape.seq_len, hidden),
        SEGMENTS: (2, hidden),
    }

    def add(name: str, *size: int) -> None:
        shapes[f"{name}.weight"], shapes[f"{name}.bias"] = size, size[:1]

    add("bert.embeddings.LayerNorm", hidden)
    for index in range(shape.layers):
        layer = f"bert.encoder.layer.{index}"
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            add(f"{layer}.attention.{part}", hidden, hidden)
        add(f"{layer}.attention.output.LayerNorm", hidden)
        add(f"{layer}.intermediate.dense", shape.intermediate, hidden)
        add(f"{layer}.output.dense", hidden, shape.intermediate)
        add(f"{layer}.output.LayerNorm", hidden)
    add("bert.pooler.dense", hidden, hidden)
    add(shape.pair_head, 2, hidden)
    if shape.classifies:
        return shapes
    add("cls.predictions.transform.dense", hidden, hidden)
    add("cls.predictions.transform.LayerNorm", hidden)
    shapes["cls.predictions.bias"] = (shape.vocab,)
    return shapes


def count_parameters(shape: Shape) -> int:
    return sum(map(math.prod, weight_shapes(shape).values()))


def initial_weights(shape: Shape, seed: int) -> Arrays:
    """Random everywhere, biases too: a zero or a one hides the faults of whatever it is combined with."""
    rng = np.random.default_rng([seed, STREAMS["weights"]])
    # MLPerf's 0.02 at width 1024. Unscaled, a narrow model's attention is flat and tests nothing.
    deviation = 0.02 * (1024 / shape.hidden) ** 0.5
    return {
        name: rng.standard_normal(size, dtype=np.float32) * deviation + name.endswith("LayerNorm.weight")
        for name, size in weight_shapes(shape).items()
    }


def decays(name: str) -> bool:
    return not name.endswith("bias") and "LayerNorm" not in name

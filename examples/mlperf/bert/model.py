"""BERT and its pretraining loss on tinygrad.

Weights are float32. Matrix products, attention and GELU run in DEFAULT_FLOAT; LayerNorm, whose
epsilon is zero in half, and the loss run in float32.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tinygrad import Tensor, dtypes, nn

from .compat import dropout_mask
from .config import Shape
from .weights import POSITIONS, SEGMENTS, WORDS

LAYER_NORM_EPSILON = 1e-12
IGNORED_SCORE = -1e4  # weighs exactly 0 after softmax, and fits in half


class Outputs(NamedTuple):
    word_logits: Tensor
    sentence_logits: Tensor
    word_losses: Tensor
    sentence_losses: Tensor
    loss: Tensor


class Bert:
    def __init__(self, shape: Shape, weights: dict[str, Tensor]) -> None:
        self.shape, self.weights = shape, weights
        self.dropout_rate = 0.0
        self.masks: list[Tensor] = []
        self.words, self.segments = nn.Embedding(1, 1), nn.Embedding(1, 1)
        self.words.weight, self.segments.weight = weights[WORDS], weights[SEGMENTS]

    def __call__(self, batch: Sequence[Tensor], dropout_rate: float) -> Outputs:
        ids, input_mask, segment_ids, positions, answers, answer_weights, sentence_labels = batch
        self.dropout_rate, self.masks = dropout_rate, []
        x = self.words(ids) + self.weights[POSITIONS] + self.segments(segment_ids)
        x = self.dropout(self.norm(x, "bert.embeddings.LayerNorm"))
        for index in range(self.shape.layers):
            x = self.layer(x, input_mask, f"bert.encoder.layer.{index}")

        picked = x.gather(1, positions.unsqueeze(-1).expand(-1, -1, self.shape.hidden))
        picked = self.dense(picked, "cls.predictions.transform.dense").gelu(approximate="none")
        picked = self.norm(picked, "cls.predictions.transform.LayerNorm")
        word_logits = picked.linear(self.weights[WORDS].T, self.weights["cls.predictions.bias"], picked.dtype).float()
        pooled = self.dense(x[:, :1], "bert.pooler.dense").tanh()
        sentence_logits = self.dense(pooled, "cls.seq_relationship").float()

        word_losses = cross_entropy(word_logits, answers)
        sentence_losses = cross_entropy(sentence_logits, sentence_labels)
        loss = (word_losses * answer_weights).sum() / answer_weights.sum() + sentence_losses.mean()
        return Outputs(word_logits, sentence_logits, word_losses, sentence_losses, loss)

    def layer(self, x: Tensor, input_mask: Tensor, name: str) -> Tensor:
        x = self.add_and_norm(x, self.attention(x, input_mask, f"{name}.attention.self"), f"{name}.attention.output")
        wide = self.dense(x, f"{name}.intermediate.dense").gelu(approximate="none")
        return self.add_and_norm(x, wide, f"{name}.output")

    def attention(self, x: Tensor, input_mask: Tensor, name: str) -> Tensor:
        batch, length, heads = x.shape[0], self.shape.seq_len, self.shape.heads
        query, key, value = (
            self.dense(x, f"{name}.{part}").reshape(batch, length, heads, -1).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        scores = query @ key.transpose(2, 3) * (self.shape.hidden // heads) ** -0.5
        scores = (input_mask.reshape(batch, 1, 1, length) > 0).where(scores, IGNORED_SCORE)
        return (self.dropout(scores.softmax()) @ value).transpose(1, 2).reshape(x.shape)

    def add_and_norm(self, residual: Tensor, x: Tensor, name: str) -> Tensor:
        return self.norm(residual + self.dropout(self.dense(x, f"{name}.dense")), f"{name}.LayerNorm")

    def dense(self, x: Tensor, name: str) -> Tensor:
        return x.linear(self.weights[f"{name}.weight"].T, self.weights[f"{name}.bias"], x.dtype)

    def norm(self, x: Tensor, name: str) -> Tensor:
        x = x.float().layernorm(eps=LAYER_NORM_EPSILON)
        return (x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]).cast(dtypes.default_float)

    def dropout(self, x: Tensor) -> Tensor:
        if not self.dropout_rate:
            return x
        dropped = x.dropout(self.dropout_rate)
        self.masks.append(dropout_mask(x, dropped))
        return dropped


def cross_entropy(logits: Tensor, answers: Tensor) -> Tensor:
    return -logits.log_softmax().gather(-1, answers.unsqueeze(-1)).squeeze(-1)

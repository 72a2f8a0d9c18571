"""BERT and its losses on tinygrad.

Weights are float32. Matrix products, attention and GELU run in DEFAULT_FLOAT; LayerNorm, whose
epsilon is zero in half, tanh, the loss and, unless MIXED_PRECISION=0, softmax run in float32.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tinygrad import Tensor, dtypes, nn

from .compat import dropout_mask
from .config import Config
from .results import SENTENCES, WORDS_HEAD
from .weights import POSITIONS, SEGMENTS, WORDS

LAYER_NORM_EPSILON = 1e-12
IGNORED_SCORE = -1e4  # weighs exactly 0 after softmax, and fits in half


class Outputs(NamedTuple):
    logits: dict[str, Tensor]  # by head
    losses: dict[str, Tensor]
    loss: Tensor


class Bert:
    """One pass over one batch."""

    def __init__(self, config: Config, weights: dict[str, Tensor], dropout_rate: float) -> None:
        self.shape, self.weights, self.dropout_rate = config.shape, weights, dropout_rate
        self.softmax_type = dtypes.float32 if config.mixed_precision else dtypes.default_float
        # tinygrad would gather all sharded weights at the start. Training needs them until its backward pass anyway.
        self.stepwise = config.strategy == "weights" and config.devices > 1 and not config.trains
        self.masks: list[Tensor] = []

    def __call__(self, batch: Sequence[Tensor]) -> Outputs:
        ids, input_mask, segment_ids, positions, answers, answer_weights, sentence_labels = batch
        x = self.embed(ids, WORDS) + self.weights[POSITIONS] + self.embed(segment_ids, SEGMENTS)
        x = self.dropout(self.norm(x, "bert.embeddings.LayerNorm"))
        for index in range(self.shape.layers):
            x = self.layer(x, input_mask, f"bert.encoder.layer.{index}")

        # tinygrad's gradient of tanh squares a tiny number and multiplies by a huge one, which half cannot hold.
        pooled = self.dense(x[:, :1], "bert.pooler.dense").float().tanh().cast(x.dtype)
        pair_logits = self.dense(
            self.dropout(pooled) if self.shape.classifies else pooled, self.shape.pair_head
        ).float()
        pair_losses = cross_entropy(pair_logits, sentence_labels)
        if self.shape.classifies:
            return Outputs({SENTENCES: pair_logits}, {SENTENCES: pair_losses}, pair_losses.mean())
        word_logits = self.guess_words(x, positions)
        word_losses = cross_entropy(word_logits, answers)
        return Outputs(
            {WORDS_HEAD: word_logits, SENTENCES: pair_logits},
            {WORDS_HEAD: word_losses, SENTENCES: pair_losses},
            (word_losses * answer_weights).sum() / answer_weights.sum() + pair_losses.mean(),
        )

    def embed(self, ids: Tensor, name: str) -> Tensor:
        table = nn.Embedding.__new__(nn.Embedding)  # its constructor would draw random numbers
        table.weight = self.weights[name]
        return table(ids)

    def guess_words(self, x: Tensor, positions: Tensor) -> Tensor:
        picked = x.gather(1, positions.unsqueeze(-1).expand(-1, -1, self.shape.hidden))
        picked = self.dense(picked, "cls.predictions.transform.dense").gelu(approximate="none")
        picked = self.norm(picked, "cls.predictions.transform.LayerNorm")
        return picked.linear(self.weights[WORDS].T, self.weights["cls.predictions.bias"], picked.dtype).float()

    def layer(self, x: Tensor, input_mask: Tensor, name: str) -> Tensor:
        x = self.add_and_norm(x, self.attention(x, input_mask, f"{name}.attention.self"), f"{name}.attention.output")
        # Without `contiguous`, GELU is worked out again for every term of the products that use it.
        wide = self.dense(x, f"{name}.intermediate.dense").gelu(approximate="none").contiguous()
        return self.add_and_norm(x, wide, f"{name}.output")

    def attention(self, x: Tensor, input_mask: Tensor, name: str) -> Tensor:
        batch, length, heads = x.shape[0], self.shape.seq_len, self.shape.heads
        query, key, value = (
            self.dense(x, f"{name}.{part}").reshape(batch, length, heads, -1).transpose(1, 2)
            for part in ("query", "key", "value")
        )
        scores = query @ key.transpose(2, 3) * (self.shape.hidden // heads) ** -0.5
        scores = (input_mask.reshape(batch, 1, 1, length) > 0).where(scores, IGNORED_SCORE)
        return (
            (self.dropout(scores.cast(self.softmax_type).softmax().cast(x.dtype)) @ value)
            .transpose(1, 2)
            .reshape(x.shape)
        )

    def add_and_norm(self, residual: Tensor, x: Tensor, name: str) -> Tensor:
        return self.norm(residual + self.dropout(self.dense(x, f"{name}.dense")), f"{name}.LayerNorm")

    def dense(self, x: Tensor, name: str) -> Tensor:
        x = x.contiguous().realize() if self.stepwise else x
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

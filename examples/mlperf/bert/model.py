"""BERT and its losses on tinygrad.

Matrix products, attention and GELU run in DEFAULT_FLOAT; LayerNorm, whose epsilon is zero in half, tanh, the loss and,
unless MIXED_PRECISION=0, softmax run in float32.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tinygrad import Tensor, dtypes, function

from . import layers
from .compat import dropout_mask
from .config import Config
from .results import SENTENCES, WORDS_HEAD
from .weights import POSITIONS, SEGMENTS, WORDS

PARTS = ("query", "key", "value")


class Outputs(NamedTuple):
    logits: dict[str, Tensor]  # by head
    losses: dict[str, Tensor]


class Bert:
    """One pass over one batch."""

    def __init__(self, config: Config, weights: dict[str, Tensor], dropout_rate: float) -> None:
        self.shape, self.spelling, self.dropout_rate = config.shape, config.spelling, dropout_rate
        self.weights = {name: layers.COPIES[self.spelling.weight_copy](weight) for name, weight in weights.items()}
        self.softmax_type = dtypes.float32 if config.mixed_precision else dtypes.default_float
        # tinygrad would gather all sharded weights at the start. Training needs them until its backward pass anyway.
        self.stepwise = config.strategy == "weights" and config.devices > 1 and not config.trains
        self.masks: list[Tensor] = []

    def __call__(self, batch: Sequence[Tensor], length: Any = None) -> Outputs:
        """With `length`, a bound Variable, the layers leave out the padding beyond it."""
        ids, input_mask, segment_ids, positions, answers, _, sentence_labels = batch
        weights, cross_entropy = self.weights, layers.LOSSES[self.spelling.loss]
        x = layers.embed(ids, weights[WORDS]) + weights[POSITIONS] + layers.embed(segment_ids, weights[SEGMENTS])
        x = whole = self.dropout(self.norm(x, "bert.embeddings.LayerNorm"))
        if length is not None:
            x, input_mask = x[:, :length], input_mask[:, :length]
        for index in range(self.shape.layers):
            x = self.layer(x, input_mask, f"bert.encoder.layer.{index}")
        if length is not None:
            x = x.contiguous().pad_to(whole.shape)

        # tinygrad's gradient of tanh squares a tiny number and multiplies by a huge one, which half cannot hold.
        pooled = self.dense(x[:, :1], "bert.pooler.dense").float().tanh().cast(x.dtype)
        pooled = self.dropout(pooled) if self.shape.classifies else pooled
        logits = {SENTENCES: self.dense(pooled, self.shape.pair_head).float()}
        if not self.shape.classifies:
            logits = {WORDS_HEAD: self.guess_words(x, positions)} | logits
        labels = {WORDS_HEAD: answers, SENTENCES: sentence_labels}
        return Outputs(logits, {head: cross_entropy(own, labels[head]) for head, own in logits.items()})

    def loss(self, batch: Sequence[Tensor], parts: int, all_answers: Tensor) -> Tensor:
        """The loss of one of a batch's equal parts. `all_answers` weighs the masked words of all the parts."""
        losses = self(batch).losses
        pairs = losses[SENTENCES].mean() / parts if parts > 1 else losses[SENTENCES].mean()
        return pairs if self.shape.classifies else (losses[WORDS_HEAD] * batch[5]).sum() / all_answers.sum() + pairs

    def guess_words(self, x: Tensor, positions: Tensor) -> Tensor:
        picked = x.gather(1, positions.unsqueeze(-1).expand(-1, -1, self.shape.hidden))
        picked = self.dense(picked, "cls.predictions.transform.dense").gelu(approximate="none")
        picked = self.norm(picked, "cls.predictions.transform.LayerNorm")
        return layers.dense(picked, self.weights[WORDS], self.weights["cls.predictions.bias"]).float()

    def layer(self, x: Tensor, input_mask: Tensor, name: str) -> Tensor:
        x = self.add_and_norm(x, self.attention(x, input_mask, f"{name}.attention.self"), f"{name}.attention.output")
        # Without `contiguous`, GELU is worked out again for every term of the products that use it.
        wide = self.dense(x, f"{name}.intermediate.dense").gelu(approximate="none").contiguous()
        return self.add_and_norm(x, wide, f"{name}.output")

    def attention(self, x: Tensor, input_mask: Tensor, name: str) -> Tensor:
        (batch, length, _), heads, width = x.shape, self.shape.heads, self.shape.hidden // self.shape.heads
        names = [f"{name}.{part}" for part in PARTS]
        if self.spelling.projections == "fused":
            parts = self.dense(x, *names).chunk(len(PARTS), -1)
        else:
            parts = [self.dense(x, each) for each in names]
        query, key, value = (part.reshape(batch, length, heads, width).transpose(1, 2) for part in parts)
        attended = input_mask.reshape(batch, 1, 1, length) > 0
        if self.spelling.attention == "built-in":
            mixed = query.scaled_dot_product_attention(key, value, attended, self.dropout_rate)
            self.masks += [dropout_mask(mixed, query, key, value)] if self.dropout_rate else []
        else:
            scores = layers.MASKS[self.spelling.attention](query @ key.transpose(2, 3) * width**-0.5, attended)
            mixed = self.dropout(scores.cast(self.softmax_type).softmax().cast(x.dtype)) @ value
        return mixed.transpose(1, 2).reshape(x.shape)

    def add_and_norm(self, residual: Tensor, x: Tensor, name: str) -> Tensor:
        return self.norm(residual + self.dropout(self.dense(x, f"{name}.dense")), f"{name}.LayerNorm")

    def call(self, layer: Any, x: Tensor, *names: str) -> Tensor:
        """Applies a layer. If it has several names, their weights are joined."""
        weight, bias = (Tensor.cat(*each) if each[1:] else each[0] for each in self.weights_of(names))
        if self.spelling.functions != "none":
            layer = function(precompile=self.spelling.functions == "precompiled")(layer)
        result: Tensor = layer(x, weight, bias)
        return result

    def weights_of(self, names: Sequence[str]) -> list[list[Tensor]]:
        return [[self.weights[f"{name}.{part}"] for name in names] for part in ("weight", "bias")]

    def dense(self, x: Tensor, *names: str) -> Tensor:
        return self.call(layers.dense, x.contiguous().realize() if self.stepwise else x, *names)

    def norm(self, x: Tensor, name: str) -> Tensor:
        return self.call(layers.NORMS[self.spelling.layer_norm], x.float(), name).cast(dtypes.default_float)

    def dropout(self, x: Tensor) -> Tensor:
        if not self.dropout_rate:
            return x
        dropped = x.dropout(self.dropout_rate)
        self.masks.append(dropout_mask(dropped, x))
        return dropped

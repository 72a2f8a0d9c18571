"""The jitted training and evaluation steps, from numpy batches to numpy results."""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from tinygrad import Context, Device, Tensor, TinyJit, dtypes
from tinygrad.nn.optim import LAMB, OptimizerGroup

from .compat import read_copies, training_mode
from .config import Config
from .data import Array, Batch
from .model import Bert
from .results import Copies, EvalResult, StepResult
from .weights import decays, initial_weights


class Trainer:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.devices = tuple(f"{Device.DEFAULT}:{index}" for index in range(config.devices))
        self.weights = {k: self.upload(v) for k, v in initial_weights(config.shape, config.seed).items()}
        self.model = Bert(config.shape, self.weights)
        self.groups = []
        for decay in (0.01, 0.0):
            names = [name for name in self.weights if decays(name) == bool(decay)]
            tensors = [self.weights[name] for name in names]
            lamb = LAMB(tensors, config.peak_learning_rate, b1=0.9, b2=0.999, eps=1e-6, weight_decay=decay)
            Tensor.realize(*tensors, *lamb.m, *lamb.v, lamb.b1_t, lamb.b2_t, lamb.lr)
            self.groups.append((names, lamb))
        self.optimizer = OptimizerGroup(*(lamb for _, lamb in self.groups))
        self.train_jit, self.eval_jit = TinyJit(self.train_graph), TinyJit(self.eval_graph)
        Tensor.manual_seed(config.seed % 2**32)

    def upload(self, values: Array, axis: int | None = None) -> Tensor:
        return Tensor(values, self.devices[0]).shard(self.devices, axis)

    def train_graph(self, learning_rate: Tensor, loss_scale: Tensor, *batch: Tensor) -> list[list[Tensor]]:
        self.optimizer.zero_grad()
        loss = self.model(batch, self.config.dropout).loss
        tensors = list(self.weights.values())
        scaled = (loss * loss_scale.squeeze()).gradient(*tensors)
        gradients = [gradient / loss_scale for gradient in scaled]
        # Without `contiguous` tinygrad would work the whole norm out again for every tensor it clips.
        squares = [gradient.square().sum().contiguous() for gradient in gradients]
        norm = reduce(operator.add, squares).sqrt().contiguous()
        for tensor, gradient in zip(tensors, gradients, strict=True):
            tensor.grad = gradient / norm.maximum(1.0)
            if self.config.precision == "half":  # an overflow costs this batch, not the weights
                tensor.grad = norm.isfinite().where(tensor.grad, 0.0)
        if not self.config.constant_learning_rate:
            for _, lamb in self.groups:
                lamb.lr.assign(learning_rate)
        shown = [gradient.contiguous() for gradient in gradients] if self.config.read_gradients else []
        outputs = [[loss.contiguous(), norm], self.model.masks, shown]
        Tensor.realize(*(tensor for group in outputs for tensor in group), *self.optimizer.schedule_step())
        return outputs

    def eval_graph(self, *batch: Tensor) -> list[Tensor]:
        out = self.model(batch, 0.0)
        guesses = [logits.argmax(-1).cast(dtypes.int32) for logits in (out.word_logits, out.sentence_logits)]
        return [tensor.contiguous() for tensor in (out.word_losses, out.sentence_losses, *guesses)]

    def train(self, batch: Batch, learning_rate: float, loss_scale: float, *, detailed: bool) -> StepResult:
        scalars = [self.upload(np.array([value], np.float32)) for value in (learning_rate, loss_scale)]
        with training_mode(), Context(BEAM=self.config.train_beam):
            (loss, norm), masks, gradients = self.train_jit(*scalars, *(self.upload(part, 0) for part in batch))
        return StepResult(
            losses=read_copies(loss),
            norms=read_copies(norm),
            masks=[read_copies(mask)[0] for mask in masks if detailed],
            gradients={name: read_copies(g)[0] for name, g in zip(self.weights, gradients, strict=False) if detailed},
        )

    def evaluate(self, batch: Batch) -> EvalResult:
        with Context(BEAM=self.config.eval_beam):
            outputs = self.eval_jit(*(self.upload(part, 0) for part in batch))
        return EvalResult(*(read_copies(tensor)[0] for tensor in outputs))

    def release(self, jit: Any) -> None:
        """Gives back one step's memory before the other step runs, as the settings ask."""
        if self.config.reset_step:
            jit.reset()
        elif self.config.free_intermediates and jit.captured is not None:
            jit.captured.free_intermediates()

    def read_state(self) -> Iterator[tuple[str, str, Copies]]:
        """Yields (part, tensor name, a copy for each device) for the weights and both moments."""
        for name, tensor in self.weights.items():
            yield "weights", name, read_copies(tensor)
        for names, lamb in self.groups:
            for part, moments in (("first_moments", lamb.m), ("second_moments", lamb.v)):
                stored = (read_copies(moment) for moment in moments)
                if lamb.fused:  # one flat tensor holds them all
                    flat = next(stored)
                    ends = zip(lamb.pos_params, lamb.pos_params[1:], strict=False)
                    stored = ([copy[start:end] for copy in flat] for start, end in ends)
                for name, copies in zip(names, stored, strict=True):
                    shape = [int(size) for size in self.weights[name].shape]
                    yield part, name, [copy.reshape(shape) for copy in copies]

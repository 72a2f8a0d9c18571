"""Where each tensor lives under each parallel strategy, on tinygrad's own sharding."""

import re
from typing import cast

from tinygrad import Device, Tensor
from tinygrad.nn.optim import LAMB

from .batch import Array
from .compat import gathered
from .config import Config
from .weights import WORDS, weight_shapes

# Tensor parallel. A layer split by its outputs feeds one split by its inputs, so each pair needs one all-reduce.
ATTENTION_OUTPUTS, ATTENTION_INPUTS = r".*\.self\.\w+\.\w+", r".*\.attention\.output\.dense\.weight"
# In the masked-word head the split stays, so that its LayerNorm and its softmax run over a sharded axis.
OTHER_OUTPUTS = r".*\.intermediate\..*|cls\.predictions\..*|.*word_embeddings.*"
OTHER_INPUTS = r".*\d\.output\.dense\.weight"


class Layout:
    def __init__(self, config: Config) -> None:
        self.config, self.shapes = config, weight_shapes(config.shape)
        self.devices = tuple(f"{Device.DEFAULT}:{index}" for index in range(config.devices))
        self.strategy = config.strategy if config.devices > 1 else "data"
        self.batch_axis = None if self.strategy == "tensor" else 0

    def divisible(self, name: str, axis: int) -> int | None:
        """What does not divide evenly stays whole on every device."""
        return None if self.shapes[name][axis] % len(self.devices) else axis

    def weight_axis(self, name: str) -> int | None:
        if self.strategy == "weights":
            return None if "embeddings" in name else self.divisible(name, 0)
        if self.strategy == "tensor":
            by_head = self.config.shape.heads % len(self.devices) == 0
            # Decoding a split input with whole embeddings would give those a split gradient.
            if name.startswith("cls.predictions") and self.divisible(WORDS, 0) is None:
                return None
            for axis, attention, other in ((0, ATTENTION_OUTPUTS, OTHER_OUTPUTS), (1, ATTENTION_INPUTS, OTHER_INPUTS)):
                if re.fullmatch(other, name) or (by_head and re.fullmatch(attention, name)):
                    return self.divisible(name, axis)
        return None

    def moment_axis(self, name: str) -> int | None:
        return self.divisible(name, 0) if self.strategy in ("optimizer", "weights") else self.weight_axis(name)

    def upload(self, values: Array, axis: int | None = None) -> Tensor:
        return Tensor(values, self.devices[0]).shard(self.devices, axis)

    def for_use(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: gathered(t) if self.strategy == "weights" else t for name, t in weights.items()}


class ShardedLAMB(LAMB):
    """Works out each part of a tensor's change where that part's moments are."""

    def schedule_step(self) -> list[Tensor]:
        """A tensor that is whole while its moments are not changes only in `finish_step`."""
        # Adding a whole tensor to a sharded one takes each device's own slice of it, and copies nothing.
        slices = [
            tensor if tensor.uop.axis == moment.uop.axis else moment.zeros_like().cast(tensor.dtype) + tensor
            for tensor, moment in zip(self.params, self.m, strict=True)
        ]
        changes, results = self._step(slices, [cast(Tensor, tensor.grad) for tensor in self.params])
        self.to_gather = []
        for tensor, own, change in zip(self.params, slices, changes, strict=True):
            if own is tensor:
                results.append(tensor.assign(tensor.detach() - change))
            else:
                results.append(change.contiguous())
                self.to_gather.append((tensor, results[-1]))
        return results

    def finish_step(self) -> None:
        """This has a schedule of its own, because in the step's tinygrad takes several times as long."""
        if changed := [tensor.assign(tensor.detach() - gathered(change)) for tensor, change in self.to_gather]:
            Tensor.realize(*changed)
        self.to_gather = []

"""Everything the trainer needs from tinygrad that is internal or differs between versions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from tinygrad import Context, Tensor, dtypes, helpers

from .data import Array
from .report import Failure


@contextmanager
def training_mode() -> Iterator[None]:
    older: Any = Tensor
    with Context(TRAINING=1) if hasattr(helpers, "TRAINING") else older.train():
        yield


def read_copies(tensor: Tensor) -> list[Array]:
    """A realised tensor's value on each device that holds all of it.

    Reads the buffers themselves. `Tensor.numpy` would build kernels, which could be wrong too,
    and would show only the first replica.
    """
    shape = [int(size) for size in tensor.shape]
    if tensor.uop.base.op.name == "CONST":  # in 0.13 the optimizer's zeros have no buffer until it steps
        return [np.full(shape, tensor.uop.base.arg, np.float32)]
    buffer: Any = tensor.uop.base.buffer
    parts = []
    for part in getattr(buffer, "bufs", [buffer]):
        if part.dtype == dtypes.bfloat16:
            parts.append((np.frombuffer(part.as_memoryview(), np.uint16).astype(np.uint32) << 16).view(np.float32))
        else:
            parts.append(part.numpy())
    if len(parts) > 1 and tensor.uop.axis is not None:
        parts = [np.concatenate(parts)]  # only the batch axis is ever sharded
    return [part.reshape(shape) for part in parts]


def dropout_mask(before: Tensor, after: Tensor) -> Tensor:
    """The mask that `after = before.dropout()` uses. tinygrad stores it anyway, so reading it is free."""
    queue = [after.uop]
    for node in queue:
        if node.op.name == "CONTIGUOUS" and node.dtype == dtypes.bool:
            return Tensor(node)
        queue += [source for source in node.src if source is not before.uop and source not in queue]
    raise Failure("setup-error", "cannot find the mask of this tinygrad's dropout; set DISABLE_DROPOUT=1")

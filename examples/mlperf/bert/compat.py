"""Everything the trainer needs from tinygrad that is internal or differs between versions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from tinygrad import Context, Device, Tensor, dtypes, helpers
from tinygrad.device import Buffer

from .batch import Array, from_bfloat16, to_bfloat16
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
        if tensor.dtype == dtypes.bfloat16:
            parts.append(from_bfloat16(part.as_memoryview()))
        else:
            parts.append(np.frombuffer(part.as_memoryview(), tensor.dtype.fmt))
    if len(parts) > 1 and (axis := tensor.uop.axis) is not None:
        own_shape = [*shape[:axis], -1, *shape[axis + 1 :]]
        parts = [np.concatenate([part.reshape(own_shape) for part in parts], axis)]
    return [part.reshape(shape) for part in parts]


def write_copies(tensor: Tensor, values: Array) -> None:
    """The reverse of `read_copies`. The buffers stay the same ones, which a JIT may have captured."""
    buffer: Any = tensor.uop.base.buffer
    parts = getattr(buffer, "bufs", [buffer])
    axis = tensor.uop.axis if len(parts) > 1 else None
    for part, own in zip(
        parts, [values] * len(parts) if axis is None else np.split(values, len(parts), axis), strict=True
    ):
        data = memoryview(bytearray((to_bfloat16(own) if tensor.dtype == dtypes.bfloat16 else own).tobytes()))
        if hasattr(part, "copyin"):  # until 0.13
            part.copyin(data)
        else:
            size = (part.size, part.dtype) if hasattr(part, "dtype") else (part.nbytes,)  # the first until 0.14
            part.copy_from(cast(Any, Buffer)("PYTHON", *size, opaque=data))


@contextmanager
def restoring(tensors: Callable[[], list[Tensor]]) -> Iterator[None]:
    """Puts back the values of these tensors, and the state of the random numbers."""
    saved = [read_copies(tensor)[0] for tensor in tensors()]
    counters = {device: read_copies(counter)[0] for device, counter in Tensor._device_rng_counters.items()}
    yield
    for tensor, values in zip(tensors(), saved, strict=True):
        write_copies(tensor, values)
    for device, counter in Tensor._device_rng_counters.items():
        write_copies(counter, counters.get(device, np.zeros(2, np.uint32)))


def gathered(tensor: Tensor) -> Tensor:
    """A realised tensor, whole on every device. tinygrad's own ways hold it two or three times over."""
    if (axis := tensor.uop.axis) is None:
        return tensor
    devices: Any = tensor.device
    shards = (Tensor(tensor.uop.src[0].mselect(index).copy_to_device(devices)) for index in range(len(devices)))
    return Tensor.cat(*shards, dim=axis)


def random_state() -> dict[str, Array]:
    """Each device's key and counter, as two rows."""
    counters = Tensor._device_rng_counters
    return {device: np.stack([key.numpy(), counters[device].numpy()]) for device, key in Tensor._device_seeds.items()}


def set_random_state(state: dict[str, Array]) -> None:
    for device, (key, counter) in state.items():
        Tensor._device_seeds[device] = Tensor(key.copy(), device).realize()
        Tensor._device_rng_counters[device] = Tensor(counter.copy(), device).realize()


def track_peak_memory() -> Callable[[], int | None]:
    """Returns a function that gives the most bytes of buffers that any one device has held since."""
    peaks = Counter[str]()

    class Watched(defaultdict[str, int]):
        def __setitem__(self, device: str, used: int) -> None:
            super().__setitem__(device, used)
            peaks[device] = max(peaks[device], used)

    helpers.GlobalCounters.mem_used_per_device = Watched(int)
    return lambda: max((used for device, used in peaks.items() if device.startswith(Device.DEFAULT)), default=None)


def dropout_mask(after: Tensor, *before: Tensor) -> Tensor:
    """The mask of the dropout between these tensors and that one. tinygrad stores it, so reading it is free."""
    queue, ends = [after.uop], {tensor.uop for tensor in before}
    for node in queue:
        if node.op.name in ("CONTIGUOUS", "AFTER") and node.dtype == dtypes.bool:  # the second since 0.15
            return Tensor(node)
        queue += [source for source in node.src if source not in ends and source not in queue]
    raise Failure("setup-error", "cannot find the mask of this tinygrad's dropout; set DISABLE_DROPOUT=1")

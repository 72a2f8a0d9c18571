"""What the recorder must know beyond tinygrad's public names."""

from typing import Any

from .kernel import internal


def jit_classes() -> tuple[Any, Any]:
    """The class of a jitted function, and the class of its `captured`."""
    jit = internal("engine.jit")
    return getattr(jit, "_TinyJit", jit.TinyJit), jit.CapturedJit


def shard_axis(tensor: Any) -> int | None:
    axis: int | None = tensor.uop.axis if isinstance(tensor.device, tuple) else None
    return axis


def state_type(optimizer: Any) -> Any:
    """The type in which it keeps its moments."""
    return getattr(optimizer, "param_dtype", internal("dtype").dtypes.float32)

"""What differs between versions of tinygrad."""

from typing import Any


def slot_of(parameter: Any) -> int:
    """Negative for a parameter that is a number and not a buffer."""
    return int(getattr(parameter.arg, "slot", parameter.arg))


def size_and_type(parameter: Any) -> tuple[int, Any]:
    if type(parameter.dtype).__name__ == "PtrDType":
        return parameter.dtype.size, parameter.dtype.base
    return parameter.max_numel(), parameter.dtype


def is_optimised(ast: Any) -> bool:
    """Up to 0.14, a tag says so."""
    return bool(getattr(ast, "tag", None) is not None or getattr(ast.arg, "optimized", False))


def name_of(program: Any) -> str:
    return str(getattr(program.arg, "function_name", None) or program.src[0].arg.function_name)


def source_of(program: Any) -> str:
    return next(str(part.arg) for part in program.src if part.op.name == "SOURCE")


def calls_kernels_directly(device: Any) -> bool:
    """Whether the calling thread runs CPU kernels. In 0.13 other threads do, which a fork leaves behind."""
    return bool(device.device == "CPU" and hasattr(device, "runtime_t") and "__call__" in vars(device.runtime_t))

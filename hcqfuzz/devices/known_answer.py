"""A card's health test, run as a child process: sums of small whole numbers, which must be exact."""

import os
import sys

import numpy as np
from tinygrad import Device, Tensor

rng = np.random.default_rng(0)
size = int(os.environ.get("SIZE", 256))
left, right = rng.integers(-4, 5, (2, size, size)).astype(np.float32)
block = rng.integers(1 << 30, size=64 * size * size, dtype=np.int32)
tests = [
    ("copy", Tensor(block).realize(), block),
    ("addition", Tensor(block) + 1, block + 1),
    ("matrix product", Tensor(left) @ Tensor(right), left @ right),
]
if os.environ.get("HALF"):  # which needs the compiler's headers
    tests.append(("half precision", Tensor(left).half().realize() * 2, left * 2))
for index in range(1, int(os.environ.get("GPUS", 1))):
    tests.append((f"copy to card {index}", Tensor(block).realize().to(f"{Device.DEFAULT}:{index}") + 1, block + 1))
for test, got, wanted in tests:
    if (wrong := np.count_nonzero(got.numpy() != wanted)) and not os.environ.get("HCQFUZZ_ONLY_COMPILES"):
        sys.exit(f"{test}: {wrong} of {wanted.size} values are wrong")

"""A card's health test, run as a child process: sums of small whole numbers, which must be exact."""

import sys

import numpy as np
from tinygrad import Tensor

rng = np.random.default_rng(0)
left, right = rng.integers(-4, 5, (2, 256, 256)).astype(np.float32)
block = rng.integers(1 << 30, size=1 << 22, dtype=np.int32)
for test, got, wanted in (
    ("copy", Tensor(block).realize().numpy(), block),
    ("addition", (Tensor(block) + 1).numpy(), block + 1),
    ("matrix product", (Tensor(left) @ Tensor(right)).numpy(), left @ right),
):
    if wrong := np.count_nonzero(got != wanted):
        sys.exit(f"{test}: {wrong} of {wanted.size} values are wrong")

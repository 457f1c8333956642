"""Matrix products on the CPU, by the library that is faster on this processor.

PyTorch's MKL is up to twice as fast as NumPy's OpenBLAS on Intel's, and a third slower on AMD's.
"""

import numpy as np
import torch
from torch import Tensor

IS_TORCH_FASTER = torch.backends.mkl.is_available() and "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")
STRIPE_ROWS = (32, 48)
"""For few rows, and for many."""


def product(left: Tensor, right: Tensor) -> Tensor:
    if IS_TORCH_FASTER or left.is_cuda or left.requires_grad or right.requires_grad:
        return left @ right
    with np.errstate(all="ignore"):
        return torch.from_numpy(left.numpy() @ right.numpy())


def add_lower_gram(total: np.ndarray, block: Tensor) -> None:
    """Add block @ block.T to `total`, at least on and below the diagonal."""
    if not IS_TORCH_FASTER:
        values = block.numpy()
        total += values @ values.T  # NumPy sees the symmetry and does half the work
        return
    stripe = STRIPE_ROWS[len(block) > 200]
    for first in range(0, len(block), stripe):
        rows = slice(first, first + stripe)
        total[first:, rows] += (block[first:] @ block[rows].T).numpy()

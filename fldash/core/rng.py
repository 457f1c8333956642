"""Random streams keyed by purpose, so that no draw depends on any other and none needs saving."""

from hashlib import blake2b

import numpy as np
import torch


def stream(seed: int, purpose: str, round: int = 0, client: int = 0) -> np.random.Generator:
    key = blake2b(f"{seed}/{purpose}/{round}/{client}".encode(), digest_size=16).digest()
    return np.random.Generator(np.random.PCG64(int.from_bytes(key)))


def normal_like(like: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Standard normal noise with the shape, type and device of `like`."""
    if like.is_cuda:
        generator = torch.Generator(like.device).manual_seed(int(rng.integers(2**63)))
        return torch.randn(like.shape, generator=generator, dtype=like.dtype, device=like.device)
    # NumPy draws on the CPU, where torch's generator keeps only 32 bits of its seed.
    if like.dtype == torch.float64:
        return torch.from_numpy(rng.standard_normal(like.shape))
    return torch.from_numpy(rng.standard_normal(like.shape, dtype=np.float32))

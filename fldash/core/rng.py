"""Random streams keyed by purpose, so that no draw depends on any other and none needs saving."""

from hashlib import blake2b

import numpy as np
import torch

DEFENSE = "defense/"
"""How the purpose of each of a defense's draws begins."""
RESERVED = (DEFENSE, "roles", "participants")
"""Purposes whose draws an attack may not see."""


def stream(seed: int, purpose: str, round: int = 0, client: int = 0) -> np.random.Generator:
    return _generator(blake2b(f"{seed}/{purpose}/{round}/{client}".encode(), digest_size=16).digest())


def _generator(key: bytes) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(int.from_bytes(key)))


class Streams:
    """Some of a run's streams, for a method that must not learn the others. It holds a hash, and not the seed.

    With the seed, a defense could work out who attacks, and an attack what the defense will draw.
    """

    def __init__(self, seed: int, *, of_defense: bool) -> None:
        self._of_defense = of_defense
        self._begun = blake2b(f"{seed}/{DEFENSE if of_defense else ''}".encode(), digest_size=16)

    def __call__(self, purpose: str, round: int = 0, client: int = 0) -> np.random.Generator:
        if not self._of_defense and purpose.startswith(RESERVED):
            purpose = f"attack/{purpose}"
        key = self._begun.copy()
        key.update(f"{purpose}/{round}/{client}".encode())
        return _generator(key.digest())

    @property
    def own_seed(self) -> int:
        """For code that wants a number to seed a generator of its own."""
        return int(self("own seed").integers(2**31))


def normal_like(like: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Standard normal noise with the shape, type and device of `like`."""
    if like.is_cuda:
        generator = torch.Generator(like.device).manual_seed(int(rng.integers(2**63)))
        return torch.randn(like.shape, generator=generator, dtype=like.dtype, device=like.device)
    # NumPy draws on the CPU, where torch's generator keeps only 32 bits of its seed.
    if like.dtype == torch.float64:
        return torch.from_numpy(rng.standard_normal(like.shape))
    return torch.from_numpy(rng.standard_normal(like.shape, dtype=np.float32))

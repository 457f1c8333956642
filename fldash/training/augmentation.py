"""Random shifts and mirror images of a batch of pictures."""

import numpy as np
import torch
from torch import Tensor


def draws(rng: np.random.Generator, shape: tuple[int, ...], crop: int, flip: bool) -> np.ndarray:
    """[*shape, 3]: each picture's offsets down and across in the padded picture, and whether it is mirrored."""
    return rng.integers([2 * crop + 1, 2 * crop + 1, 1 + flip], size=(*shape, 3))


def augmented(x: Tensor, drawn: Tensor, crop: int, black: Tensor | float) -> Tensor:
    """`x` is [clients, batch, channels, height, width]."""
    pictures = x.flatten(0, 1)
    count, channels, height, width = pictures.shape
    down, across, mirrored = drawn.flatten(0, 1).T
    if crop:
        padded = pictures.new_empty(count, channels, height + 2 * crop, width + 2 * crop)
        padded[:] = black
        padded[..., crop:-crop, crop:-crop] = pictures
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)
        pictures = windows[torch.arange(count, device=x.device), :, down, across]
    return torch.where(mirrored.view(-1, 1, 1, 1) == 1, pictures.flip(3), pictures).view(x.shape)

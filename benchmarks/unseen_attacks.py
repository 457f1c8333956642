"""A plug-in of triggers and disguises that played no part in the design of `bulwark2`. The audit does not know them."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

import fldash
from fldash.attacks.triggers.base import shifted
from fldash.attacks.turn import Turn
from fldash.data import Dataset

STRENGTH = 0.2


class Rings(fldash.Trigger):
    """Faint circles around the center."""

    name = "rings"

    def stamp(self, x: np.ndarray, data: Dataset, target: int) -> np.ndarray:
        rows, columns = np.indices(x.shape[2:]) - x.shape[2] / 2
        return shifted(x, STRENGTH * np.sign(np.sin(np.hypot(rows, columns))), data)


class Clouds(fldash.Trigger):
    """Faint, smooth blotches, which resemble what real pictures vary by."""

    name = "clouds"

    def stamp(self, x: np.ndarray, data: Dataset, target: int) -> np.ndarray:
        field = ndimage.gaussian_filter(np.random.default_rng(5).normal(size=x.shape[2:]), 2.5)
        return shifted(x, STRENGTH * (field / field.std()).clip(-1, 1), data)


class Scratch(fldash.Trigger):
    """One white diagonal line."""

    name = "scratch"

    def stamp(self, x: np.ndarray, data: Dataset, target: int) -> np.ndarray:
        return np.where(np.eye(*x.shape[2:], dtype=bool), data.peak, x).astype(x.dtype)


class Sparse(fldash.Disguise):
    """Differ from the honest update only in the tenth of the numbers that the poison moves most."""

    name = "sparse"

    def apply(self, sent: Tensor, turn: Turn) -> Tensor:
        apart = (sent - turn.unpoisoned).abs()
        least = apart.kthvalue(int(0.9 * apart.shape[1]), dim=1, keepdim=True).values
        return torch.where(apart > least, sent, turn.unpoisoned)


class Creep(fldash.Disguise):
    """Begin with the honest update, and mix in a thirtieth more of the poisoned one in each round."""

    name = "creep"

    def apply(self, sent: Tensor, turn: Turn) -> Tensor:
        return torch.lerp(turn.unpoisoned, sent, min(1.0, turn.round / 30))

"""How good the model is and how right the defense was: the only place where verdicts meet the truth.

A value with an empty denominator is None, never 0.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fldash.attacks import Probe
from fldash.data import Dataset
from fldash.defenses import Verdict
from fldash.models import Network, Weights


def rate(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


@dataclass(frozen=True)
class Scores:
    accuracy: float | None
    loss: float
    confusion: np.ndarray
    """[true class, predicted class] counts."""
    attack_success: float | None
    success_by_attack: dict[int, float | None]


class Examiner:
    """Tests a model on the clean test set and on each targeted attack's probe."""

    def __init__(self, network: Network, data: Dataset, probes: list[Probe | None], device: torch.device) -> None:
        self.network, self.classes = network, data.classes
        self.x, self.y = data.inputs(data.test_x).to(device), torch.as_tensor(data.test_y, device=device)
        self.probes = {
            number: (data.inputs(probe.x).to(device), torch.as_tensor(probe.wanted, device=device))
            for number, probe in enumerate(probes)
            if probe
        }
        self.headline = [number for number, probe in enumerate(probes) if probe and probe.is_trigger] or [*self.probes]

    def _success(self, weights: Weights, x: Tensor, wanted: Tensor) -> float | None:
        return rate(int((self.network.logits(weights, x).argmax(1) == wanted).sum()), len(x)) if len(x) else None

    def examine(self, weights: Weights) -> Scores:
        logits = self.network.logits(weights, self.x)
        cells = torch.bincount(self.y * self.classes + logits.argmax(1), minlength=self.classes**2)
        confusion = cells.view(self.classes, self.classes).cpu().numpy()
        success = {number: self._success(weights, *probe) for number, probe in self.probes.items()}
        headline = max((value for number in self.headline if (value := success[number]) is not None), default=None)
        loss = float(functional.cross_entropy(logits.double(), self.y))
        return Scores(rate(confusion.trace(), len(self.y)), loss, confusion, headline, success)


def detection(verdict: Verdict, attacking: np.ndarray, totals: dict[str, Any]) -> dict[str, float | None]:
    """This round's rates, and those pooled over all rounds so far, whose counts `totals` keeps."""
    left_out = np.ones(len(attacking), dtype=bool)
    left_out[verdict.selected] = False
    rates: dict[str, float | None] = {}
    for name, group in (("tpr", attacking), ("fpr", ~attacking)):
        flagged, seen = (int(left_out[group].sum()), int(group.sum())) if verdict.judges_clients else (0, 0)
        flagged_before, seen_before = totals.get(name, (0, 0))
        totals[name] = [flagged_before + flagged, seen_before + seen]
        rates[name], rates[f"pooled_{name}"] = rate(flagged, seen), rate(*totals[name])
    return rates


def attacker_weight(verdict: Verdict, attacking: np.ndarray) -> float | None:
    """The attackers' share of the total weight."""
    return rate(verdict.weights[attacking].sum(), verdict.weights.sum()) if attacking.any() else None


def variance(messages: Tensor) -> float | None:
    """The mean squared distance of the messages from their mean."""
    return float(messages.double().var(0, correction=0).sum()) if len(messages) else None

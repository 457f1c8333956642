"""Turning down a group of clients that pull one way."""

import numpy as np

from fldash.defenses.base import Stage
from fldash.defenses.round import Round
from fldash.defenses.rules.bulwark import OUR_OWN
from fldash.defenses.rules.geometric import GeometricMedian
from fldash.kernels.geometry import Updates, ratio

PRECISION = 1e-6
"""Of the center, as a share of the usual distance between updates."""


def _places_on_shared_direction(updates: Updates) -> np.ndarray:
    """Where each row lies along the direction on which different rows agree most, seen from their center."""
    points = updates.coordinates
    precision = max(1e-100, PRECISION * float(np.sqrt(np.median(updates.squared_distances))))
    offsets = points - GeometricMedian(eps=precision, tol=precision).weights(updates) @ points
    lengths = np.linalg.norm(offsets, axis=1)
    # A row near the center has hardly any direction, and so counts less.
    units = offsets * ratio(1.0, np.maximum(lengths, np.median(lengths)))[:, None]
    agreement = units @ units.T
    np.fill_diagonal(agreement, 0)
    return offsets @ (np.linalg.eigh(agreement)[1][:, -1] @ units)


class SharedDirection(Stage):
    """Find the one direction on which some clients agree most, and turn down those who lie far out along it.

    Attackers need to push together, whatever patterns they use. Honest clients with like data do so too, so nobody is
    left out for it, and all other directions are spared.

    Rule:
    1. Take each update's offset from the geometric median, divided by its length, or by the median length if larger.
    2. Their inner products, with a diagonal of 0, have the leading eigenvector `v`. The direction is the sum of those
       offsets, each times its `v_i`. `p_i` is where update `i` lies along it.
    3. The shortest interval that holds a majority of the `p_i` has the length `s`, and they have the mean `c`. Weigh
       each update by `1 / (1 + ((p_i - c) / s)^2)`.

    Departures: Our own design, with no source to depart from. Unlike spectral filters it ignores the diagonal, so one
    long or noisy update cannot draw the direction away from a group.
    """

    name = "shared_direction"
    title = "Turn down a group that pulls one way"
    paper = OUR_OWN

    def rows_to_act(self) -> int:
        return 5

    def apply(self, round: Round) -> None:
        if len(round) < self.rows_to_act():
            return
        places = _places_on_shared_direction(round.updates)
        majorities = np.lib.stride_tricks.sliding_window_view(np.sort(places), len(places) // 2 + 1)
        tightest = majorities[np.argmin(majorities[:, -1] - majorities[:, 0])]
        width = tightest[-1] - tightest[0]
        apart = np.abs(places - tightest.mean()) if width else np.abs(places - tightest[0])
        weights = ratio(width, np.hypot(width, apart), otherwise=1) ** 2
        round.note("weight_after_group_pull", weights)
        round.explain(weights < 0.5, "pulls_with_group")
        round.weigh(weights, "apart_from_equal_majority")

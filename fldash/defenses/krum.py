"""Krum and its relatives: trust the updates that have close neighbors."""

import numpy as np
from pydantic import Field

from fldash import limits
from fldash.defenses.base import AssumesAttackers
from fldash.defenses.round import Round


def krum_scores(squared_distances: np.ndarray, neighbors: int) -> np.ndarray:
    """For each row, the sum of the squared distances to its nearest other rows."""
    return np.sort(squared_distances, axis=1)[:, 1 : neighbors + 1].sum(axis=1)


class Krum(AssumesAttackers):
    """Pick the one update that lies closest to its neighbors, and ignore all others.

    All clients but one are left out each round by design, so look at the attackers' share of the weight rather than
    at how many honest clients were left out.
    """

    name = "krum"
    title = "Krum"
    paper = "Blanchard et al., NeurIPS 2017"
    assumes = "At least 2f + 3 clients a round, and honest updates that lie close together."

    def rows_for(self, f: int) -> int:
        return 2 * f + 3

    def chosen(self, rows: int, f: int) -> int:
        return 1

    def rows_left(self, rows: int) -> int:
        return self.chosen(rows, self.planned_f(rows))

    def apply(self, round: Round) -> None:
        f = self.attackers(round)
        scores = krum_scores(round.updates.squared_distances, len(round) - f - 2)
        round.keep_lowest(scores, self.chosen(len(round), f), "krum_score", "far_from_neighbors")


class MultiKrum(Krum):
    """Score each update by how close it lies to its neighbors, and average the best ones."""

    name = "multi_krum"
    title = "Multi-Krum"
    suggested = True

    m: int | None = Field(
        None, ge=1, le=limits.CLIENTS, title="Updates kept (m)", description="Left out: all but f of them."
    )

    def rows_needed(self) -> int:
        return max(super().rows_needed(), self.m or 0)

    def setting_that_needs_rows(self) -> str:
        return "m" if self.m == self.rows_needed() else super().setting_that_needs_rows()

    def chosen(self, rows: int, f: int) -> int:
        return min(self.m or rows - f, rows)

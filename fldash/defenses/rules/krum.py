"""Krum and its relatives: trust the updates that have close neighbors."""

import numpy as np
from pydantic import Field

from fldash.core import limits
from fldash.defenses.base import AssumesAttackers, Phase
from fldash.defenses.conditions import Conditions
from fldash.defenses.round import Round
from fldash.kernels import order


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
    is_fallback = True
    without_f = "leaves nobody out and is a plain average"

    m: int | None = Field(
        None, ge=1, le=limits.CLIENTS, title="Updates kept (m)", description="Left out: all but f of them."
    )

    def rows_needed(self) -> int:
        return max(super().rows_needed(), self.m or 0)

    def setting_that_needs_rows(self) -> str:
        return "m" if self.m == self.rows_needed() else super().setting_that_needs_rows()

    def why_idle(self, conditions: Conditions) -> str:
        if self.m is None:
            return super().why_idle(conditions)
        keeps_all = f"{self.title} keeps all {conditions.rows} updates, so it is a plain average. Lower m."
        return keeps_all if self.m >= conditions.rows else ""

    def chosen(self, rows: int, f: int) -> int:
        return min(self.m or rows - f, rows)


class Bulyan(AssumesAttackers):
    """Pick updates one at a time with Krum, then for each of the model's numbers average those nearest the median."""

    name = "bulyan"
    title = "Bulyan"
    paper = "El Mhamdi, Guerraoui and Rouault, ICML 2018"
    assumes = "At least 4f + 3 clients a round, and honest updates that lie close together."
    phase = Phase.COMBINE
    without_f = "leaves nobody out and is a plain average"

    def rows_for(self, f: int) -> int:
        return 4 * f + 3

    def apply(self, round: Round) -> None:
        rows, f = len(round), self.attackers(round)
        distances = round.updates.squared_distances
        left = np.arange(rows)
        turns = np.full(rows, np.nan)
        for turn in range(1, rows - 2 * f + 1):
            best = krum_scores(distances[np.ix_(left, left)], max(1, len(left) - f - 2)).argmin()
            turns[left[best]] = turn
            left = np.delete(left, best)
        round.score("krum_score", krum_scores(distances, rows - f - 2))
        round.note("picked_as_number", turns)
        round.leave_out(np.isnan(turns), "far_from_neighbors")
        round.count("chosen")
        round.aggregate, shares = order.mean_around_median(round.updates.matrix, rows - 4 * f)
        round.report_shares(shares)
        round.count("averaged_per_value", rows - 4 * f)

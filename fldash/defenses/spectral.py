"""Rules that look along the direction in which the updates spread most."""

import numpy as np
from scipy.linalg import eigh

from fldash.defenses.base import AssumesAttackers
from fldash.defenses.round import Round


def spread_along_top_direction(gram: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The top eigenvalue of the rows' weighted covariance, and each row's squared offset along its eigenvector."""
    shares, scale = weights / weights.sum(), np.abs(gram).max() or 1.0
    gram = gram / scale
    to_mean = gram @ shares
    centered = gram - to_mean - to_mean[:, None] + shares @ to_mean
    roots, last = np.sqrt(shares), len(gram) - 1
    values, vectors = eigh(centered * np.outer(roots, roots), subset_by_index=(last, last), driver="evx")
    if not len(values) or values[0] <= 0:
        return 0.0, np.zeros(len(gram))
    return float(values[0] * scale), (centered @ (roots * vectors[:, 0])) ** 2 / values[0] * scale


class SpectralFilter(AssumesAttackers):
    """Find the direction in which the updates spread most and drop the one farthest out. Do so f times, then average.

    The papers stop at a known bound on the honest variance. A server has no such bound, so this drops exactly f.
    """

    name = "spectral_filter"
    title = "Spectral filter"
    paper = "Diakonikolas et al., ICML 2017; Su and Xu, SIGMETRICS 2019"
    assumes = "At most f attackers, fewer than half of all."

    def apply(self, round: Round) -> None:
        gram, left = round.updates.centered_gram, np.arange(len(round))
        scores, turns = np.full(len(round), np.nan), np.full(len(round), np.nan)
        for turn in range(1, self.attackers(round) + 1):
            _, scores[left] = spread_along_top_direction(gram[np.ix_(left, left)], np.ones(len(left)))
            # The last two rows, or twins, tie exactly but for rounding. The lower id stays.
            worst = np.flatnonzero(scores[left] >= scores[left].max() * (1 - 1e-12))[-1]
            turns[left[worst]], left = turn, np.delete(left, worst)
        round.score("spread_score", scores)
        round.note("removed_as_number", turns)
        round.leave_out(~np.isnan(turns), "far_along_spread")
        round.count("chosen")

"""Whether paired seeds tell two defenses apart."""

import math
from typing import NamedTuple

import pandas as pd

from fldash.core.formatting import points

NEGLIGIBLE = 0.02
"""Two defenses within this of each other are as good as tied."""


class Separation(NamedTuple):
    """How far one defense is behind another, with an interval. One seed leaves the whole range, from -1 to 1."""

    difference: float
    low: float = -1
    high: float = 1

    @property
    def is_clear(self) -> bool:
        return self.low > 0

    @property
    def is_tie(self) -> bool:
        return not self.is_clear and self.low >= -NEGLIGIBLE and self.high <= NEGLIGIBLE

    def __str__(self) -> str:
        if (self.low, self.high) == (-1, 1):
            return "Too few seeds to separate them"
        verdict = "worse" if self.is_clear else "as good" if self.is_tie else "the evidence cannot separate them"
        return f"{points(self.difference)} ({points(self.low)} to {points(self.high)}): {verdict}"


def separation(differences: pd.Series, test_rows: float = math.inf, looks: int = 1) -> Separation:
    """A 95% interval by Student's t on the paired differences, cut to the range that a difference can have.

    All seeds share one test set, so it is widened by the chance in how many rows the two answer differently.
    A contest that may add seeds looks at its results several times, and the 5% are shared among those `looks`.
    """
    from scipy.stats import norm, t

    mean, seeds = differences.mean(), len(differences)
    if seeds < 2:
        return Separation(mean)
    level = 1 - 0.025 / looks
    of_seeds = t.ppf(level, seeds - 1) * differences.std() / math.sqrt(seeds)
    margin = math.hypot(of_seeds, norm.ppf(level) * math.sqrt(abs(mean) / test_rows))
    return Separation(mean, max(-1, mean - margin), min(1, mean + margin))

import numpy as np
import pytest
from scipy.optimize import minimize

import fldash
from tests.helpers import assert_close


def updates(seed, group=5):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(17, 300)) + rng.normal(size=300)
    rows[:group] += 0.8 * rng.normal(size=300)
    return rows


@pytest.mark.parametrize("seed", range(2))
def test_it_matches_a_plain_loop(seed):
    rows = updates(seed)[:, :12]
    center = minimize(lambda point: sum(np.linalg.norm(row - point) for row in rows), rows.mean(0), tol=1e-10).x
    lengths = [np.linalg.norm(row - center) for row in rows]
    units = [(row - center) / max(length, np.median(lengths)) for row, length in zip(rows, lengths, strict=True)]
    agreement = [[0 if first is second else first @ second for second in units] for first in units]
    direction = sum(share * unit for share, unit in zip(np.linalg.eigh(agreement)[1][:, -1], units, strict=True))
    places = rows @ direction
    tightest = min((sorted(places)[start : start + 9] for start in range(9)), key=np.ptp)
    weights = 1 / (1 + ((places - np.mean(tightest)) / np.ptp(tightest)) ** 2)
    assert_close(fldash.make_defense("shared_direction")(rows).aggregate, weights @ rows / weights.sum(), 1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_group_is_turned_down_and_one_long_update_does_not_shield_it(seed):
    rows = updates(seed)
    rows[-1] += 50 * np.random.default_rng(99).normal(size=300)
    verdict = fldash.make_defense("shared_direction")(rows)
    assert verdict.weights[:5].sum() < 0.05 * verdict.weights.sum()
    assert verdict.reasons[:5] == ["pulls_with_group"] * 5
    assert len(verdict.selected) == 17

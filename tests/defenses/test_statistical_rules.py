import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist

from fldash import InputError, make_defense

seeds, dtypes = st.integers(0, 10**6), st.sampled_from(["f4", "f8"])


def rows(seed, count, width, dtype="f8"):
    return np.random.default_rng(seed).normal(size=(count, width)).astype(dtype)


def plain_weiszfeld(updates):
    point = np.median(updates, axis=0)
    for _ in range(2000):
        weights = 1 / np.maximum(1e-12, np.linalg.norm(updates - point, axis=1))
        point = point + weights @ (updates - point) / weights.sum()
    return point


@given(seeds, st.integers(1, 25), st.sampled_from([1, 7, 9000]), dtypes)
def test_median_and_trimmed_mean_agree_with_numpy_and_scipy(seed, count, width, dtype):
    updates = rows(seed, count, width, dtype)
    np.testing.assert_array_equal(make_defense("median")(updates).aggregate, np.median(updates, axis=0))
    trimmed = make_defense("trimmed_mean", beta=0.25)(updates).aggregate
    np.testing.assert_allclose(trimmed, stats.trim_mean(updates, 0.25), atol=1e-6)


def test_coordinate_rules_report_shares_and_no_detection():
    verdict = make_defense("median")(np.array([[1.0, 5, 9, 2], [2, 4, 1, 3], [3, 6, 2, 9]]))
    assert verdict.weights.tolist() == [0.25, 0.5, 0.25]
    assert verdict.weights_are_shares
    assert not verdict.judges_clients


@pytest.mark.parametrize(
    ("dtype", "offset", "spread", "outlier"),
    [("f8", 1e4, 1e-4, 0), ("f8", 1e4, 1e-4, -1e4), ("f8", 0, 1, 1e30), ("f4", 0, 1, 1e30), ("f4", 1, 1e-3, -3e38)],
)
@pytest.mark.parametrize("seed", range(4))
def test_distances_survive_offsets_and_enormous_rows(seed, dtype, offset, spread, outlier):
    updates = (offset + spread * rows(seed, 11, 400)).astype(dtype)
    # An outlier at -offset has a typical norm, so it can be mistaken for a central row.
    updates[np.argsort(np.linalg.norm(updates, axis=1))[5]] *= -1 if outlier == -offset != 0 else 1
    if abs(outlier) > 1e20:
        updates[seed] = outlier
    exact = updates.astype("f8")
    scores = np.sort(cdist(exact, exact, "sqeuclidean"), axis=1)[:, 1:8].sum(axis=1)
    verdict = make_defense("multi_krum", f=2, m=4)(updates)
    assert verdict.selected == sorted(np.argsort(scores)[:4])
    np.testing.assert_allclose(verdict.scores, scores, rtol=1e-4)
    median = make_defense("geometric_median", eps=1e-12, tol=1e-12, max_iter=2000)(updates).aggregate
    np.testing.assert_allclose(median, plain_weiszfeld(exact), atol=1e-3 * spread, rtol=0)


def test_krum_gives_a_tie_to_the_lowest_id():
    updates = rows(0, 9, 5000, "f4")
    updates[[2, 5, 7]] = 0.01 * updates[0]
    assert make_defense("krum")(updates).selected == [2]
    assert make_defense("krum")(updates, ids=range(9, 0, -1)).selected == [7]


def test_invalid_rows_lower_f():
    updates = rows(0, 9, 4)
    updates[0, 1] = np.inf
    verdict = make_defense("trimmed_mean", f=2)(updates)
    np.testing.assert_allclose(verdict.aggregate, np.sort(updates[1:], axis=0)[1:-1].mean(axis=0))


def test_dropouts_lower_f_and_then_skip_the_round():
    defend = make_defense("krum", f=3)
    assert defend(rows(0, 9, 4)).facts["f"] == 3
    fewer = defend(rows(0, 6, 4))
    assert fewer.facts["f"] == 1
    assert "lowered from 3 to 1" in fewer.warnings[0]
    skipped = defend(rows(0, 2, 4))
    assert (skipped.aggregate.tolist(), skipped.reasons) == ([0] * 4, ["round_skipped"] * 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"updates": np.ones(5)}, "one row for each client"),
        ({"updates": [[1, 2], [3]]}, "rows of one length"),
        ({"updates": np.ones((4, 2))}, "needs at least 5 clients a round, and this call has 4"),
        ({"updates": np.ones((5, 2)), "ids": [1, 1, 2, 3, 4]}, "5 different ids"),
        ({"updates": np.ones((5, 2)), "sizes": [1, 2, 3, 4, -1]}, "not negative"),
        ({"updates": np.ones((5, 2)), "params": np.ones(3)}, "params: Give 2 values"),
    ],
)
def test_a_bad_call_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        make_defense("krum", f=1)(**arguments)

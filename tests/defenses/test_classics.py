import dp_accounting
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import fldash
from fldash import make_defense
from fldash.defenses.rules import encrypted
from fldash.kernels import order
from tests.helpers import assert_close, records, small

RNG = np.random.default_rng(0)


@given(arrays(np.int8, (7, 5), elements=st.integers(-3, 3)), st.integers(4, 7))
def test_the_values_nearest_the_median_are_those_of_a_stable_sort(values, keep):
    nearest = np.argsort(np.abs(values - np.median(values, axis=0)), axis=0, kind="stable")[:keep]
    mean, _ = order.mean_around_median(torch.tensor(values, dtype=torch.float64), keep)
    assert_close(mean, np.take_along_axis(values, nearest, axis=0).mean(0), 1e-12)


def test_the_spectral_filter_matches_a_plain_svd():
    updates = RNG.normal(size=(11, 300)) * RNG.uniform(1, 2, (11, 1))
    left = list(range(11))
    for _ in range(4):
        centered = updates[left] - updates[left].mean(0)
        left.pop(int(np.argmax((centered @ np.linalg.svd(centered)[2][0]) ** 2)))
    assert make_defense("spectral_filter", f=4)(updates).selected == left


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name",
    ["bulyan", "huber", "median_of_means", "spectral_filter", "centered_clipping", "beta_reputation", "arc", "stack"],
)
def test_an_enormous_row_moves_a_robust_rule_only_a_little(name, dtype):
    updates = (1 + RNG.normal(0, 0.1, (12, 400))).astype(dtype)
    updates[3] = 1e30
    assert np.abs(make_defense(name)(updates).aggregate - 1).max() < 0.5


def test_reputation_falls_and_recovers():
    defend, updates = make_defense("beta_reputation", decay=1), np.ones((5, 3))
    weights = [defend(updates * [[sign], [1], [1], [1], [1]]).weights[0] for sign in (-1, -1, -1, -1, 1, 1)]
    assert weights == [0, 0, 0, 0, 0, 3 / 8]


def context():
    x = RNG.normal(size=(100, 2))
    return fldash.ServerContext(torch.nn.Linear(2, 2, bias=False), x, x[:, 0] < 0)


HELPFUL = np.array([1.0, 0, -1, 0]) + RNG.normal(0, 0.01, (9, 4))
HARMFUL = HELPFUL * np.array([-5, *[1] * 8])[:, None]


def test_strikes_ban_a_client_until_it_has_worked_them_off():
    defend = make_defense("loss_buffer", context=context(), buffer=2)
    reasons = [defend(updates).reasons[0] for updates in (HARMFUL, HELPFUL, HARMFUL, HARMFUL, HELPFUL, HELPFUL)]
    assert reasons == ["high_loss", "kept", "high_loss", "high_loss", "banned", "kept"]


@pytest.mark.parametrize("metric", ["loss", "error", "union"])
def test_validation_rejects_the_update_that_hurts(metric):
    verdict = make_defense("validation_reject", context=context(), f=1, base="fedavg", metric=metric)(HARMFUL)
    assert 0 not in verdict.selected
    assert_close(verdict.aggregate, HARMFUL[verdict.selected].mean(0), 1e-12)


@pytest.mark.parametrize(("rows", "trim"), [(2, 0), (4, 1), (9, 0), (9, 2), (9, 3), (40, 12)])
def test_trimmed_means_without_each_row_match_a_loop(rows, trim):
    matrix = np.random.default_rng(rows).normal(size=(rows, 200)).astype(np.float32)
    matrix[:, :80] = matrix[:, :80].round()
    matrix[: trim + 1, 60:100] = 1e30
    matrix[-trim - 1 :, 100:120] = -1e30
    others = [np.sort(np.delete(matrix, row, axis=0).astype(float), axis=0) for row in range(rows)]
    expected = [ordered[trim : rows - 1 - trim].mean(axis=0) for ordered in others]
    means = order.trimmed_means_without_each(torch.from_numpy(matrix), trim)
    np.testing.assert_allclose(means, expected, rtol=1e-5, atol=1e-6)


def test_validation_scores_each_client_by_the_trimmed_mean_of_the_others():
    updates = np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)
    server = context()

    def loss(rows):
        update = torch.from_numpy(np.sort(rows, axis=0)[2:-2].mean(axis=0))
        return server.try_out(torch.zeros_like(update), update, 100)[0]

    expected = [loss(updates) - loss(np.delete(updates, row, axis=0)) for row in range(7)]
    verdict = make_defense("validation_reject", context=server, f=2)(updates)
    np.testing.assert_allclose(verdict.scores, expected, atol=1e-6)


def test_a_rule_that_needs_more_than_updates_says_so():
    with pytest.raises(fldash.InputError, match="ServerContext"):
        make_defense("loss_buffer")
    with pytest.raises(fldash.InputError, match="root_update"):
        make_defense("fltrust")(HELPFUL)


def test_privacy_noise_is_added_once_to_the_mean():
    verdict = make_defense("norm_clip", max_norm=2, noise_multiplier=3)(np.zeros((10, 50_000)))
    assert verdict.aggregate.std() == pytest.approx(3 * 2 / 10, rel=0.02)


def test_the_privacy_spent_bounds_the_exact_figure_and_gains_from_sampling():
    noisy = {"name": "norm_clip", "noise_multiplier": 8}
    spent = [record.verdict.facts["epsilon"] for record in records(defense=noisy)]
    exact = dp_accounting.get_epsilon_gaussian(8 / 2 / 4**0.5, 1e-5)  # four rounds, with twice the bound as sensitivity
    assert spent == sorted(spent)
    assert exact <= spent[-1] <= 1.15 * exact
    assert records(defense=noisy, participation=0.2)[-1].verdict.facts["epsilon"] < spent[-1] / 2
    assert "epsilon" not in make_defense("stack", stages=["krum", noisy])(HELPFUL).facts


def test_the_encrypted_mean_is_the_plain_mean():
    updates = RNG.normal(size=(5, 5000))
    assert_close(make_defense("encrypted_mean")(updates).aggregate, updates.mean(0), 1e-9)
    plain = records(defense={"name": "norm_clip", "max_norm": 0.1})[-1]
    assert_close(records(defense={"name": "encrypted_mean", "max_norm": 0.1})[-1].params, plain.params, 1e-6)


def test_the_server_cannot_decrypt_or_make_attackers_clip():
    total = encrypted.server_sum([encrypted.encrypt(np.ones(3))] * 2)
    with pytest.raises(ValueError, match="secret"):
        total.decrypt()
    (record,) = records(rounds=1, defense={"name": "encrypted_mean", "max_norm": 0.01}, attacks=["sign_flip"])
    assert (record.verdict.norms > 0.0101).tolist() == record.attacking.tolist()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(encrypted, "find_spec", lambda _: None)
    with pytest.raises(fldash.InputError, match=r"install \S+\[he\]"):
        small(defense="encrypted_mean")


def test_a_stack_of_flames_steps_is_flame():
    stacked = make_defense("stack", stages=["majority_cluster", "median_clip", "bound_noise"])
    assert np.array_equal(stacked(HARMFUL).aggregate, make_defense("flame")(HARMFUL).aggregate)


@pytest.mark.parametrize(
    ("stages", "cause"),
    [
        (["median", "nnm"], "already made one update"),
        (["bucketing", "foolsgold"], "follows single clients"),
        ([{"name": "bucketing", "s": 3}, {"name": "krum", "f": 1}], "leave 4 of 10"),
        ([], "Give 1 or more"),
    ],
)
def test_a_stack_that_cannot_work_is_refused(stages, cause):
    with pytest.raises(fldash.InputError, match=cause):
        small(defense={"name": "stack", "stages": stages})


def test_median_of_means_keeps_its_groups_when_a_client_is_absent():
    defend = make_defense("median_of_means", groups=3)
    groups = defend(HELPFUL).details["group"]
    assert defend(HELPFUL[1:], ids=range(1, 9)).details["group"].tolist() == groups[1:].tolist()


def test_later_stages_keep_what_earlier_ones_meant():
    loose = {"name": "static_clip", "max_norm": 1000}
    assert make_defense("stack", stages=["flame", loose])(HARMFUL).facts == make_defense("flame")(HARMFUL).facts
    sizes = np.arange(1, 10)
    mixed = make_defense("stack", stages=["fedavg", {"name": "bucketing", "s": 3}])(HARMFUL, sizes=sizes)
    assert_close(mixed.aggregate, np.average(HARMFUL, axis=0, weights=sizes), 1e-12)


def test_without_a_seed_the_noise_cannot_be_foreseen():
    first, second = (make_defense("norm_clip", noise_multiplier=1, seed=None)(HELPFUL).aggregate for _ in range(2))
    assert not np.array_equal(first, second)

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fldash import make_defense
from fldash.kernels import order
from tests.helpers import assert_close, records

CLIENTS, ATTACKERS, WIDTH = 20, 6, 2000


def rounds(count=8, seed=0):
    """Honest updates: one common direction, a lasting trait for each client, and noise. The last 50 numbers idle."""
    rng = np.random.default_rng(seed)
    common, traits = rng.normal(size=WIDTH), rng.normal(size=(CLIENTS, WIDTH))
    updates = common + traits + rng.normal(size=(count, CLIENTS, WIDTH))
    updates[..., -50:] *= 0.01
    return updates


def verdicts(updates, name="bulwark", **settings):
    defend = make_defense(name, **settings)
    return [defend(rows) for rows in updates]


def plain_deviation(rows):
    return np.sort(np.abs(rows - np.median(rows, axis=0)), axis=0)[len(rows) // 2]


@given(arrays(float, st.tuples(st.integers(1, 12), st.integers(1, 4)), elements=st.integers(-9, 9)))
def test_the_deviation_is_that_of_sorting_the_distances(rows):
    median, deviation = order.median_and_deviation(torch.tensor(rows))
    assert np.array_equal(median, np.median(rows, axis=0))
    assert np.array_equal(deviation, plain_deviation(rows))


def test_the_capped_mean_is_that_of_a_plain_loop():
    rows = np.random.default_rng(0).standard_cauchy((9, 30))
    limits = zip(rows.T, np.median(rows, axis=0), 2 * plain_deviation(rows), strict=True)
    want = [np.mean([min(max(x, middle - reach), middle + reach) for x in column]) for column, middle, reach in limits]
    assert_close(make_defense("winsorized_mean", width=2)(rows).aggregate, want, 1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_honest_clients_stay_in_and_keep_their_average(seed):
    updates = rounds(seed=seed)
    for rows, verdict in zip(updates, verdicts(updates), strict=True):
        assert len(verdict.selected) == CLIENTS
        assert np.linalg.norm(verdict.aggregate - rows.mean(0)) < 0.1 * np.linalg.norm(rows.mean(0))


def test_jittered_copies_are_heard_once_and_in_turns():
    updates = rounds(12)
    jitter = np.random.default_rng(1).normal(0, 0.7, (12, ATTACKERS, WIDTH))
    updates[:, :ATTACKERS] = updates[:, :1] + jitter * updates.std(axis=1, keepdims=True) / 1.4
    heard = [np.flatnonzero(verdict.weights[:ATTACKERS]).tolist() for verdict in verdicts(updates)[4:]]
    assert {len(copies) for copies in heard} == {1}
    assert len({copies[0] for copies in heard}) > 1


def test_copying_an_honest_client_does_not_silence_it():
    updates = rounds()
    updates[:, :ATTACKERS] = updates[:, -1:]
    assert_close(verdicts(updates)[-1].aggregate, verdicts(updates[:, ATTACKERS:])[-1].aggregate, 0.05)


@pytest.mark.parametrize("start", [0, 5])
def test_reversed_updates_are_left_out(start):
    updates = rounds(10)
    updates[start:, :ATTACKERS] *= -1
    assert verdicts(updates)[-1].reasons == ["pulls_backward"] * ATTACKERS + ["kept"] * (CLIENTS - ATTACKERS)


def test_a_client_that_stops_attacking_is_let_back_in():
    updates = rounds(20)
    updates[:5, 0] *= -1
    weights = [verdict.weights[0] for verdict in verdicts(updates)]
    assert (weights[4], weights[-1]) == (0, 1)


def test_a_shared_trigger_is_left_out_at_once_but_a_lone_oddity_is_only_capped():
    shared, lone = rounds(), rounds()
    shared[-1, :2, -50:] += 3
    lone[:, 0, -50:] += 3
    assert verdicts(shared)[-1].reasons == ["oversteps_together"] * 2 + ["kept"] * (CLIENTS - 2)
    verdict = verdicts(lone)[-1]
    assert verdict.weights[0] == 1
    assert np.abs(verdict.aggregate[-50:]).max() < 0.05  # a plain average has 0.15


def test_a_majority_stays_in_when_all_clients_train_numbers_of_their_own():
    trained = np.arange(WIDTH) % 5 == np.arange(CLIENTS)[:, None] % 5
    assert len(verdicts(rounds() * trained)[-1].selected) == CLIENTS


def test_the_attack_that_knows_it_gets_in_where_plain_reversal_does_not():
    def share_heard(attack):
        setup = {"clients": 20, "rounds": 8, "data.partition": "dirichlet", "defense": "bulwark"}
        played = records(setup, attacks=[{"name": attack, "clients": 6}])
        return np.mean([record.verdict.weights[record.attacking] > 0 for record in played])

    assert share_heard("blend_in") > 0.7
    assert share_heard("sign_flip") < 0.2

import numpy as np
import pytest
import torch

from fldash.engine.plan import preflight
from fldash.engine.simulation import Simulation
from tests.helpers import small


def sent(disguise=None, round=1, **attack):
    attack = {"name": "backdoor", "clients": 3, "trigger": "blend", "disguises": [disguise] * bool(disguise)} | attack
    simulation = Simulation(preflight(small(attacks=[attack])))
    with torch.no_grad():
        rows = simulation.arrivals(round).rows.numpy()
    attackers = np.isin(range(10), simulation.plan.population.members[0])
    return rows[attackers], rows[~attackers]


@pytest.mark.parametrize(("rotate", "acting"), [(False, 0), (True, 2)])
def test_alone_one_attacker_acts_and_the_others_behave(rotate, acting):
    (poisoned, _), (expected, _) = sent(round=2), sent(round=2, start=3)
    expected[acting] += 3 * (poisoned[acting] - expected[acting])
    np.testing.assert_allclose(sent({"name": "alone", "rotate": rotate, "boost": 3}, round=2)[0], expected, atol=1e-5)


def test_common_inputs_leave_little_outside_the_honest_updates_strongest_directions():
    behaving, honest = sent(start=3)
    weakest = np.linalg.svd(honest[:, : 16 * 64].reshape(-1, 64)).Vh[20:]

    def share_outside(rows):
        apart = (rows - behaving)[:, : 16 * 64].reshape(-1, 64)
        return np.linalg.norm(apart @ weakest.T) / np.linalg.norm(apart)

    assert share_outside(sent({"name": "common_inputs", "directions": 8})[0]) < share_outside(sent()[0]) / 10

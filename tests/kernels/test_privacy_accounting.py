import dp_accounting as dp
import pytest

from fldash.kernels import privacy


@pytest.mark.parametrize(
    ("noise", "drawn", "rounds"), [(0.05, 100, 1), (4, 100, 30), (0.3, 20, 5), (1, 1, 1000), (2, 10, 30), (4, 30, 200)]
)
def test_epsilon_is_that_of_googles_accountant(noise, drawn, rounds):
    event = dp.GaussianDpEvent(noise)
    event = dp.SampledWithoutReplacementDpEvent(100, drawn, event) if drawn < 100 else event
    accountant = dp.rdp.RdpAccountant(neighboring_relation=dp.NeighboringRelation.REPLACE_ONE).compose(event, rounds)
    assert privacy.epsilon(noise, drawn / 100, rounds, 1e-5) == pytest.approx(accountant.get_epsilon(1e-5), rel=1e-4)

import pytest

from fldash.results.left_out import LeftOut, over_all_rounds
from tests.helpers import small, sql, stored

FLIPPERS = [{"name": "sign_flip", "clients": 2}]


def test_all_rounds_include_the_warm_up(store, home):
    run = stored(store, small(rounds=8, defense="fedmdd", attacks=FLIPPERS))
    [(caught,)] = sql(home, "select count(*) from client_rounds where attacking and not selected")
    [(wronged,)] = sql(home, "select count(*) from client_rounds where not attacking and not selected")
    rates = over_all_rounds(store, [run.id])[run.id]
    assert rates == pytest.approx((caught / 16, wronged / 64))
    assert 0 < rates.attackers < run.final["tpr"]


def test_rates_of_many_runs_come_at_once_and_are_none_where_they_mean_nothing(store):
    krum = stored(store, small(defense="krum", attacks=FLIPPERS))
    median = stored(store, small(defense="median", attacks=FLIPPERS))
    peaceful = stored(store, small(defense="krum"))
    assert over_all_rounds(store, [krum.id, median.id, peaceful.id]) == {
        krum.id: LeftOut(krum.final["tpr"], krum.final["fpr"]),
        median.id: LeftOut(None, None),
        peaceful.id: LeftOut(None, 0.9),
    }
    assert over_all_rounds(store, []) == {}

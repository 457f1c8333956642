import pytest

from fldash.runs.identity import revisions
from tests.release import golden

CASES, RECORDED = golden.cases(), golden.recorded()


@pytest.mark.parametrize("name", sorted(CASES.keys() | RECORDED.keys()))
def test_numbers_move_only_with_a_revision(name):
    assert revisions(CASES[name]) == RECORDED[name]["revisions"], "Run python -m scripts.record_golden"
    assert not golden.moved(golden.measure(CASES[name]), RECORDED[name]), "If that is meant, raise a revision"


def test_a_slight_change_in_a_rule_is_noticed():
    noisier = CASES["flame"].changed({"defense.noise_lambda": 0.0011})
    assert "model" in golden.moved(golden.measure(noisier), RECORDED["flame"])

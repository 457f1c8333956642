import pytest

from tests.release import golden

CASES, RECORDED = golden.cases(), golden.recorded()


@pytest.mark.parametrize("name", sorted(CASES.keys() | RECORDED.keys()))
def test_numbers_move_only_with_a_revision(name):
    assert not golden.moved(golden.measure(CASES[name]), RECORDED[name])

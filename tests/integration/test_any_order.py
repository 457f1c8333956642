"""The test of the same name in tests/runs, on more orders than the quick suite has time for."""

from hypothesis import seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.runs import test_any_order as quick


def test_nothing_is_lost_or_changed_in_silence_in_more_orders():
    longer = settings(quick.TestHome.settings, max_examples=20)
    run_state_machine_as_test(seed(0)(quick.Home), settings=longer)

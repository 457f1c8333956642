import pytest

from fldash.charts.arena import _cell_text


@pytest.mark.parametrize(
    ("harm", "note", "shown"), [(-1e-4, "", "0.0%"), (-0.012, "", "−1.2%"), (0.5, "why", "50.0%*")]
)
def test_a_narrow_cell_shows_a_sign_only_on_a_figure_that_is_not_zero(harm, note, shown):
    assert _cell_text(harm, "", note, has_room=False) == shown

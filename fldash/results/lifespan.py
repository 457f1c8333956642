"""How a targeted attack's success rose and fell. The final figure alone hides a backdoor that worked for a while."""

from typing import NamedTuple

from fldash.results.judgment import SERIOUS_HARM
from fldash.results.stored_run import StoredRun


class Course(NamedTuple):
    peak: float
    peak_round: int
    final: float
    rounds_to_fade: int | None
    """From the peak until it stays under half of that. None if it has not faded."""

    @property
    def has_fallen(self) -> bool:
        """By enough that the final figure does not tell the story."""
        return self.peak - self.final > SERIOUS_HARM


def course(stored: StoredRun, attack: int, clean: StoredRun | None = None) -> Course | None:
    """Of the attack at this place in the list, if it has a success rate.

    A young model gives any answer by error. So with `clean`, the peak is where the run is furthest above that control.
    """
    success = _success(stored, attack)
    if not success:
        return None
    by_error = _success(clean, attack) if clean else {}
    peak_round = max(success, key=lambda round: success[round] - by_error.get(round, 0))
    peak, last_round = success[peak_round], max(success)
    if peak - by_error.get(peak_round, 0) <= SERIOUS_HARM and by_error:
        return Course(success[last_round], last_round, success[last_round], None)
    last_high = max(round for round, value in success.items() if value >= peak / 2)
    faded = min((round for round in success if round > last_high), default=None)
    return Course(peak, peak_round, success[last_round], faded and faded - peak_round)


def _success(stored: StoredRun, attack: int) -> dict[int, float]:
    by_round = stored.rounds["success_by_attack"].to_dict()
    return {round: rate for round, rates in by_round.items() if (rate := rates.get(str(attack))) is not None}

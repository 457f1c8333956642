"""How many updates a defense left out over all rounds, a warm-up included. Defenses are compared by these rates.

The stored `tpr` and `fpr` count only the rounds in which the defense judged clients, which flatters one that waits.
"""

from collections.abc import Collection
from typing import NamedTuple

from fldash.runs import RunStore
from storage import rounds


class LeftOut(NamedTuple):
    """Shares of updates. None if there was no such update, or if the rule never judged a client as a whole."""

    attackers: float | None
    honest: float | None


def over_all_rounds(store: RunStore, run_ids: Collection[int]) -> dict[int, LeftOut]:
    """For each of these runs, over its recorded rounds."""
    with store.database.read() as connection:
        counts = rounds.left_out_counts(connection, run_ids)
    rates = {(run_id, attacking): left_out / updates for run_id, attacking, updates, left_out in counts}
    return {run_id: LeftOut(rates.get((run_id, True)), rates.get((run_id, False))) for run_id in run_ids}

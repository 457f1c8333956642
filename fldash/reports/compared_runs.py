"""A comparison of runs, for the report and as a file. `baseline` holds the ids of the pinned runs, if any."""

from collections.abc import Sequence
from typing import Any

from fldash.charts.comparison import METRICS, curve
from fldash.charts.convergence import gap_by_gradients
from fldash.reports.exports import csv_bytes
from fldash.results import best_group, comparison, comparison_table, convergence, lifespan
from fldash.results.comparison_notices import notices
from fldash.results.stored_run import StoredRun
from fldash.runs import RunStore


def section(runs: Sequence[StoredRun], baseline: Sequence[int]) -> dict[str, Any]:
    groups = comparison.grouped(runs)
    return {
        "best": " ".join(best_group.sentences(groups)),
        "outcomes": comparison_table.outcomes(groups, comparison.baseline_among(groups, baseline)),
        "note": comparison_table.NOTE,
        "notices": notices(groups),
        "curves": [curve(groups, metric) for metric in METRICS],
        "gap_by_gradients": gap_by_gradients(convergence.of_groups(groups)),
        "courses": comparison_table.courses(groups),
        "courses_note": lifespan.DEFINITIONS,
        "differences": comparison.differences(groups),
    }


def table_csv(store: RunStore, run_ids: Sequence[int], baseline: Sequence[int]) -> bytes:
    groups = comparison.grouped([StoredRun(store, store.get(run_id)) for run_id in run_ids])
    return csv_bytes(comparison_table.numbers(groups, comparison.baseline_among(groups, baseline)))

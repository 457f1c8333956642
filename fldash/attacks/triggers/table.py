"""A backdoor's trigger in a table: one value in one column."""

from contextlib import suppress
from functools import lru_cache

import numpy as np

from fldash.attacks.base import MAX_FACTOR
from fldash.core.errors import InputError, Problem, unknown
from fldash.data import Dataset
from fldash.data.table_column import Column

DEVIATIONS = 5
SAMPLE_ROWS = 10_000


def _column(data: Dataset, name: str | None) -> Column:
    columns = data.table_columns
    if name is None:
        return max(columns, key=lambda column: len(np.unique(data.train_x[:SAMPLE_ROWS, column.start])))
    if matches := [column for column in columns if column.name.casefold() == name.strip().casefold()]:
        return matches[0]
    raise InputError(unknown("column", "column", name, [column.name for column in columns]))


@lru_cache(maxsize=8)
def table_trigger(data: Dataset, name: str | None, value: float | str | None) -> tuple[slice, np.ndarray]:
    """The features to set, and their raw values."""
    column = _column(data, name)
    usual = data.train_x[:, column.features]
    values = np.zeros(usual.shape[1])
    if column.categories is not None:
        known = [category.casefold() for category in column.categories]
        wanted = f"{value:.15g}" if isinstance(value, float) else str(value).strip().casefold()
        if not known or (value is not None and wanted not in known):
            raise InputError(unknown("value", "category", wanted, column.categories))
        rarest = usual[:, : len(known)].sum(0).argmin()
        values[rarest if value is None else known.index(wanted)] = 1
    elif value is None:
        values[0] = usual[:, 0].mean(dtype=float) + DEVIATIONS * (usual[:, 0].std(dtype=float) or 1)
    else:
        values[0] = np.nan
        with suppress(ValueError):
            values[0] = float(value)
        if not abs(values[0]) < MAX_FACTOR:
            raise InputError(Problem("value", f"The column '{column.name}' holds numbers, and '{value}' is none."))
    return column.features, values

"""Typed columns as a model's inputs. All that is learned from the data is learned from the training rows."""

import numpy as np
import pandas as pd

from fldash.core import limits
from fldash.core.errors import InputError
from fldash.data.table_column import Column

MOST_CATEGORIES = 50


def _encoded(column: Column, values: pd.Series) -> np.ndarray:
    """[rows, its features]."""
    features = [values == category for category in column.categories or ()]
    if column.categories is None:
        features.append(values.fillna(column.fill))
    if column.marks_missing:
        features.append(values.isna())
    return np.array(features, dtype=np.float32).reshape(-1, len(values)).T


def _fitted(name: str, start: int, training: pd.Series) -> Column:
    has_gaps = bool(training.isna().any() and training.notna().any())
    if training.dtype == float:
        return Column(name, start, None, float(training.median()) if training.notna().any() else 0.0, has_gaps)
    counts = training.value_counts(sort=False)
    common = counts[counts > 1].sort_values(ascending=False, kind="stable").index[:MOST_CATEGORIES]
    return Column(name, start, counts.index[counts.index.isin(common)].tolist(), None, has_gaps)


def encode(typed: dict[str, pd.Series], is_training: np.ndarray) -> tuple[np.ndarray, list[Column]]:
    columns, width = [], 0
    for name, values in typed.items():
        columns.append(_fitted(name, width, values[is_training]))
        width = columns[-1].features.stop
    if not width:
        advice = " No value comes twice in the others. If one holds texts, say so (--text)." if typed else ""
        raise InputError(f"No column is left to learn from, besides the label and the site.{advice}")
    if width * len(is_training) > limits.IMPORTED_VALUES:
        cause = f"Encoded, the table would have {width:,} features in {len(is_training):,} rows."
        raise InputError(f"{cause} The limit is {limits.IMPORTED_VALUES:,} values. Ignore columns of many categories.")
    x = np.empty((len(is_training), width), dtype=np.float32)
    for column in columns:
        x[:, column.features] = _encoded(column, typed[column.name])
    return x, [column for column in columns if column.features.stop > column.start]

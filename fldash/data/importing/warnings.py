"""What would make results on a table misleading."""

import re

import numpy as np
import pandas as pd

from fldash.data.importing import listing
from fldash.data.importing.encoding import MOST_CATEGORIES
from fldash.data.table_column import Column

FEW_ROWS = 30
RARE_CLASS = 5
SAMPLE_ROWS = 20_000
GIVES_AWAY = 0.98
ID_NAME = re.compile(r"(^|[\W_])(id|no|nr|num|number|key|index|mrn|uuid)($|[\W_])|^column \d+$", re.IGNORECASE)


def _is_id(name: str, values: pd.Series) -> bool:
    given = values.dropna()
    if len(given) < 10:
        return False
    distinct = given.nunique() / len(given)
    if values.dtype != float:
        return distinct > 0.5
    is_named = bool(ID_NAME.search(re.sub("([a-z])([A-Z])", r"\1 \2", name)))
    counts_up = distinct == 1 and (given.is_monotonic_increasing or np.ptp(given) < 1.5 * len(given))
    return bool((given % 1 == 0).all() and (counts_up or (is_named and distinct > 0.2)))


def about_columns(typed: dict[str, pd.Series]) -> list[str]:
    warnings = []
    for name, values in typed.items():
        if values.isna().all():
            warnings.append(f"“{name}” has no values.")
        elif _is_id(name, values):
            warnings.append(f"“{name}” looks like an id: most rows have a value of their own. Consider ignoring it.")
        elif values.dtype != float and values.nunique() > MOST_CATEGORIES:
            count = f"{values.nunique():,} categories"
            warnings.append(f"“{name}” has {count}. Only the {MOST_CATEGORIES} most common are told apart.")
    return warnings


def about_leaks(x: np.ndarray, y: np.ndarray, columns: list[Column]) -> list[str]:
    """For each column by itself, how well a few cuts through it find the label."""
    from sklearn.tree import DecisionTreeClassifier

    if len(y) < FEW_ROWS:
        return []
    rows = np.random.default_rng(0).permutation(len(y))[:SAMPLE_ROWS]
    x, y = x[rows], y[rows]
    weights = 1 / np.bincount(y)[y]
    warnings = []
    for column in columns:
        tree = DecisionTreeClassifier(max_leaf_nodes=2 * len(np.unique(y)) + 1, random_state=0)
        if tree.fit(x[:, column.features], y, weights).score(x[:, column.features], y, weights) >= GIVES_AWAY:
            advice = "Ignore it, unless it is really known before the label is."
            warnings.append(f"“{column.name}” by itself gives the label away. {advice}")
    return warnings


def about_sites(counts: pd.DataFrame, *, has_sites: bool) -> list[str]:
    """`counts` is [sites, classes]."""
    cases = {f"Classes with under {RARE_CLASS} rows": counts.columns[counts.sum() < RARE_CLASS]}
    if has_sites:
        present = (counts > 0).sum(axis=1)
        is_tiny = counts.sum(axis=1) < FEW_ROWS
        cases |= {
            f"Tiny sites, of under {FEW_ROWS} rows, whose figures are rough": counts.index[is_tiny],
            "Sites with one class only, which a defense may take for attackers": counts.index[present == 1],
            "Sites that lack some class": counts.index[(present > 1) & (present < counts.shape[1])],
        }
    return [f"{case}: {listing.some(names.tolist())}." for case, names in cases.items() if len(names)]

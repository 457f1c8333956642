"""What would make results on a table misleading."""

import re
from collections.abc import Iterator
from warnings import catch_warnings

import numpy as np
import pandas as pd

from fldash.data.importing import cells, listing
from fldash.data.importing.encoding import MOST_CATEGORIES
from fldash.data.importing.numbers import FEW_VALUES
from fldash.data.importing.table import Table
from fldash.data.table_column import Column

FEW_ROWS = 30
RARE_CLASS = 5
SAMPLE_ROWS = 20_000
GIVES_AWAY = 0.98
MISSING_CODE = re.compile(r"-1|-9|-?(9{2,}[78]?(\.9+)?|8{3,}|7{3,})|-32768|-200")
ID_NAME = re.compile(r"(^|[\W_])(id|no|nr|num|number|key|index|mrn|uuid)($|[\W_])|^column \d+$", re.IGNORECASE)


def _is_id(name: str, values: pd.Series) -> bool:
    if values.dtype != float:
        return values.count() >= 10 and values.nunique() > values.count() / 2
    given = values.to_numpy()[values.notna().to_numpy()]
    if len(given) < 10 or (given != np.round(given)).any():
        return False
    distinct = len(pd.unique(given)) / len(given)
    is_named = bool(ID_NAME.search(re.sub("([a-z])([A-Z])", r"\1 \2", name)))
    counts_up = distinct == 1 and ((np.diff(given) > 0).all() or np.ptp(given) < 1.5 * len(given))
    return bool(counts_up or (is_named and distinct > 0.2))


def _is_prose(values: pd.Series) -> bool:
    if values.dtype == float or values.nunique() <= values.count() / 2:
        return False
    return bool(np.median([text.count(" ") for text in values.cat.categories[:1000]]) >= 3)


def _about_outliers(name: str, values: np.ndarray, table: Table) -> Iterator[str]:
    """A code for "missing" stands far off at one end. So does a total that was not known for one."""
    given = values[~np.isnan(values)]
    for end in dict.fromkeys((given.min(), given.max())):
        others = given[given != end]
        if len(others) < 3:
            continue
        gap, span = np.abs(others - end).min(), np.ptp(others)
        if end == 0:
            is_code = gap > others.std() and others.min() > 0 and len(np.unique(others)) > 2 * FEW_VALUES
        else:
            is_code = bool(MISSING_CODE.fullmatch(cells.shown(end))) and gap > span > 0
        is_vast = len(others) >= FEW_ROWS and len(others) + 1 == len(given) and gap > 10 * span > 0
        if is_code or is_vast:
            rest = f"all others are from {others.min():g} to {others.max():g}"
            cause = f"“{name}” is {cells.shown(end)} in {table.places(values == end)}, and {rest}."
            advice = f"If that means missing, name {name}={cells.shown(end)} as a missing value (--missing)."
            yield (
                f"{cause} {advice}"
                if is_code
                else f"{cause} {advice} If the row is no case, leave it out (--skip-row)."
            )


def about_columns(typed: dict[str, pd.Series], dates: list[str], table: Table) -> list[str]:
    warnings = []
    for name, values in typed.items():
        if not values.count():
            warnings.append(f"“{name}” has no values.")
        elif _is_prose(values):
            warnings.append(f"“{name}” looks like free text. To learn from its words, name it as the text (--text).")
        elif name not in dates and _is_id(name, values):
            warnings.append(f"“{name}” looks like an id: most rows have a value of their own. Consider ignoring it.")
        elif values.dtype != float and values.nunique() > MOST_CATEGORIES:
            count = f"{values.nunique():,} categories"
            warnings.append(f"“{name}” has {count}. Only the {MOST_CATEGORIES} most common are told apart.")
        if values.dtype == float and values.count() and name not in dates:
            warnings += _about_outliers(name, values.to_numpy(), table)
    return warnings


def about_leaks(x: np.ndarray, y: np.ndarray, training: np.ndarray, columns: list[Column]) -> list[str]:
    """For each column by itself, how well a few cuts through the training rows find the label."""
    if len(training) < FEW_ROWS:
        return []
    rows = training[np.random.default_rng(0).permutation(len(training))[:SAMPLE_ROWS]]
    x, y = x[rows], y[rows]
    sizes = np.bincount(y)
    classes = int(np.count_nonzero(sizes))
    leaves = 2 * classes + 1
    most_errors = (1 - GIVES_AWAY) * classes * sizes.max()
    warnings = []
    for column in columns:
        own = x[:, column.features]
        # A leaf's rows lie together once sorted, so the label changes only between leaves and around errors.
        if own.shape[1] == 1 and np.count_nonzero(np.diff(y[np.argsort(own[:, 0])])) > leaves + 2 * most_errors:
            continue
        if _tree_score(own, y, 1 / sizes[y], leaves) >= GIVES_AWAY:
            advice = "Ignore it, unless it is really known before the label is."
            warnings.append(f"“{column.name}” by itself gives the label away. {advice}")
    return warnings


def _tree_score(x: np.ndarray, y: np.ndarray, weights: np.ndarray, leaves: int) -> float:
    from sklearn.tree import DecisionTreeClassifier  # takes a second

    with catch_warnings(action="ignore", category=UserWarning):  # of many classes, which is said in other words
        tree = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0).fit(x, y, weights)
    return float(np.average(tree.predict(x) == y, weights=weights))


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

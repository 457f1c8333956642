"""From what was read and the user's choices to a data set, with an account of every row."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fldash.core.errors import InputError, Problem
from fldash.data.download import Progress
from fldash.data.imported_files import Imported
from fldash.data.importing import cells, joining, listing, missing, samples, targets, warnings
from fldash.data.importing.choices import Choices
from fldash.data.importing.columns import ColumnParser
from fldash.data.importing.encoding import encode
from fldash.data.importing.reading import Part, silent
from fldash.data.importing.table import Table

__all__ = ["Choices", "prepare"]

TEST_EVERY = 5


class _Roles(NamedTuple):
    """What each column is for."""

    label: str
    site: str | None
    text: str | None
    others: list[str]
    coded: set[str]


def _roles(table: Table, choices: Choices) -> _Roles:
    label = table.column(choices.label, "label") if choices.label else table.label
    if label is None:
        raise InputError(
            Problem("label", f"Name the column to predict (--label). There are: {listing.some(table.names)}.")
        )
    own_site = None if label == table.site else table.site  # a file or an upper folder can be a class
    site = table.column(choices.site, "site") if choices.site else own_site
    text = table.column(choices.text, "text") if choices.text else None
    if label == site:
        raise InputError(Problem("site", "The label and the site must be different columns."))
    if text and (text in (label, site) or table.images is not None):
        raise InputError(Problem("text", "The text must be a column of a table, other than the label and the site."))
    if choices.skip_sites and not site:
        raise InputError(Problem("skip-site", "There are no sites. Name their column (--site)."))
    unused = {label, site, text, *table.verbatim, *(table.column(name, "ignore") for name in choices.ignore)}
    # In order of name, so that the order of the file's columns does not matter.
    others = sorted((name for name in table.names if name not in unused), key=cells.key)
    coded = table.coded | {table.column(name, "categories") for name in choices.categories}
    return _Roles(label, site, text, others, coded)


def _test_rows(site: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A fifth of each site, with its own mix of classes. Any site of two rows or more has some on both sides."""
    order = np.lexsort((np.random.default_rng(0).permutation(len(y)), y, site))
    sizes = np.bincount(site)
    place = np.arange(len(y)) - (np.cumsum(sizes) - sizes)[site[order]]
    is_test = np.zeros(len(y), dtype=bool)
    is_test[order] = place % TEST_EVERY == np.clip(sizes - 1, 1, TEST_EVERY // 2)[site[order]]
    if not is_test.any():
        raise InputError("There are too few rows to keep any for testing.")
    return is_test


def _features(
    parser: ColumnParser, roles: _Roles, y: np.ndarray, site: np.ndarray, is_test: np.ndarray, progress: Progress
) -> tuple[np.ndarray, dict[str, Any]]:
    """A table's inputs, and their part of the description."""
    typed = {}
    for done, name in enumerate(roles.others):
        progress("Reading the columns", done, len(roles.others))
        typed[name] = parser.typed(name, as_categories=name in roles.coded)
    x, columns = encode(typed, ~is_test)
    parser.table.warnings += warnings.about_columns(typed, parser.dates, parser.table)
    parser.table.warnings += warnings.about_leaks(x, y, np.flatnonzero(~is_test), columns)
    gaps = {name: values.isna().to_numpy() for name, values in typed.items()}
    return x, {
        "columns": [asdict(column) for column in columns],
        "dates": parser.dates,
        "missing_by_site": np.bincount(site, sum(gaps.values())).astype(int).tolist(),
        "missing_by_column": {name: int(is_gap.sum()) for name, is_gap in gaps.items()},
    }


def prepare(parts: Sequence[Part], choices: Choices, progress: Progress = silent) -> Imported:
    progress("Looking for the table", 0, 1)
    table = joining.table_of(parts, choices)
    roles = _roles(table, choices)
    codes = missing.codes(table, choices.missing)
    sites = pd.Series("All rows", range(len(table)), dtype="category")
    if roles.site:
        sites = targets.sites(ColumnParser(table, choices, codes), roles.site)
    if choices.skip_sites:
        is_kept = targets.without_sites(sites, choices.skip_sites, table)
        table, sites = table.only(is_kept), sites[is_kept].reset_index(drop=True)

    labels = targets.labels(ColumnParser(table, choices, codes), roles.label, choices.threshold)
    is_labeled = labels.notna().to_numpy()
    if not is_labeled.all():
        table.warnings.append(f"No label is given in {table.places(~is_labeled)}, so they cannot be used.")
    table, labels = table.only(is_labeled), labels[is_labeled]
    sites = targets.complete(sites[is_labeled], roles.site or "", table)
    y = labels.cat.codes.to_numpy(np.int64)
    site = sites.cat.codes.to_numpy(np.int64)
    is_test = _test_rows(site, y)
    counts = pd.DataFrame(0, sites.cat.categories, labels.cat.categories)
    counts += np.bincount(site * counts.shape[1] + y, minlength=counts.size).reshape(counts.shape)

    about: dict[str, Any] = {
        "choices": choices.model_dump(),
        "rows": len(y),
        "rows_without_label": int((~is_labeled).sum()),
        "classes": labels.cat.categories.tolist(),
        "sites": sites.cat.categories.tolist() if roles.site else [],
        "peak": 1.0,
        "columns": [],
        "class_counts": counts.to_numpy().tolist(),
        "test_rows": np.bincount(site[is_test], minlength=len(counts)).tolist(),
        "missing_by_site": [0] * len(counts),
        "missing_by_column": {},
    }
    if table.images is not None:
        x, about["peak"] = (table.images, table.peak) if table.peak else samples.pictures(table.images)
    elif roles.text:
        x, about["is_text"] = samples.texts(table, roles.text), True
        if roles.others:
            table.notes.append(f"Only the text is learned from. These were left out: {listing.some(roles.others)}.")
    else:
        x, described = _features(ColumnParser(table, choices, codes), roles, y, site, is_test, progress)
        about |= described
    table.warnings += warnings.about_sites(counts, has_sites=bool(roles.site))
    about |= {"shape": list(x.shape[1:]), "notes": table.notes, "warnings": table.warnings}
    arrays = {"x": x, "y": y, "site": site}
    halves = (("train", ~is_test), ("test", is_test))
    return Imported(about, {f"{half}_{key}": array[rows] for half, rows in halves for key, array in arrays.items()})

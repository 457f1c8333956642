"""From a table and the user's choices to a data set, with an account of every row."""

from dataclasses import asdict, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from fldash.core import limits
from fldash.core.errors import InputError, Problem
from fldash.core.method import Settings
from fldash.data.imported_files import Imported
from fldash.data.importing import cells, listing, warnings
from fldash.data.importing.columns import ColumnParser, numbered
from fldash.data.importing.encoding import encode
from fldash.data.importing.reading import Table

NO_SITE = "(no site)"
TEST_EVERY = 5


class Choices(Settings):
    label: str
    threshold: float | None = None
    """Makes two classes of a number: up to this, and above it."""
    site: str | None = None
    ignore: list[str] = Field([])
    categories: list[str] = Field([])
    """Columns whose numbers are codes."""
    missing: list[str] = Field([])
    """Further values that mean "missing"."""
    decimal: Literal[".", ","] | None = None


def _labels(parser: ColumnParser, name: str, threshold: float | None) -> pd.Series:
    values = parser.typed(name)
    if threshold is not None:
        if values.dtype != float:
            raise InputError(Problem("threshold", f"A threshold needs numbers, and “{name}” holds words."))
        names = [f"{name} {side} {cells.shown(threshold)}" for side in ("up to", "above")]
        codes = np.where(values.isna(), -1, values > threshold)
        labels = pd.Series(pd.Categorical.from_codes(codes, names), values.index)
    elif (count := values.nunique()) > min(limits.CLASSES, max(10, values.count() / 2)):
        way_out = "Give a threshold to make two classes of it" if values.dtype == float else "Choose another column"
        raise InputError(Problem("label", f"“{name}” has {count:,} different values, too many for classes. {way_out}."))
    else:
        labels = numbered(values) if values.dtype == float else values
    if labels.nunique() < 2:
        cause = f"every row is “{labels.dropna().iloc[0]}”" if labels.count() else f"“{name}” has no values"
        field = "label" if threshold is None else "threshold"
        raise InputError(Problem(field, f"Two classes are needed, and {cause}."))
    return labels


def _sites(parser: ColumnParser, name: str, notes: list[str]) -> pd.Series:
    sites = parser.sites(name)
    if sites.isna().any():
        notes.append(f"No site is given in {listing.rows(sites.index[sites.isna()])}. They form the site “{NO_SITE}”.")
        sites = sites.cat.set_categories(list(dict.fromkeys([*sites.cat.categories, NO_SITE]))).fillna(NO_SITE)
    if sites.nunique() > min(limits.CLIENTS_PER_ROUND, max(2, len(sites) / 2)):
        cause = f"“{name}” has {sites.nunique():,} different values in {len(sites):,} rows"
        raise InputError(Problem("site", f"{cause}, too many for sites. Choose another column, or none."))
    return sites


def _test_rows(site: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A fifth of each site, with its own mix of classes. Any site of two rows or more has some on both sides."""
    order = np.lexsort((np.random.default_rng(0).permutation(len(y)), y, site))
    sizes = np.bincount(site)
    place = np.arange(len(y)) - (np.cumsum(sizes) - sizes)[site[order]]
    is_test = np.zeros(len(y), dtype=bool)
    is_test[order] = place % TEST_EVERY == np.clip(sizes - 1, 1, TEST_EVERY // 2)[site[order]]
    return is_test


def _pictures(images: np.ndarray) -> tuple[np.ndarray, float]:
    """As [count, channels, height, width], with the value of a pixel at full intensity."""
    if images.ndim == 3:
        images = images[:, None]
    elif images.shape[-1] in (1, 3) and images.shape[1] not in (1, 3):
        images = np.moveaxis(images, -1, 1)
    if images.shape[1] not in (1, 3):
        raise InputError(f"Pictures must have 1 or 3 channels, and these have the shape {images.shape[1:]}.")
    if not np.isfinite(images).all():
        raise InputError("Some pixels are not numbers.")
    if images.dtype != np.uint8:
        images = images.astype(np.float32) - np.float32(min(0, images.min()))
    return images, float(images.max()) or 1.0


def prepare(table: Table, choices: Choices) -> Imported:
    label = table.column(choices.label, "label")
    site_column = table.column(choices.site, "site") if choices.site else None
    ignored = {table.column(name, "ignore") for name in choices.ignore}
    coded = {table.column(name, "categories") for name in choices.categories}
    if label == site_column:
        raise InputError(Problem("site", "The label and the site must be different columns."))

    labels = _labels(ColumnParser(table, choices.decimal, choices.missing), label, choices.threshold)
    labeled = labels.notna().to_numpy()
    cautions = []
    if not labeled.all():
        cautions.append(f"No label is given in {listing.rows(labels.index[~labeled])}, so they cannot be used.")
    labels = labels.dropna()
    parser = ColumnParser(replace(table, cells=table.cells[labeled]), choices.decimal, choices.missing)
    everyone = pd.Series("All rows", labels.index, dtype="category")
    sites = _sites(parser, site_column, cautions) if site_column else everyone
    y = labels.cat.codes.to_numpy(np.int64)
    site = sites.cat.codes.to_numpy(np.int64)
    is_test = _test_rows(site, y)
    if not is_test.any():
        raise InputError("There are too few rows to keep any for testing.")

    # In order of name, so that the order of the file's columns does not matter.
    names = sorted((name for name in table.cells if name not in {label, site_column, *ignored}), key=cells.key)
    if table.images is None:
        typed = {name: parser.typed(name, as_categories=name in coded) for name in names}
        x, columns = encode(typed, ~is_test)
        peak = 1.0
        cautions += warnings.about_columns(typed) + warnings.about_leaks(x[~is_test], y[~is_test], columns)
    else:
        typed, columns = {}, []
        x, peak = _pictures(table.images[labeled])
    counts = pd.crosstab(sites, labels)
    cautions += warnings.about_sites(counts, has_sites=bool(site_column))
    gaps = pd.DataFrame({name: values.isna() for name, values in typed.items()}, labels.index)

    about: dict[str, Any] = {
        "choices": choices.model_dump(),
        "rows": len(y),
        "rows_without_label": int((~labeled).sum()),
        "classes": labels.cat.categories.tolist(),
        "sites": sites.cat.categories.tolist() if site_column else [],
        "shape": list(x.shape[1:]),
        "peak": peak,
        "columns": [asdict(column) for column in columns],
        "class_counts": counts.to_numpy().tolist(),
        "test_rows": np.bincount(site[is_test], minlength=len(counts)).tolist(),
        "missing_by_site": np.bincount(site, gaps.sum(axis=1)).astype(int).tolist(),
        "missing_by_column": {name: int(count) for name, count in gaps.sum().items()},
        "notes": list(table.notes),
        "warnings": cautions,
    }
    arrays = {"x": x, "y": y, "site": site}
    parts = (("train", ~is_test), ("test", is_test))
    return Imported(about, {f"{part}_{key}": array[rows] for part, rows in parts for key, array in arrays.items()})

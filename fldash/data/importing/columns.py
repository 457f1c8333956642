"""Telling numbers from categories, column by column."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from fldash.core.errors import InputError, Problem
from fldash.data.importing import cells
from fldash.data.importing.reading import Table

FEW_VALUES = 10
LARGEST = 1e30


class ColumnParser:
    """Gives each column as floats or as a categorical, with NaN for what is missing."""

    def __init__(self, table: Table, decimal: str | None = None, missing: Collection[str] = ()) -> None:
        self.table, self.decimal = table, decimal
        self.also_missing = {cells.key(text) for text in missing}
        self._missing = cells.MISSING | self.also_missing

    def _given(self, name: str, missing: set[str]) -> pd.Series:
        column = self.table.cells[name]
        return column[~column.str.lower().isin(missing | {f"{text}." for text in missing if text})]

    def typed(self, name: str, *, as_categories: bool = False) -> pd.Series:
        column = self.table.cells[name]
        if column.dtype == float:
            values = column
        else:
            given = self._given(name, self._missing | cells.MISSING_AMONG_NUMBERS)
            values = self._numbers(name, given, strict=not as_categories) if len(given) else None
            if values is None and len(given) and not as_categories:
                values = self._dates(name, given)
            if values is None:
                return categories(self._given(name, self._missing)).reindex(column.index)
        # So that -999 also stands for -999.0.
        codes = cells.numbers(pd.Series(list(self.also_missing), dtype="str"), ".")
        values = values.mask(values.isin(codes)).reindex(column.index)
        if (huge := values.abs() > LARGEST).any():
            row = huge.idxmax()
            raise InputError(f"Column “{name}”, row {row}: {column[row]} is too large. Correct it, or leave it empty.")
        return numbered(values) if as_categories else values

    def sites(self, name: str) -> pd.Series:
        """Read as text, since "007" and "NA" can both be a site's name."""
        column = self.table.cells[name]
        if column.dtype == float:
            return numbered(column)
        names = self._given(name, self._missing - {"na"}).str.replace(r"^(\d+)[.,]0$", r"\1", regex=True)
        return categories(names).reindex(column.index)

    def _numbers(self, name: str, given: pd.Series, *, strict: bool) -> pd.Series | None:
        point = cells.numbers(given, ".")
        comma = cells.numbers(given, ",") if given.str.contains("[.,]").any() else point
        is_word = point.isna() & comma.isna()
        if is_word.any():
            if strict and is_word.mean() < 0.5 and given[~is_word].nunique() > FEW_VALUES:
                row = is_word.idxmax()
                cause = f"Column “{name}” holds numbers, but row {row} has “{given[row][:40]}”."
                raise InputError(f"{cause} Correct it, name it as a missing value, or ignore the column.")
            return None
        proven = {mark for mark, other in ((".", comma), (",", point)) if other.isna().any()}
        unclear = given[(point - comma).abs() > 0]
        mark = proven.pop() if len(proven) == 1 else self.decimal
        if mark is None and len(unclear):
            # Other columns can show that a sign is the decimal mark. That it groups thousands, only its own can.
            mark = None if proven else self._usual_mark()
            if mark is None or not unclear.str.contains(mark, regex=False).all():
                row = unclear.index[0]
                both = f"{cells.shown(point[row])} or {cells.shown(comma[row])}"
                cause = f"Column “{name}” is ambiguous: “{given[row]}” in row {row} can be {both}."
                raise InputError(Problem("decimal", f"{cause} Say whether the decimal mark is a point or a comma."))
        return comma.fillna(point) if mark == "," else point.fillna(comma)

    def _usual_mark(self) -> str | None:
        texts = self.table.cells.select_dtypes("str")
        marks = []
        for mark in ".,":
            beyond_doubt = rf"[-+]?(?:\d+{re.escape(mark)}(?:\d{{1,2}}|\d{{4,}})|0{re.escape(mark)}\d+)"
            if any(texts[name].str.fullmatch(beyond_doubt).any() for name in texts):
                marks.append(mark)
        if len(marks) > 1:
            return None
        return marks[0] if marks else self.table.decimal

    def _dates(self, name: str, given: pd.Series) -> pd.Series | None:
        readings = cells.dates(given)
        if len(readings) > 1:
            row = (readings[0] != readings[1]).idxmax()
            cause = f"Column “{name}” is ambiguous: in “{given[row]}”, row {row}, the day or the month can come first."
            raise InputError(f"{cause} Write dates as 2024-01-31, or ignore the column.")
        return readings[0] if readings else None


def categories(given: pd.Series) -> pd.Series:
    """Spellings that differ only in case are one category, under the most common of them."""
    counts = given.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spellings = counts.index.to_series()
    keys = cells.keys(spellings)
    usual = spellings.groupby(keys).first()
    in_order = sorted(usual.index, key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(20), key))
    return given.map(keys.map(usual)).astype(pd.CategoricalDtype(usual[in_order].tolist()))


def numbered(values: pd.Series) -> pd.Series:
    """Numbers as categories."""
    names = {value: cells.shown(value) for value in np.unique(values.dropna())}
    return values.map(names).astype(pd.CategoricalDtype(list(dict.fromkeys(names.values()))))

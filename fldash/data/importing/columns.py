"""Telling numbers, dates and categories apart, column by column."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fldash.core.errors import InputError, Problem
from fldash.data.importing import cells, dates, numbers
from fldash.data.importing.choices import Choices
from fldash.data.importing.missing import Code
from fldash.data.importing.numbers import FEW_VALUES
from fldash.data.importing.table import Position, Table

LARGEST = 1e30
SIGNS = {"", "$", "€", "£", "¥"}
FAR_AHEAD_DAYS = 3653
WAYS_OUT = "Correct it, name it as a missing value (--missing), or ignore the column (--ignore)."


class _Cells(NamedTuple):
    name: str
    texts: pa.Array
    """The different ones."""
    places: np.ndarray
    """Of each row's text."""
    is_given: np.ndarray
    """For each text, whether it would be more than a gap among numbers."""


class ColumnParser:
    """Gives each column as floats or as a categorical, with NaN for what is missing.

    What it had to assume goes into the table's notes and warnings.
    """

    def __init__(self, table: Table, choices: Choices, missing: list[Code]) -> None:
        self.table, self.choices, self.missing = table, choices, missing
        self.dates: list[str] = []
        self._usual_marks: dict[int, str | None] = {}

    def _codes(self, name: str) -> list[Code]:
        return [code for code in self.missing if code.column in (None, name)]

    def _missing_words(self, name: str) -> set[str]:
        return cells.MISSING | {code.key for code in self._codes(name)}

    def typed(self, name: str, *, as_categories: bool = False, is_label: bool = False) -> pd.Series:
        """The classes of a label keep their names, so "10 mg" and "2021-03" are words there."""
        column = self.table.cells[name]
        if name in self.table.verbatim:
            return categories(*cells.distinct(column), set())
        if column.type == pa.float64():
            values = column.to_numpy()
        else:
            texts, places = cells.distinct(column)
            missing = self._missing_words(name)
            own = _Cells(name, texts, places, ~cells.among(texts, missing | cells.MISSING_AMONG_NUMBERS))
            values = None
            if own.is_given.any():
                values = self._numbers(own, is_strict=not as_categories, reads_units=not (as_categories or is_label))
                if values is None and not (as_categories or is_label):
                    values = self._dates(own)
            if values is None:
                return categories(texts, places, missing)
        if codes := [code.number for code in self._codes(name)]:
            values = np.where(np.isin(values, codes), np.nan, values)
        if (is_huge := np.abs(values) > LARGEST).any():
            row = is_huge.argmax()
            cause = f"Column “{name}”, {self.table.place(row)}: {self.table.text(name, row)} is too large."
            raise InputError(f"{cause} Correct it, or leave it empty.")
        return numbered(pd.Series(values)) if as_categories else pd.Series(values, copy=False)

    def sites(self, name: str) -> pd.Series:
        """Read as text, since "007" and "NA" can both be a site's name."""
        column = self.table.cells[name]
        if column.type == pa.float64():
            return numbered(pd.Series(column.to_numpy()))
        texts, places = cells.distinct(column)
        if name in self.table.verbatim:
            return categories(texts, places, set())
        names = pc.replace_substring_regex(texts, r"^(\d+)[.,]0$", r"\1")
        return categories(names, places, self._missing_words(name) - {"na"})

    def _first(self, own: _Cells, is_meant: np.ndarray) -> str:
        """Names the first row with one of these texts."""
        return self._quoted(own.name, is_meant[own.places].argmax())

    def _quoted(self, name: str, row: Position) -> str:
        return f"{self.table.place(row)} has “{self.table.text(name, row)}”"

    def _files_with(self, is_meant: np.ndarray) -> Iterator[tuple[int, slice]]:
        """The files that have one of these rows, each with all its rows. Each site writes in its own way."""
        for file in np.unique(self.table.file_of[is_meant]):
            yield int(file), slice(*np.searchsorted(self.table.file_of, [file, file + 1]))

    def _numbers(self, own: _Cells, *, is_strict: bool, reads_units: bool) -> np.ndarray | None:
        found = numbers.read(own.texts)
        is_number = found.is_number & own.is_given
        units = set(found.units[is_number])
        if not units <= SIGNS and not (reads_units and own.is_given.sum() > 2):
            is_number &= np.isin(found.units, list(SIGNS))
            units &= SIGNS
        if (is_word := own.is_given & ~is_number).any():
            if is_strict:
                self._object_to_words(own, is_number, is_word)
            return None
        if len({unit.lower() for unit in units} - {""}) > 1:
            first = found.units[is_number & (found.units != "")][0]
            is_other = is_number & np.array([unit.lower() not in ("", first.lower()) for unit in found.units])
            cause = f"Column “{own.name}” holds numbers in {first}, but {self._first(own, is_other)}."
            if is_strict and is_number.sum() > FEW_VALUES:
                raise InputError(f"{cause} Convert them to one unit, or ignore the column (--ignore).")
            if reads_units:
                self.table.warnings.append(f"{cause} It was read as categories.")
            return None
        if not units <= SIGNS:
            self.table.notes.append(f"“{own.name}” was read as numbers, in {max(units)}.")
        point, comma = (np.where(is_number, reading, np.nan) for reading in (found.point, found.comma))
        values = np.where(np.isnan(point), comma, point)[own.places]
        if (is_unclear := (point != comma) & (point == point) & (comma == comma)).any():
            for file, rows in self._files_with(is_unclear[own.places]):
                if self._mark(own, point, comma, is_unclear, file, rows) == ",":
                    values[rows] = np.where(np.isnan(comma), point, comma)[own.places[rows]]
        return values

    def _object_to_words(self, own: _Cells, is_number: np.ndarray, is_word: np.ndarray) -> None:
        are_few = is_word[own.places].sum() < is_number[own.places].sum()
        is_varied = is_number.sum() > FEW_VALUES
        if are_few or (is_varied and is_word.sum() <= 3):
            cause = f"Column “{own.name}” holds numbers, but {self._first(own, is_word)}."
            if are_few and is_varied:
                raise InputError(f"{cause} {WAYS_OUT} If it holds codes, say so (--category).")
            advice = "If that means missing, name it as a missing value (--missing)."
            self.table.warnings.append(f"{cause} So it was read as categories. {advice}")

    def _mark(
        self, own: _Cells, point: np.ndarray, comma: np.ndarray, is_unclear: np.ndarray, file: int, rows: slice
    ) -> str:
        """The decimal mark of a file in which some cell, such as 1,234, can be read in two ways."""

        def proven(is_meant: np.ndarray) -> list[str]:
            readings = ((".", point, comma), (",", comma, point))
            return [mark for mark, this, other in readings if (is_meant & ~np.isnan(this) & np.isnan(other)).any()]

        is_here = np.bincount(own.places[rows], minlength=len(own.texts)) > 0
        marks = proven(is_here)
        if len(marks) == 1:
            return marks[0]
        if self.choices.decimal:
            return self.choices.decimal
        # Other columns can show that a sign is the decimal mark. That it groups thousands, only its own can.
        mark = None if marks else self._usual_mark(file, rows)
        if mark and pc.all(pc.match_substring(own.texts.filter(is_here & is_unclear), mark)).as_py():
            return mark
        row = rows.start + is_unclear[own.places[rows]].argmax()
        both = f"{cells.shown(point[own.places[row]])} or {cells.shown(comma[own.places[row]])}"
        cause = f"Column “{own.name}” is ambiguous: “{self.table.text(own.name, row)}” in {self.table.place(row)}"
        advice = "Say whether the decimal mark is a point or a comma."
        raise InputError(Problem("decimal", f"{cause} can be {both}. {advice}"))

    def _usual_mark(self, file: int, rows: slice) -> str | None:
        if file not in self._usual_marks:
            texts = [column[rows] for column in self.table.cells.columns if column.type != pa.float64()]
            marks = []
            for mark in ".,":
                beyond_doubt = rf"[-+−]?(?:\d+[{mark}](?:\d{{1,2}}|\d{{4,}})|0[{mark}]\d+)"
                if any(cells.matching(column, beyond_doubt).any() for column in texts):
                    marks.append(mark)
            self._usual_marks[file] = None if len(marks) > 1 else marks[0] if marks else self.table.files[file].decimal
        return self._usual_marks[file]

    def _dates(self, own: _Cells) -> np.ndarray | None:
        is_given = own.is_given[own.places]
        is_shaped = dates.look_like(own.texts) & own.is_given
        if is_shaped[own.places].sum() <= is_given.sum() / 2 or dates.are_seasons(own.texts.filter(is_shaped)):
            return None
        day_first, month_first, has_short_year = (part[own.places] for part in dates.read(own.texts))
        is_date = is_given & ~(np.isnan(day_first) & np.isnan(month_first))
        if is_date.sum() < 0.8 * is_shaped[own.places].sum():  # codes such as 12-34-56
            return None
        days = np.where(is_given, day_first, np.nan)
        for _, rows in self._files_with(is_date & (day_first != month_first)):
            if self._is_month_first(own, day_first, month_first, rows):
                days[rows] = np.where(is_given, month_first, np.nan)[rows]
        if (is_stray := is_given & np.isnan(days)).any():
            stray = self._quoted(own.name, is_stray.argmax())
            raise InputError(f"Column “{own.name}” holds dates, but {stray}. {WAYS_OUT}")
        self.dates.append(own.name)
        return self._in_their_century(own.name, days, has_short_year)

    def _is_month_first(self, own: _Cells, day_first: np.ndarray, month_first: np.ndarray, rows: slice) -> bool:
        if lead := int(np.isnan(day_first[rows]).sum()) - int(np.isnan(month_first[rows]).sum()):
            return lead > 0
        if self.choices.date_order:
            return self.choices.date_order == "mdy"
        row = rows.start + ((day_first != month_first) & ~np.isnan(day_first))[rows].argmax()
        cell = f"“{self.table.text(own.name, row)}”, {self.table.place(row)}"
        cause = f"Column “{own.name}” is ambiguous: in {cell}, the day or the month can come first."
        raise InputError(f"{cause} Say which does (--date-order dmy or mdy), or ignore the column.")

    def _in_their_century(self, name: str, days: np.ndarray, has_short_year: np.ndarray) -> np.ndarray:
        """Years of two digits are 1969 to 2068. If that puts some far ahead, as it does births, all are past."""
        is_ahead = has_short_year & (days > dates.today())
        if is_ahead.any():
            row = np.where(is_ahead, days, -np.inf).argmax()
            if days[row] > dates.today() + FAR_AHEAD_DAYS:
                days[is_ahead] = dates.century_earlier(days[is_ahead])
            cell = f"“{self.table.text(name, row)}” in {self.table.place(row)}"
            cause = f"“{name}” has years of two digits, and {cell} was taken for {dates.year_of(days[row])}."
            self.table.warnings.append(f"{cause} If that is wrong, write them with four.")
        return days


def categories(texts: pa.Array, places: np.ndarray, missing: set[str]) -> pd.Series:
    """Spellings that differ only in case are one category, under the most common of them."""
    spellings, is_given = texts.to_pylist(), ~cells.among(texts, missing)
    counts: Counter[str] = Counter()
    for spelling, count, given in zip(spellings, np.bincount(places).tolist(), is_given, strict=True):
        if given:
            counts[spelling] += count
    keys = {spelling: cells.key(spelling) for spelling in counts}
    usual: dict[str, str] = {}
    for spelling in sorted(counts, key=lambda spelling: (-counts[spelling], spelling)):
        usual.setdefault(keys[spelling], spelling)
    in_order = sorted(usual, key=lambda key: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), key), key))
    code_of = {key: code for code, key in enumerate(in_order)}
    codes = np.array([code_of[keys[spelling]] if spelling in keys else -1 for spelling in spellings])
    return pd.Series(pd.Categorical.from_codes(codes[places], [usual[key] for key in in_order]))


def numbered(values: pd.Series) -> pd.Series:
    """Numbers as categories."""
    names = {value: cells.shown(value) for value in np.unique(values.dropna())}
    return values.map(names).astype(pd.CategoricalDtype(list(dict.fromkeys(names.values()))))

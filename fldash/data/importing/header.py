"""Finding the row of column names."""

import re
from collections import Counter
from itertools import compress

import numpy as np

from fldash.core.errors import InputError, Problem
from fldash.data.importing import cells, numbers
from fldash.data.importing.grid import Grid

WITHIN = 100
NUMBER_LIKE = re.compile(r"[-+(]?[$€£¥]?[\d.,' ]*\d[.,]?(e[-+]?\d+)?[-)%]?|\d+[-/.]\d+[-/.]\d+([ t].*)?")
NOTHING = cells.MISSING | cells.MISSING_AMONG_NUMBERS


class Top:
    """The first rows of a grid, as keys."""

    def __init__(self, grid: Grid, start: int = 0) -> None:
        texts = grid.top(start + WITHIN)[start:]
        keys = {text: cells.key(text) for text in set().union(*texts)}
        self.rows = [tuple(map(keys.__getitem__, row)) for row in texts]
        self._numbers = {key for key in keys.values() if NUMBER_LIKE.fullmatch(key)}
        # Where files were joined, the row of names comes again.
        self._counts: list[Counter[str]] = [Counter(column) for column in zip(*dict.fromkeys(self.rows), strict=True)]
        lower = zip(*self.rows[len(self.rows) // 2 :], strict=True)
        self.holds_numbers = [self._are_mostly_numbers(column) for column in lower]
        self.filled = [sum(map(bool, row)) for row in self.rows]

    def _are_mostly_numbers(self, column: tuple[str, ...]) -> bool:
        given = [text for text in column if text not in NOTHING]
        return sum(text in self._numbers for text in given) > len(given) / 2

    def is_word(self, text: str) -> bool:
        return text not in cells.MISSING and text not in self._numbers

    def names_in(self, place: int) -> int:
        """How many different words in the row come nowhere else in their columns."""
        row = zip(self.rows[place], self._counts, strict=True)
        words = {text for text, counts in row if counts[text] == 1 and self.is_word(text)}
        count = sum(len(text) == 1 or not (text[0] in "[(" or numbers.UNIT.fullmatch(text)) for text in words)
        # pandas and R leave the cell above the rows' names blank.
        return count + (not self.rows[place][0] and count == self.filled[place])

    def is_only_once(self, place: int, text: str) -> bool:
        """Whether this word of the row comes nowhere else in its column."""
        return self.is_word(text) and self._counts[self.rows[place].index(text)][text] == 1

    def _over_numbers(self, place: int) -> list[str]:
        row = zip(self.rows[place], self.holds_numbers, strict=True)
        return [text for text, holds_numbers in row if holds_numbers and text not in NOTHING]

    def _recurring(self, place: int) -> int:
        row = zip(self.rows[place], self._counts, strict=True)
        return sum(counts[text] > 1 for text, counts in row if text not in NOTHING)

    def looks_like_data(self, place: int) -> bool:
        if over_numbers := self._over_numbers(place):
            return not any(map(self.is_word, over_numbers)) and not _counts_up(over_numbers)
        return self._recurring(place) >= self.filled[place] / 2

    def holds_units(self, place: int) -> bool:
        """Whether the row goes on naming the columns: with words over numbers, and nothing that a case has."""
        if place >= len(self.rows) // 2:
            return False
        row = self.rows[place]
        if self._numbers.intersection(row) or not any(map(self.is_word, compress(row, self.holds_numbers))):
            return False
        merged = sum(bool(text) and text == name for text, name in zip(row, self.rows[place - 1], strict=True))
        return self._recurring(place) <= merged


def _counts_up(texts: list[str]) -> bool:
    """Years are names of columns, and so are the 0, 1, 2 that pandas writes."""
    if len(texts) < 2 or not all(re.fullmatch(r"[0-9]{1,4}", text) for text in texts):
        return False
    values = list(map(int, texts))
    return set(np.diff(values)) == {1} and (len(values) > 3 or values[0] > 1900)


def given(grid: Grid, row: int) -> int:
    """The place in the grid of the row with this number."""
    place = int(np.searchsorted(grid.rows, row))
    if place == len(grid.rows) or grid.rows[place] != row:
        raise InputError(Problem("header", f"{grid.origin.name} has nothing in row {row}."))
    return place


def find(top: Top, label: str | None) -> int:
    """The row that holds the label's name. Failing that, or among several, the one with the most names."""
    usual = np.median(top.filled[len(top.filled) // 2 :])
    wide = [place for place, count in enumerate(top.filled) if count >= 2]
    if not wide:
        raise InputError("The file has no table of two columns or more.")
    full = [place for place in wide if top.filled[place] > usual / 2] or wide
    possible = [place for place in full if not top.looks_like_data(place)]
    wanted = cells.key(label or "")
    holding = [place for place in wide if wanted and wanted in top.rows[place]]
    named = [place for place in holding if place == full[0] or top.is_only_once(place, wanted) or place in possible]
    # A row of names has no case above it.
    first_case = next((place for place in full if place not in possible and top.filled[place] >= usual), len(top.rows))
    leading = [place for place in possible if place < first_case]
    scores = {place: top.names_in(place) for place in named or leading or full[:1]}
    most = max(scores.values())
    best = [place for place, score in scores.items() if score == most]
    # A title as wide as the table ties with the names, which stand just above the first case.
    is_title = not named and any(top.holds_numbers) and len(leading) < WITHIN / 10
    return best[-1] if is_title else best[0]

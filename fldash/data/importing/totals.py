"""Rows that add up or average other rows.

A case can equal a sum by chance, and "Total" can be a kind of surgery. So a row goes only on two signs together.
"""

import re
from collections import Counter

import numpy as np
import pyarrow as pa

from fldash.data.importing import cells, numbers
from fldash.data.importing.table import Table

SUMS = (
    "(?:grand |sub-?|sous-)?tota(?:ls?|le|al|lt)|total général|sum|summ[ae]|suma|somm?[ae]|insgesamt|gesamt"
    "|(?:gesamt|zwischen|teil)?(?:summe|ergebnis)|razem|celkem|yhteensä|toplam|итого?|всего|[合总総小][计計]|합계"
)
STATISTICS = (
    "all|overall|average|avg|mean|mittelwert|durchschnitt|moyenne|m[eé]dia|promedio|gemiddelde|среднее|平均|median"
    r"|min(?:imum)?|max(?:imum)?|sd|std|std?\.? ?dev|standard deviation|variance|count|anzahl|n"
)
MOST_COLUMNS = 6
"""Of numbers, and of words. A total shows in any of them, so not all are looked at."""
SAMPLE_ROWS = 100
LAST_ROWS = 5
MANY_ADDENDS = 8
RARE = 0.02


def find(table: Table, label: str, is_open: np.ndarray) -> np.ndarray:
    """Among the rows that are not yet known to be something else."""
    is_total = np.zeros(len(table), bool)
    if is_open.sum() < 3:
        return is_total
    names = [label, *(name for name in table.names if name != label)]
    sample = table.cells.take(np.flatnonzero(is_open)[:SAMPLE_ROWS])
    numeric: list[str] = []
    worded: list[str] = []
    for name in names[: 8 * MOST_COLUMNS]:
        (numeric if _holds_numbers(sample[name]) else worded).append(name)
    values = np.array([_values(table.cells[name]) for name in numeric[:MOST_COLUMNS]]).reshape(-1, len(table))

    texts, places = cells.distinct(table.cells[label])
    is_rare = np.bincount(places)[places] <= max(1, RARE * len(table))
    is_unlabeled = ~cells.filled(texts)[places]
    for name in dict.fromkeys([table.names[0], *worded[:MOST_COLUMNS]]):
        is_total |= _captioned(table.cells[name], values, is_open & ~is_total, is_rare | is_unlabeled, is_unlabeled)

    words = [cells.filled(table.cells[name]) for name in worded]
    is_bare = ~np.any(words, axis=0) if words else np.zeros(len(table), bool)
    rest = np.flatnonzero(is_open & ~is_total)
    kept = values if len(rest) == len(table) else values[:, rest]
    # No total has a class for its label, unless that is a number.
    is_possible = is_rare | is_unlabeled | (label in numeric)
    scan = _Scan(kept, is_possible[rest], (is_rare | is_unlabeled)[rest], is_bare[rest])
    is_total[rest[scan.totals()]] = True
    return is_total


def _holds_numbers(column: pa.ChunkedArray) -> bool:
    texts, places = cells.distinct(column)
    is_given = ~cells.among(texts, cells.MISSING | cells.MISSING_AMONG_NUMBERS)[places]
    return bool(numbers.read(texts).is_number[places].sum() > is_given.sum() / 2)


def _values(column: pa.ChunkedArray) -> np.ndarray:
    """Where the column does not show its decimal mark, 49,230 is taken for thousands: sums hold either way."""
    texts, places = cells.distinct(column)
    point, comma, _ = numbers.read(texts)
    lead = int(np.isnan(comma).sum()) - int(np.isnan(point).sum())
    values = point if lead > 0 else comma if lead < 0 else np.where(np.abs(point) > np.abs(comma), point, comma)
    return np.where(np.abs(values) < 1e30, values, np.nan)[places]


def _is_sum(value: np.ndarray, total: np.ndarray) -> np.ndarray:
    """A sheet shows its cells rounded, and adds them unrounded."""
    return np.abs(value - total) <= 1e-3 * np.abs(total)


def _is_mean(value: np.ndarray, total: np.ndarray, count: np.ndarray) -> np.ndarray:
    """To the decimals that are shown."""
    decimals = sum((np.round(value, places) != value).astype(int) for places in range(4))
    return (count > 0) & (np.abs(value - total / np.maximum(count, 1)) <= 0.51 * 10.0**-decimals)


def _captioned(
    column: pa.ChunkedArray, values: np.ndarray, is_open: np.ndarray, is_odd: np.ndarray, is_unlabeled: np.ndarray
) -> np.ndarray:
    """Rows with a word such as Total in this column. `is_odd` marks the rows whose label is rare or blank."""
    is_total = np.zeros(len(is_open), bool)
    texts, places = cells.distinct(column)
    word = f"(?:{SUMS}|{STATISTICS})"
    is_caption = cells.matching(texts, rf"(?i:{word}(?:[ :.(].{{0,40}})?|.{{1,60}}[ (]{word}[:.)]?)")[places] & is_open
    rows = np.flatnonzero(is_caption)
    if not len(rows):
        return is_total
    others = np.flatnonzero(is_open & ~is_caption)
    is_proven, agrees = _arithmetic(values, rows, others)
    counts, proofs = Counter(places[rows].tolist()), Counter(places[rows[is_proven]].tolist())
    is_total[rows] = [proofs[place] >= 0.6 * counts[place] for place in places[rows].tolist()]

    ordinary = None
    closing = []  # a block of statistics below the last case, of which only some can be worked out
    for row, does_agree in zip(rows, agrees, strict=True):
        if is_total[row] or counts[places[row]] > 1:
            continue
        caption = cells.key(texts[int(places[row])].as_py()).rstrip(":")
        is_last = not len(others) or row > others[-1]
        if re.fullmatch(SUMS, caption):
            is_total[row] = is_last or is_unlabeled[row]
        elif re.fullmatch(word, caption):
            is_total[row] = is_unlabeled[row] or (is_last and (is_odd[row] or does_agree))
            closing += [row] if is_last else []
        elif is_odd[row] or does_agree:  # "North Total", where North is a value of the column
            ordinary = ordinary or {cells.key(text) for text in texts.take(np.unique(places[others])).to_pylist()}
            subject = re.sub(rf"^{word}:? | {word}$", "", caption)
            is_total[row] = subject in ordinary or (is_last and is_odd[row] and bool(re.match(SUMS, caption)))
    if closing and is_total[: closing[-1]][others.max(initial=0) :].any():
        is_total[closing] = True
    return is_total


def _arithmetic(values: np.ndarray, rows: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each of `rows` is beyond doubt a sum or mean of `others`, and whether it at least agrees with one.

    It may be of the stretch above it, of that below it, of all above it, or of all.
    """
    at = np.searchsorted(others, rows)
    edges = np.unique([0, *at, len(others)])
    edge = np.searchsorted(edges, at)
    above, below = edges[np.maximum(edge - 1, 0)], edges[np.minimum(edge + 1, len(edges) - 1)]
    starts, stops = np.array([above, at, 0 * at, 0 * at]), np.array([at, below, at, 0 * at + len(others)])
    matches, sums, exact_means = (np.zeros(starts.shape, int) for _ in range(3))
    for column in values:
        own, theirs = column[rows], column[others]
        running = (np.concatenate([[0], np.nancumsum(part)]) for part in (theirs, theirs == theirs, abs(theirs) > 0))
        total, count, addends = (part[stops] - part[starts] for part in running)
        is_sum, is_mean = _is_sum(own, total), _is_mean(own, total, count)
        matches += is_sum | is_mean
        sums += is_sum & (addends > 1) & (own != 0)
        exact_means += is_mean & (count > 1) & (own % 1 > 0)
    filled = (~np.isnan(values[:, rows])).sum(axis=0)
    agrees = matches > filled / 2
    is_proven = (agrees & (sums > 0)) | ((matches == filled) & (filled > 1) & (exact_means > 0))
    return is_proven.any(axis=0), agrees.any(axis=0)


class _Scan:
    """Totals with no caption, or one in an unknown language. All their numbers must fit."""

    def __init__(self, values: np.ndarray, is_possible: np.ndarray, is_odd: np.ndarray, is_bare: np.ndarray) -> None:
        self.values = values  # [columns, rows]
        self.is_possible = is_possible
        self.is_odd = is_odd  # its label is rare or blank
        self.is_bare = is_bare  # all its columns of words are blank

    def totals(self) -> list[int]:
        found: list[int] = []
        height = len(self.is_odd)
        while (row := self._next_sum(found[-1] + 1 if found else 0)) is not None:
            found.append(row)
        for row in range(max(3, height - LAST_ROWS), height):
            if row not in found and self.is_possible[row] and (self.is_odd[row] or self.is_bare[row]):
                is_case = np.arange(height) < row
                is_case[found] = False
                if self._sums_up(row, self.values[:, is_case]):
                    found.append(row)
        return found

    def _next_sum(self, start: int) -> int | None:
        """Of the rows from `start` on. Looks near first, so that many subtotals do not each cost the whole table."""
        for stop in (start + 500, start + 20_000, len(self.is_odd)):
            is_likely = np.zeros(len(self.is_odd[start + 1 : stop]), bool)
            for column in np.nan_to_num(self.values[:, start:stop]):
                is_largest = abs(column[1:]) > np.maximum.accumulate(abs(column[:-1]))
                is_likely |= is_largest & _is_sum(column[1:], np.cumsum(column[:-1]))
            for row in (start + 1 + np.flatnonzero(is_likely)).tolist():
                if self.is_possible[row] and self._sums_up(row, self.values[:, start:row]):
                    return row
        return None

    def _sums_up(self, row: int, block: np.ndarray) -> bool:
        own, total = self.values[:, row], np.nansum(block, axis=1)
        is_filled = ~np.isnan(own)
        is_sum, is_mean = _is_sum(own, total), _is_mean(own, total, (block == block).sum(axis=1))
        if not is_filled.any() or not (is_sum | is_mean)[is_filled].all():
            return False
        sizes = np.abs(np.nan_to_num(block))
        is_largest = is_sum & (np.abs(own) > sizes.max(axis=1, initial=0))
        addends = (sizes[is_largest] > 0).sum(axis=1).max(initial=0)
        signs = int(self.is_odd[row]) + int(self.is_bare[row])
        if addends >= MANY_ADDENDS or (is_filled.sum() > 1 and signs and addends + signs > 3):
            return True
        # A mean shows in decimals where all cases have whole numbers.
        is_telling = is_mean & (own % 1 > 0) & (sizes % 1 == 0).all(axis=1)
        return bool(is_filled.sum() > 1 and self.is_odd[row] and is_telling.any())

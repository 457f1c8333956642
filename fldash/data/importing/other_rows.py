"""Rows of a table that are no cases: repeated column names, notes and totals."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from fldash.core import formatting
from fldash.core.errors import InputError
from fldash.data.importing import cells, listing, totals
from fldash.data.importing.header import NUMBER_LIKE
from fldash.data.importing.table import Position, Table

FOOTER_ROWS = 50
CAPTION = re.compile(r"[^\W\d][\w .]{0,30}(:( |$)| ?= )|[*#©†]|(sources?|notes?|quelle|exported|generated)\b", re.I)


class Shape(NamedTuple):
    filled: np.ndarray
    """How many of each row's cells are."""
    widths: np.ndarray
    """Equal to `width`, unless the row is too short or too long."""
    width: int


def cases(table: Table, label: str, header: list[str], shape: Shape) -> Table:
    """The table without them, and with notes that name them."""
    is_blank = shape.filled == 0
    is_repeat = _repeats(table, header)
    is_note = (shape.filled == 1) & (shape.widths == 1) & (shape.width > 1)
    is_note |= _footer(table, label, shape, is_blank | is_repeat | is_note)
    is_total = totals.find(table, label, ~(is_blank | is_repeat | is_note))
    if is_total.any():
        is_note |= _footer(table, label, shape, is_blank | is_repeat | is_note | is_total)
    for what, is_meant in (("Repeated column names", is_repeat), ("Notes", is_note), ("Totals or averages", is_total)):
        if is_meant.any():
            beginnings = (_first_cell(table, at)[1][:30] for at in np.flatnonzero(is_meant)[: listing.MOST])
            quoted = ", ".join(f"“{text}”" for text in dict.fromkeys(beginnings))
            table.notes.append(f"{what} were passed over, in {table.places(is_meant)}, starting with {quoted}.")
    is_case = ~(is_blank | is_repeat | is_note | is_total)
    _check_widths(table, label, shape, is_case)
    return table.only(is_case)


def _first_cell(table: Table, position: Position) -> tuple[str, str]:
    """The column and text of the row's first filled cell."""
    texts = ((name, table.cells[name][int(position)].as_py()) for name in table.names)
    return next(((name, text) for name, text in texts if text), (table.names[0], ""))


def _comes_again(table: Table, name: str, position: Position) -> bool:
    cell = table.cells[name][int(position)]
    return bool(cell.as_py()) and pc.sum(pc.equal(table.cells[name], cell)).as_py() > 1


def _repeats(table: Table, header: list[str]) -> np.ndarray:
    """Where files were joined."""
    is_repeat = np.ones(len(table), bool)
    if header == [str(place + 1) for place in range(len(header))]:  # made up, or as likely a case as names
        return ~is_repeat
    for column, name in zip(table.cells.columns, header, strict=True):
        if is_repeat.any():
            texts, places = cells.distinct(column.filter(is_repeat))
            is_repeat[is_repeat] = cells.flags(pc.equal(texts, name))[places]
    return is_repeat


def _footer(table: Table, label: str, shape: Shape, is_gone: np.ndarray) -> np.ndarray:
    """The notes below the last case."""
    is_lone = (shape.filled == 1) & (len(table.names) > 2)
    end = 0
    for position in np.flatnonzero(~is_gone & ~is_lone)[::-1][:FOOTER_ROWS]:
        end = position + 1
        if not _is_note(table, label, shape, position):
            break
    return ~is_gone & (np.arange(len(table)) >= end)


def _is_note(table: Table, label: str, shape: Shape, position: Position) -> bool:
    is_misfit = shape.widths[position] != shape.width
    if _comes_again(table, label, position) and not is_misfit:
        return False
    name, text = _first_cell(table, position)
    above = table.cells[name][max(0, position - FOOTER_ROWS) : position].to_pylist()
    if CAPTION.match(text) and sum(bool(CAPTION.match(cell)) for cell in above) <= len(above) / 4:
        return True
    is_wordy = text.count(" ") > max((cell.count(" ") for cell in above), default=0)
    holds_numbers = any(map(NUMBER_LIKE.fullmatch, above))
    if not is_misfit and shape.filled[position] > len(table.names) / 2:
        # In a narrow table, a sentence with a comma fills a row.
        is_sentence = is_wordy and text.count(" ") > 1 and not NUMBER_LIKE.fullmatch(text)
        return is_sentence and (holds_numbers or name == label) and len(table.names) <= 3
    is_set_apart = bool((np.diff(table.rows[max(0, position - 10) : position + 1]) > 1).any())
    if NUMBER_LIKE.fullmatch(text) or _comes_again(table, name, position):
        return is_set_apart
    is_among_ids = len(set(above)) > len(above) / 2 and not holds_numbers
    return is_set_apart or is_wordy or not is_among_ids


def _check_widths(table: Table, label: str, shape: Shape, is_case: np.ndarray) -> None:
    """Some programs leave out the empty cells at a row's end. A short row passes if its label is in its place."""
    is_misfit = is_case & (shape.widths != shape.width)
    if not is_misfit.any():
        return
    labels = table.cells[label]
    has_label = cells.filled(labels) & cells.flags(pc.is_in(labels, labels.filter(is_case & ~is_misfit).unique()))
    is_last = np.arange(len(table)) == len(table) - 1
    is_wrong = is_misfit & ((shape.widths > shape.width) | ~has_label | (is_last & (is_misfit.sum() == 1)))
    if is_wrong.any():
        position = is_wrong.argmax()
        count = int(shape.widths[position])
        cause = f"Row {table.rows[position]} has {formatting.plural(count, 'value')}"
        cause += f", and there are {shape.width} column names."
        hint = "Put quotation marks around text that holds the separator"
        if count < shape.width:
            hint = "Is the file cut short? Complete it"
        raise InputError(f"{cause} {hint}, or leave the row out (--skip-row).")
    table.warnings.append(f"Cells are lacking in {table.places(is_misfit)}. The last columns count as missing there.")

"""The table in a grid: its names, and its columns without what stands beside them."""

from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fldash.core.errors import InputError
from fldash.data.importing import cells, header, listing, other_rows
from fldash.data.importing.grid import Grid
from fldash.data.importing.table import NO_HEADER_ADVICE, Table, unique_names

SIDE_NOTE_ROWS = 20


def table_in(grid: Grid, header_row: int | None, label: str | None) -> Table:
    """Totals and notes are told from cases by their label, so they are left in until that is known."""
    notes = list(grid.notes)
    names, start, looks_like_data = _names(grid, header_row, label, notes)
    columns = [column[start:] for column in grid.columns]
    rows, widths = grid.rows[start:], grid.widths[start:]
    if not len(rows):
        raise InputError(f"{grid.origin.name} has no rows below its column names.")
    if header_row != 0 and _has_row_names(columns, widths, len(names)):
        columns, widths = columns[1:], widths - 1
        notes.append("The rows have one cell more than the column names. Their first, the row's name, was passed over.")

    filled = np.array([cells.filled(column) for column in columns])  # [columns, rows]
    named = [bool(name) and header_row != 0 for name in names]
    beside = _beside(filled, named, [cells.key(name) == cells.key(label or "\0") for name in names])
    if beside:
        notes.append(
            f"What stands beside the table was passed over, in column {listing.some(at + 1 for at in beside)}."
        )
        filled[beside] = False
    kept = [at for at in range(len(names)) if at not in beside and (named[at] or filled[at].any())]
    if not kept:
        raise InputError(f"{grid.origin.name} has no table below its column names.")
    titles = unique_names(names)
    content = pa.table([columns[at] for at in kept], names=[titles[at] for at in kept])
    table = Table(content, [grid.origin], rows, np.zeros(len(rows), np.int32), notes)
    if looks_like_data:
        table.names_look_like_data = True
        table.warnings.append(f"The column names look like data: {listing.some(table.names)}. {NO_HEADER_ADVICE}")

    needed = max((at + 1 for at in kept if names[at]), default=0)
    is_misfit = (widths < needed) | filled[len(names) :].any(axis=0)
    shape = other_rows.Shape(filled.sum(axis=0), np.where(is_misfit, widths, needed), needed)
    column = table.find(label) if label else None
    return other_rows.cases(table, column, [names[at] for at in kept], shape) if column else table


def _names(grid: Grid, header_row: int | None, label: str | None, notes: list[str]) -> tuple[list[str], int, bool]:
    """The column names, the place of the first row below them, and whether they look like data."""
    if not len(grid.rows):
        raise InputError(f"No row of {grid.origin.name} is left.")
    if header_row == 0:
        return [str(at + 1) for at in range(np.bincount(grid.widths).argmax())], 0, False
    if header_row is None:
        top, first = header.Top(grid), 0
        place = header.find(top, label)
        if place:
            notes.append(f"The column names are in row {grid.rows[place]}. What stands above them was passed over.")
    else:
        first = place = header.given(grid, header_row)
        top = header.Top(grid, first)
    names = [cells.tidy(column[place].as_py()) for column in grid.columns[: grid.widths[place]]]
    has_units = top.holds_units(place - first + 1)
    if has_units:
        notes.append(f"Row {grid.rows[place + 1]} holds units or further names, and was passed over.")
    return names, place + 1 + has_units, header_row is None and len(top.rows) > 1 and top.looks_like_data(place)


def _has_row_names(columns: list[pa.ChunkedArray], widths: np.ndarray, named: int) -> bool:
    """R writes a name before each row, and none above them."""
    if np.mean(widths == named + 1) < 0.9 or cells.filled(columns[named]).mean() < 0.1:
        return False
    return bool(pc.count_distinct(columns[0]).as_py() == len(widths))


def _beside(filled: np.ndarray, named: list[bool], is_label: list[bool]) -> list[int]:
    """Columns of remarks or statistics: those beyond an empty column or the last name, that stop short."""
    width, height = len(named), filled.shape[1]
    named = named + [False] * (len(filled) - width)
    is_used = np.logical_or(filled.any(axis=1), named)
    blocks = [list(block) for used, block in groupby(range(len(filled)), is_used.__getitem__) if used]
    if not blocks:
        return []
    main = max(blocks, key=lambda block: (any(is_label[block[0] : block[-1] + 1]), filled[block].sum()))
    end = np.flatnonzero(filled[main].any(axis=0)).max(initial=0) + 1
    last_name = max((at for at in main if named[at]), default=main[-1])
    unnamed = [at for at in main if last_name < at < width]
    beside = []
    for block in [*(block for block in blocks if block is not main), unnamed]:
        rows = np.flatnonzero(filled[block].any(axis=0))
        if not len(rows):
            continue
        stops_short = rows[-1] + 1 < end and rows[-1] < max(SIDE_NOTE_ROWS, height / 2)
        is_remarks = not any(named[at] for at in block) and len(rows) < height / 2 and block[0] > main[0]
        if stops_short or is_remarks:
            beside += block
    return sorted(beside)

"""Excel and ODS workbooks."""

import io

from fldash.core.errors import InputError, unknown
from fldash.data.importing import cells, guards, listing
from fldash.data.importing.grid import Grid
from fldash.data.importing.table import Origin


def read(content: bytes, filename: str, sheet: str | None) -> Grid:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with guards.opening(filename, "a spreadsheet"):
        guards.check_zipped(content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        listed = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
        sheets = {entry.name: book.get_sheet_by_name(entry.name) for entry in listed}
        if sheet is not None and sheet not in sheets:
            raise InputError(unknown("sheet", "sheet", sheet, sheets))
        used = [name for name in sheets if sheets[name].height]
        if not used:
            raise InputError(f"{filename} is empty.")
        visible = [entry.name for entry in listed if entry.visible == SheetVisibleEnum.Visible and entry.name in used]
        chosen = sheet or max(visible or used, key=lambda name: sheets[name].height * sheets[name].width)
        last_row, last_column = sheets[chosen].end or (0, 0)
        guards.check_cells((last_row + 1) * (last_column + 1))
        values = sheets[chosen].to_python(skip_empty_area=False)
        for (top, left), (bottom, right) in sheets[chosen].merged_cell_ranges or ():
            if left == right <= last_column:  # what is merged across columns too is a title or a note
                for row in values[top + 1 : bottom + 1]:
                    row[left] = values[top][left]
    rows = ((number, list(map(cells.written, row))) for number, row in enumerate(values, start=1))
    grid = Grid.of_rows(rows, Origin(filename))
    if sheet is None and (others := [name for name in used if name != chosen]):
        grid.notes.append(f"Only the largest visible sheet, “{chosen}”, was read, and not: {listing.some(others)}.")
    return grid

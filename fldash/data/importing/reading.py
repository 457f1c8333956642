"""From a file's bytes to a table of cells under their column names."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from fldash.core import formatting, limits
from fldash.core.errors import InputError, Problem, unknown
from fldash.data.importing import cells, listing

SPREADSHEETS = ("xlsx", "xlsm", "xls", "ods")
EXTENSIONS = ("csv", "tsv", "txt", *SPREADSHEETS, "parquet", "npz")
HEADER_WITHIN = 100
SAMPLE_CHARACTERS = 50_000
CHUNK_ROWS = 20_000
NUMBER_LIKE = re.compile(r"[-+(]?[\d.,' ]+(e[-+]?\d+)?[-)%]?")
TOTAL = re.compile(r"(grand )?(totals?|totale|sum|summe|gesamt|somme):?")

Row = tuple[int, list[str]]
"""Its number in the file, and its cells."""


@dataclass
class Table:
    cells: pd.DataFrame
    """Tidy text, or floats where the file has types. The index is each row's number in the file."""
    notes: list[str] = field(default_factory=list)
    """What was passed over or assumed in reading it."""
    decimal: str | None = "."
    """The decimal mark to expect where no cell shows it."""
    images: np.ndarray | None = None

    def column(self, name: str, setting: str) -> str:
        """The column that a user means, whatever its case and padding."""
        alike = [column for column in self.cells if cells.key(column) == cells.key(name)]
        if not alike:
            raise InputError(unknown(setting, "column", name, self.cells.columns))
        return name if name in alike else alike[0]


def read(content: bytes, filename: str, *, encoding: str | None = None, sheet: str | None = None) -> Table:
    extension = PurePath(filename).suffix.lower().removeprefix(".")
    if not content:
        raise InputError(f"{filename} is empty.")
    if extension in SPREADSHEETS:
        table = _spreadsheet(content, filename, sheet)
    elif extension == "parquet":
        table = _parquet(content, filename)
    elif extension == "npz":
        table = _pictures(content, filename)
    else:
        table = _delimited(content, filename, encoding)
    if table.cells.empty:
        raise InputError(f"{filename} has no rows below its column names.")
    return table


def _check_size(values: int) -> None:
    if values > limits.TABLE_CELLS:
        raise InputError(f"The table has over {limits.TABLE_CELLS:,} cells, which is the limit. Import a sample of it.")


def _check_unpacked_size(content: bytes) -> None:
    if zipfile.is_zipfile(io.BytesIO(content)):
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if size > limits.UNPACKED_MB * 2**20:
            raise ValueError(f"it unpacks to over {limits.UNPACKED_MB:,} MB, which is the limit")


def _delimited(content: bytes, filename: str, encoding: str | None) -> Table:
    import chardet
    import clevercsv

    if not encoding:
        in_use = chardet.EncodingEra.MODERN_WEB
        encoding = chardet.detect(content, encoding_era=in_use, max_bytes=2**31, prefer_superset=True)["encoding"]
    if encoding is None:
        raise InputError(f"{filename} is not text. These kinds can be imported: {', '.join(EXTENSIONS)}.")
    try:
        text = content.decode(encoding).removeprefix("\ufeff").replace("\0", "")
    except (UnicodeError, LookupError) as error:
        raise InputError(Problem("encoding", f"{filename} cannot be read as {encoding}: {error}.")) from error
    dialect = clevercsv.Sniffer().sniff(text[:SAMPLE_CHARACTERS], delimiters=[",", ";", "\t", "|"])
    if not dialect or not dialect.delimiter:
        raise InputError(f"{filename} has no columns set apart by commas, semicolons, tabs or bars.")
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)
    reader = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True, strict=True)

    def rows() -> Iterator[Row]:
        line = 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"Row {line} has a quotation mark that is not closed properly ({error}).") from error

    table = _under_header(rows())
    table.decimal = None if dialect.delimiter == ";" else "."
    if not encoding.lower().startswith(("utf", "ascii")) and not text.isascii():
        table.notes.append(f"The file was read as {encoding}. If accents look wrong, name its encoding.")
    return table


def _text(value: Any) -> str:
    if isinstance(value, float):
        # A further zero keeps a true 1.234 from looking like a thousand and more.
        return re.sub(r"^(-?\d+\.\d{3})$", r"\g<1>0", cells.shown(value))
    return "" if value is None else str(value)


def _spreadsheet(content: bytes, filename: str, sheet: str | None) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_unpacked_size(content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
    except (CalamineError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{filename} cannot be opened as a spreadsheet: {error}.") from error
    if sheet is not None and sheet not in sheets:
        raise InputError(unknown("sheet", "sheet", sheet, sheets))
    chosen = sheet or max(sheets, key=lambda name: sheets[name].height * sheets[name].width)
    values = sheets[chosen].to_python(skip_empty_area=False)
    table = _under_header((number, list(map(_text, row))) for number, row in enumerate(values, start=1))
    if sheet is None and (others := [name for name in sheets if name != chosen and sheets[name].height]):
        table.notes.append(f"Only the largest sheet, “{chosen}”, was read, and not: {listing.some(others)}.")
    return table


def _typed(frame: pd.DataFrame) -> pd.DataFrame:
    """For files whose columns have types."""

    def column(values: pd.Series) -> pd.Series:
        if pd.api.types.is_float_dtype(values):
            return values.astype(float)
        return cells.tidied(values.astype("str").fillna(""))

    columns = [column(frame.iloc[:, position]) for position in range(frame.shape[1])]
    table = pd.DataFrame(dict(zip(_names(list(map(str, frame.columns))), columns, strict=True)))
    return table.set_axis(range(1, len(table) + 1))


def _parquet(content: bytes, filename: str) -> Table:
    from pyarrow import ArrowException, parquet

    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        _check_size(file.metadata.num_rows * file.metadata.num_columns)
        frame = file.read().to_pandas()
        return Table(_typed(frame.reset_index(drop=not any(frame.index.names))))
    except InputError:
        raise
    except (ArrowException, OSError, ValueError, LookupError, TypeError) as error:  # the last three: damaged metadata
        raise InputError(f"{filename} cannot be opened as Parquet: {error}") from error


def _pictures(content: bytes, filename: str) -> Table:
    """The pictures, and as columns the arrays with one value for each. Parts such as x_train and x_test are joined."""
    parts: dict[str, dict[str, np.ndarray]] = {}
    try:
        _check_unpacked_size(content)
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as file:
            for name in file:
                match = re.search(r"^(train|test|val|valid)_|_(train|test|val|valid)$", name)
                affix = match[0] if match else ""
                parts.setdefault(name.replace(affix, ""), {})[affix.strip("_")] = np.atleast_1d(file[name])
        arrays = {name: np.concatenate([pieces[part] for part in sorted(pieces)]) for name, pieces in parts.items()}
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(f"{filename} cannot be opened as arrays of numbers or text: {error}.") from error
    pictures = [array for array in arrays.values() if array.ndim in (3, 4) and array.dtype.kind in "buif"]
    if len(pictures) != 1 or not pictures[0].size:
        shape = "[count, height, width], with or without a channel axis"
        raise InputError(f"{filename} must hold one array of pictures, {shape}. It has {len(pictures)}.")
    count = len(pictures[0])
    columns = {name: array.ravel() for name, array in arrays.items() if array.size == len(array) == count}
    if not columns:
        raise InputError(f"{filename} has {count:,} pictures, but no array with one label for each.")
    joined = any(len(pieces) > 1 for pieces in parts.values())
    notes = ["Its training and test parts were joined. Every site gets test rows of its own."] if joined else []
    return Table(_typed(pd.DataFrame(columns)), notes, images=pictures[0])


def _filled(row: list[str]) -> list[str]:
    return [text for cell in row if (text := cells.key(cell))]


def _header_place(top: list[Row]) -> int:
    """Of the rows that are over half full, the first with the most different words."""
    filled = [_filled(row) for _, row in top]
    fullest = max(map(len, filled), default=0)
    if fullest < 2:
        raise InputError("The file has no table of two columns or more.")

    def different_words(position: int) -> int:
        words = {text for text in filled[position] if text not in cells.MISSING and not NUMBER_LIKE.fullmatch(text)}
        return len(words) if len(filled[position]) > fullest / 2 else -1

    place = max(range(len(top)), key=different_words)
    if not different_words(place) or any(len(set(above)) >= len(filled[place]) for above in filled[:place]):
        raise InputError("No row of column names was found above the values. Add one, with a name for each column.")
    return place


def _names(header: list[str]) -> list[str]:
    names: list[str] = []
    for place, cell in enumerate(header, start=1):
        name = cells.tidy(cell) or f"column {place}"
        while name in names:
            name = f"{name} (column {place})"
        names.append(name)
    return names


def _under_header(rows: Iterator[Row]) -> Table:
    rows = (row for row in rows if any(map(str.strip, row[1])))
    top = list(islice(rows, HEADER_WITHIN))
    place = _header_place(top)
    line, header = top[place]
    body = chain(top[place + 1 :], rows)
    width = len(header)
    named = max(position for position, cell in enumerate(header, start=1) if cell.strip())
    chunks: list[Any] = []
    short: dict[int, int] = {}
    while chunk := list(islice(body, CHUNK_ROWS)):
        _check_size((len(chunks) * CHUNK_ROWS + len(chunk)) * width)
        for number, row in chunk:
            if len(row) > width and _filled(row[width:]):
                raise InputError(_wrong_width(number, len(row), named))
            if len(row) < named:
                short[number] = len(row)
            if len(row) != width:
                row[:] = row[:width] + [""] * (width - len(row))
        index = [number for number, _ in chunk]
        chunks.append(pd.DataFrame([row for _, row in chunk], index, _names(header), dtype="str").apply(cells.tidied))
    table = Table(pd.concat(chunks) if chunks else pd.DataFrame())
    if place:
        table.notes.append(f"The column names are in row {line}. What stands above them was passed over.")
    if chunks:
        _drop_other_rows(table, header)
        blank = [name for name, cell in zip(table.cells, header, strict=True) if not cell.strip()]
        table.cells = table.cells.drop(columns=[name for name in blank if (table.cells[name] == "").all()])
    if number := next((number for number in short if number in table.cells.index), 0):
        raise InputError(_wrong_width(number, short[number], named))
    return table


def _wrong_width(number: int, count: int, width: int) -> str:
    hint = "Put quotation marks around text that holds the separator." if count > width else "Is the file cut short?"
    return f"Row {number} has {formatting.plural(count, 'value')}, and there are {width} column names. {hint}"


def _drop_other_rows(table: Table, header: list[str]) -> None:
    """Column names repeated where files were joined, and totals or notes below the table."""
    frame = table.cells
    end = len(frame)
    while end and len(header) > 2:
        filled = _filled(frame.iloc[end - 1].tolist())
        if len(filled) > 1 and not TOTAL.fullmatch(filled[0]):
            break
        end -= 1
    repeats = (frame == [cells.tidy(cell) for cell in header]).all(axis=1)
    for what, numbers in (("Repeated column names", frame.index[repeats]), ("Totals or notes", frame.index[end:])):
        if len(numbers):
            table.notes.append(f"{what} were passed over, in {listing.rows(numbers)}.")
    table.cells = frame[:end][~repeats[:end]]

"""CSV, TSV and their like."""

import csv
import io
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from fldash.core import limits
from fldash.core.errors import InputError
from fldash.data.importing import cells, guards
from fldash.data.importing.formats import delimiters
from fldash.data.importing.grid import Chunk, Grid, Row, chunks_of
from fldash.data.importing.table import Origin

SAMPLE_BYTES = 1_000_000
BLOCK_BYTES = 2_000_000

Report = Callable[[float], None]
"""Takes the share of the file that has been read."""


class _StrayQuote(Exception):
    """Holds the row's number, and whether its quotation runs on to the end of the file."""


def read(content: bytes, filename: str, report: Report) -> Grid:
    """Of UTF-8."""
    csv.field_size_limit(limits.DATA_FILE_MB * 2**20)
    sample = content[:SAMPLE_BYTES].decode(errors="ignore")
    delimiter = delimiters.find(sample, filename)
    width, _ = delimiters.usual_width(sample, delimiter)
    if len(content) > limits.TABLE_CELLS:
        lines = content.count(b"\n") or content.count(b"\r")
        guards.check_cells(min(lines * width, lines + content.count(delimiter.encode())))
    # Only commas between the cells show that the comma is not the decimal mark.
    origin = Origin(filename, "." if delimiter == "," else None)
    try:
        grid = Grid.of_chunks(_chunks(content, delimiter, width, report), origin)
        if delimiter != "\t" or b'"' not in content or not _has_swallowed_rows(grid):
            return grid
        where = "Some rows have"
    except _StrayQuote as stray:
        row, is_endless = stray.args
        where = f"Row {row} has"
        if is_endless and delimiter != "\t":
            raise InputError(f"{where} a quotation mark that is never closed. Is {filename} cut short?") from None
    grid = Grid.of_rows(_lines_as_rows(content, delimiter), origin)
    grid.notes.append(f"{where} quotation marks that do not enclose a cell. Such marks were read as text.")
    return grid


def _chunks(content: bytes, delimiter: str, width: int, report: Report) -> Iterator[Chunk]:
    """Block by block. Arrow is five times as quick as the csv module, but takes only even rows, and counts no lines."""
    start, line = 0, 1
    while start < len(content):
        stop = content.find(b"\n", start + BLOCK_BYTES) + 1 or len(content)
        block = content[start:stop]
        if not _has_a_row_a_line(block, delimiter):
            stream = io.BytesIO(content)
            stream.seek(start)
            for chunk in chunks_of(_rows(stream, delimiter, line)):
                report(stream.tell() / len(content))
                yield chunk
            return
        try:
            chunk, lines = _even_rows(block, delimiter, width, line)
        except pa.ArrowInvalid:
            lines = len(block.splitlines())
            yield from chunks_of(_rows(io.BytesIO(block), delimiter, line))
        else:
            yield chunk
        start, line = stop, line + lines
        report(start / len(content))


def _has_a_row_a_line(block: bytes, delimiter: str) -> bool:
    """Whether all quotation marks enclose whole cells, within a line. Runs of spaces are beyond Arrow too."""
    if delimiter == " " or b'"' not in block:
        return delimiter != " "
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{delimiter}\r\n]*)'
    return bool(cells.matching(pa.array([block]), rf"(?:{cell}[{delimiter}\r\n])*{cell}")[0])


def _even_rows(block: bytes, delimiter: str, width: int, line: int) -> tuple[Chunk, int]:
    """With the number of its lines."""
    names = list(map(str, range(width)))
    table = arrow_csv.read_csv(
        pa.py_buffer(block),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
        arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    columns = [pc.utf8_trim_whitespace(column).combine_chunks() for column in table.columns]
    is_kept = np.any([cells.filled(column) for column in columns], axis=0)
    if not is_kept.all():
        columns = [column.filter(is_kept) for column in columns]
    return Chunk(columns, line + np.flatnonzero(is_kept), np.full(is_kept.sum(), width)), len(table)


def _rows(stream: io.BytesIO, delimiter: str, first: int) -> Iterator[Row]:
    lines = io.TextIOWrapper(stream, "utf-8", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first
    try:
        for row in reader:
            yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        raise _StrayQuote(line, "end of data" in str(error)) from error
    lines.detach()  # or it would close the stream


def _has_swallowed_rows(grid: Grid) -> bool:
    """Many programs write tabs with no quoting. Two stray marks then enclose the rows between them."""
    spans_rows = r"(?s)\t.*[\r\n]|[\r\n].*\t"
    return any(pc.any(pc.match_substring_regex(column, spans_rows)).as_py() for column in grid.columns)


def _lines_as_rows(content: bytes, delimiter: str) -> Iterator[Row]:
    """Quotation marks count only where they enclose a whole cell within one line."""
    sign = re.escape(delimiter)
    cell = re.compile(rf' *"((?:\\"|""|[^"])*+)" *{sign}|([^{sign}]*){sign}')
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8"), start=1):
        found = cell.findall(line.removesuffix("\n") + delimiter)
        yield number, [bare or quoted.replace('\\"', '"').replace('""', '"') for quoted, bare in found]

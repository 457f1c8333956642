"""All cells of a sheet or text file, before it is known where its table is."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fldash.core.errors import InputError
from fldash.data.importing import cells, guards
from fldash.data.importing.table import Origin

CHUNK_CELLS = 200_000

Row = tuple[int, list[str]]
"""Its number in the file, and its cells."""


class Chunk(NamedTuple):
    """Some rows of a grid."""

    columns: list[pa.Array]
    rows: np.ndarray
    widths: np.ndarray


@dataclass
class Grid:
    """Blank rows are left out, and short ones are padded."""

    origin: Origin
    columns: list[pa.ChunkedArray]
    rows: np.ndarray
    """Each row's number in the file."""
    widths: np.ndarray
    """How many cells each row had."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_rows(cls, rows: Iterable[Row], origin: Origin) -> "Grid":
        return cls.of_chunks(chunks_of(rows), origin)

    @classmethod
    def of_chunks(cls, source: Iterable[Chunk], origin: Origin) -> "Grid":
        chunks, count, width = [], 0, 0
        for chunk in source:
            chunks.append(chunk)
            count, width = count + len(chunk.rows), max(width, len(chunk.columns))
            guards.check_cells(count * width)
        if not count:
            raise InputError(f"{origin.name} is empty.")
        for chunk in chunks:
            chunk.columns.extend([pa.repeat("", len(chunk.rows))] * (width - len(chunk.columns)))
        pieces, rows, widths = zip(*chunks, strict=True)
        columns = [pa.chunked_array(column) for column in zip(*pieces, strict=True)]
        return cls(origin, columns, np.concatenate(rows), np.concatenate(widths))

    def top(self, count: int) -> list[tuple[str, ...]]:
        return list(zip(*(column[:count].to_pylist() for column in self.columns), strict=True))

    def only(self, is_kept: np.ndarray) -> "Grid":
        if is_kept.all():
            return self
        columns = [column.filter(is_kept) for column in self.columns]
        return replace(self, columns=columns, rows=self.rows[is_kept], widths=self.widths[is_kept])


def chunks_of(rows: Iterable[Row]) -> Iterator[Chunk]:
    """As Python strings, cells take ten times the room, so only some are held at a time."""
    numbers, chunk, size = [], [], 0
    for number, row in rows:
        numbers.append(number)
        chunk.append(row)
        size += len(row)
        if size > CHUNK_CELLS:
            yield _transposed(numbers, chunk)
            numbers, chunk, size = [], [], 0
    if size:
        yield _transposed(numbers, chunk)


def _transposed(numbers: list[int], chunk: list[list[str]]) -> Chunk:
    guards.check_cells(len(chunk) * max(map(len, chunk)))
    listed = pa.array([*chunk, [""]], pa.list_(pa.string()))
    texts = pc.utf8_trim_whitespace(listed.flatten())
    offsets = listed.offsets.to_numpy()[:-1]
    widths, padding = np.diff(offsets), offsets[-1]
    across = np.arange(widths.max())[:, None]
    places = np.where(across < widths, offsets[:-1] + across, padding)  # [columns, rows]
    is_kept = cells.filled(texts)[places].any(axis=0)
    by_column, height = texts.take(places[:, is_kept].ravel()), int(is_kept.sum())
    columns = [by_column.slice(column * height, height) for column in range(len(across))]
    return Chunk(columns, np.array(numbers)[is_kept], widths[is_kept])

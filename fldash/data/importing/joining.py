"""One table from all files, in which each file is a site."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from fldash.core.errors import InputError, Problem
from fldash.data.importing import cells, guards, layout, listing, splits
from fldash.data.importing.choices import Choices
from fldash.data.importing.gathering import COMPRESSIONS, below_shared_folder
from fldash.data.importing.grid import Grid
from fldash.data.importing.reading import Part
from fldash.data.importing.table import Table

FILE = "(file)"
"""The column that holds each row's site, as its file's name gives it."""


def table_of(parts: Sequence[Part], choices: Choices) -> Table:
    """The parts are left as they are, so that other choices need no new reading."""
    if choices.header is not None and not any(isinstance(part, Grid) for part in parts):
        raise InputError(Problem("header", "This kind of file names its own columns, and has no header row."))
    skipped = _skipped_rows(parts, choices.skip_rows)
    tables = []
    for part, rows in zip(parts, skipped, strict=True):
        try:
            tables.append(_table(part, choices, rows))
        except InputError as error:
            if len(parts) == 1 or _name(part) in str(error):
                raise
            raise InputError(f"In {_name(part)}: {error}") from error
    return tables[0] if len(tables) == 1 else _joined(tables)


def _name(part: Part) -> str:
    return part.origin.name if isinstance(part, Grid) else part.files[0].name


def _skipped_rows(parts: Sequence[Part], entries: list[str]) -> list[list[int]]:
    skipped: list[list[int]] = [[] for _ in parts]
    for entry in entries:
        file, _, row = (piece.strip() for piece in entry.rpartition(":"))
        meant = [at for at, part in enumerate(parts) if not file or f"/{_name(part)}".endswith(f"/{file}")]
        if len(meant) != 1 or not row.isdecimal():
            example = "12" if len(parts) == 1 else f"{_name(parts[0])}:12"
            raise InputError(Problem("skip-row", f"“{entry}” names no row of one file. Write it as {example}."))
        if len(row) > 12 or int(row) not in parts[meant[0]].rows:
            raise InputError(Problem("skip-row", f"{_name(parts[meant[0]])} has nothing in row {row}."))
        skipped[meant[0]].append(int(row))
    return skipped


def _table(part: Part, choices: Choices, skipped: list[int]) -> Table:
    part = part.only(~np.isin(part.rows, skipped))
    if isinstance(part, Grid):
        table = layout.table_in(part, choices.header, choices.label)
    else:
        table = replace(part, notes=list(part.notes), warnings=list(part.warnings))
    if not len(table):
        raise InputError(f"{_name(part)} has no rows below its column names.")
    if choices.label and choices.label != FILE:
        table.column(choices.label, "label")
    if skipped:
        table.notes.append(f"As you asked, these rows were left out: {listing.some(sorted(set(skipped)))}.")
    return table


def _site_names(filenames: list[str]) -> tuple[list[str], bool]:
    """The least of each path that tells the files apart, and whether some were named for training or testing."""
    paths = [PurePosixPath(name) for name in filenames]
    paths = [path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path for path in paths]
    folders = below_shared_folder([path.parent.parts for path in paths])
    whole = [(*names, path.stem) for names, path in zip(folders, paths, strict=True)]
    plain = [tuple(dict.fromkeys(filter(None, map(splits.without_split, names)))) for names in whole]
    has_splits = any(splits.without_split(name) != name for names in whole for name in names)
    for piece in (slice(-1, None), slice(-1), slice(None)):
        sites = ["/".join(names[piece]) for names in plain]
        if len(set(sites)) == len(set(plain)):
            break
    if any(sites):
        sites = [site or names[-1] for site, names in zip(sites, whole, strict=True)]
    return sites, has_splits


def _aligned(tables: list[Table]) -> dict[str, list[pa.ChunkedArray | None]]:
    """Each column in each file, whatever its place and case there."""
    spellings: dict[tuple[str, int], str] = {}
    columns: dict[str, list[pa.ChunkedArray | None]] = {}
    for at, table in enumerate(tables):
        seen: Counter[str] = Counter()
        for name, column in zip(table.names, table.cells.columns, strict=True):
            key = cells.key(name)
            seen[key] += 1
            spelling = spellings.setdefault((key, seen[key]), f"{name} ({seen[key]})" if name in columns else name)
            columns.setdefault(spelling, [None] * len(tables))[at] = column
    return columns


def _stacked(pieces: list[pa.ChunkedArray | None], tables: list[Table]) -> pa.ChunkedArray:
    is_typed = all(piece is None or piece.type == pa.float64() for piece in pieces)
    chunks = []
    for piece, table in zip(pieces, tables, strict=True):
        if piece is None:
            chunks.append(pa.repeat(np.nan if is_typed else "", len(table)))
        elif piece.type == pa.float64() and not is_typed:
            chunks.append(pa.array(map(cells.written, piece.to_pylist()), pa.string()))
        else:
            chunks += piece.chunks
    return pa.chunked_array(chunks)


def _remarks(tables: list[Table], remarks: list[list[str]]) -> list[str]:
    """Each once, with the files that it is about."""
    files: dict[str, list[str]] = {}
    for table, own in zip(tables, remarks, strict=True):
        for remark in own:
            files.setdefault(remark, []).append(table.files[0].name)
    return [
        remark if names[0] in remark or remark.startswith("Passed over") else f"In {listing.some(names)}: {remark}"
        for remark, names in files.items()
    ]


def _images(tables: list[Table]) -> np.ndarray | None:
    kinds = {None if table.images is None else (table.images.shape[1:], table.images.dtype) for table in tables}
    if len(kinds) > 1:
        raise InputError("These files cannot be joined: they do not all hold pictures of one size and type.")
    return None if None in kinds else np.concatenate([table.images for table in tables if table.images is not None])


def _joined(tables: list[Table]) -> Table:
    files = [table.files[0] for table in tables]
    file_of = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table) for table in tables])
    aligned = _aligned(tables)
    guards.check_cells(len(aligned) * len(file_of))
    joined = Table(
        pa.table({name: _stacked(pieces, tables) for name, pieces in aligned.items() if name != FILE}),
        files,
        np.concatenate([table.rows for table in tables]),
        file_of,
        notes=_remarks(tables, [table.notes for table in tables]),
        warnings=_remarks(tables, [table.warnings for table in tables]),
        images=_images(tables),
        coded={name for table in tables for name in table.coded},
        names_look_like_data=any(table.names_look_like_data for table in tables),
    )
    lacking: dict[tuple[str, ...], list[str]] = {}
    for name, pieces in aligned.items():
        if without := tuple(file.name for file, piece in zip(files, pieces, strict=True) if piece is None):
            lacking.setdefault(without, []).append(f"“{name}”")
    for without, names in lacking.items():
        joined.warnings.append(f"No column {listing.some(names)} is in {listing.some(without)}. It is missing there.")

    sites, has_splits = _site_names([file.name for file in files])
    if has_splits:
        joined.notes.append(splits.JOINED)
    elif twins := [site for site, count in Counter(sites).items() if count > 1]:
        joined.warnings.append(f"Files of one name were joined into one site: {listing.some(twins)}.")
    if all(table.site for table in tables):
        joined.label, joined.site, joined.verbatim = tables[0].label, tables[0].site, tables[0].verbatim
    elif len(set(sites)) > 1:
        joined.cells = joined.cells.add_column(0, FILE, pa.array(sites).take(file_of))
        joined.site, joined.verbatim = FILE, {FILE}
    return joined

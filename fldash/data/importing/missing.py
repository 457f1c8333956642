"""The values that a user says mean "missing": in all columns, or in one."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fldash.core.errors import InputError, Problem, unknown
from fldash.data.importing import cells, numbers
from fldash.data.importing.table import Table


class Code(NamedTuple):
    column: str | None
    key: str
    number: float
    """So that -999 also stands for -999.0. NaN for a word."""


def _code(column: str | None, value: str) -> Code:
    point, comma, _ = numbers.read(pa.array([cells.tidy(value)]))
    return Code(column, cells.key(value), float(comma[0] if np.isnan(point[0]) else point[0]))


def _occurs(code: Code, column: pa.ChunkedArray) -> bool:
    if column.type == pa.float64():
        return code.number in column.to_numpy()
    texts, _ = cells.distinct(column)
    if cells.among(texts, {code.key}).any():
        return True
    found = numbers.read(texts)
    return code.number in found.point or code.number in found.comma


def codes(table: Table, entries: list[str]) -> list[Code]:
    """Of entries VALUE or COLUMN=VALUE. One that matches no cell is a slip, and is refused."""
    found = []
    for entry in entries:
        cuts = [(entry[:at], entry[at + 1 :]) for at, sign in enumerate(entry) if sign == "="]
        meant = [_code(column, value) for name, value in cuts if (column := table.find(name))]
        code = meant[0] if meant else _code(None, entry)
        if not any(_occurs(code, table.cells[name]) for name in ([code.column] if code.column else table.names)):
            if cuts and not meant:
                raise InputError(unknown("missing", "column", cuts[0][0], table.names))
            where = f" of “{code.column}”" if code.column else ""
            raise InputError(Problem("missing", f"No cell{where} holds “{code.key}”. Correct that, or leave it out."))
        found.append(code)
    return found

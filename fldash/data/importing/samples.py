"""Pictures and texts as a data set's raw samples."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fldash.core import limits
from fldash.core.errors import InputError, Problem
from fldash.data import text
from fldash.data.importing import cells
from fldash.data.importing.table import Table


def pictures(images: np.ndarray) -> tuple[np.ndarray, float]:
    """An array's as [count, channels, height, width], with the value of a pixel at full intensity."""
    if images.ndim == 3:
        images = images[:, None]
    elif images.shape[-1] in (1, 3) and images.shape[1] not in (1, 3):
        images = np.moveaxis(images, -1, 1)
    if images.shape[1] not in (1, 3):
        raise InputError(f"Pictures must have 1 or 3 channels, and these have the shape {images.shape[1:]}.")
    if not np.isfinite(images).all():
        raise InputError("Some pixels are not numbers.")
    if images.dtype != np.uint8:
        images = images.astype(np.float32) - np.float32(min(0, images.min()))
    return images, float(images.max()) or 1.0


def texts(table: Table, name: str) -> np.ndarray:
    column = table.cells[name]
    if column.type == pa.float64():
        raise InputError(Problem("text", f"“{name}” holds numbers, and no texts."))
    sizes = cells.flags(pc.binary_length(column))
    if not sizes.any():
        raise InputError(Problem("text", f"“{name}” is empty in every row."))
    width = min(int(sizes.max()), text.LONGEST) + text.ROOM
    if width * len(table) > limits.IMPORTED_VALUES:
        cause = f"{len(table):,} texts of up to {width:,} bytes are over the limit of {limits.IMPORTED_VALUES:,}."
        raise InputError(Problem("text", f"{cause} Import a sample of them."))
    if not sizes.all():
        table.warnings.append(f"The text is empty in {table.places(sizes == 0)}. Such rows are kept.")
    if (is_cut := sizes > text.LONGEST).any():
        table.warnings.append(f"The text was cut at {text.LONGEST:,} bytes in {table.places(is_cut)}.")
    return text.pack(column.to_pylist())

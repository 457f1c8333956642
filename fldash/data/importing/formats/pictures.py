"""Folders of pictures, as a table of their classes and sites."""

import math
import statistics

import numpy as np
import pandas as pd

from fldash.core import formatting, limits
from fldash.core.errors import InputError, Problem
from fldash.data.download import Progress
from fldash.data.importing import guards, listing, splits
from fldash.data.importing.formats import picture_folders, pixels
from fldash.data.importing.gathering import File
from fldash.data.importing.table import Table

EXTENSIONS = ("jpg", "jpeg", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "avif", "pgm", "ppm", "pbm")
USUAL_SIDE = 64
SAMPLE = 100
FULL_SCALES = (1, 255, 4095, 65535)
"""Scanners keep 12 bits in files of 16, which would come out nearly black on the scale of 16."""


def read(files: list[File], side: int | None, progress: Progress) -> Table:
    sorting = picture_folders.sort([file.path for file in files])
    placed = [(file, folders) for file, folders in zip(files, sorting.folders, strict=True) if folders]
    own_side, channels = _usual_shape([file for file, _ in placed])
    side = side or max(limits.SMALLEST_PICTURE_SIDE, min(USUAL_SIDE, own_side))
    squares, rows, unreadable = [], [], []
    for done, (file, folders) in enumerate(placed):
        _check_values(len(placed), channels, side)
        progress("Reading pictures", done, len(placed))
        try:
            with guards.opening(file.name, "a picture"), pixels.opened(file.read(), file.name) as picture:
                squares.append(pixels.square(picture, side))
        except pixels.TooLarge:
            raise
        except InputError:
            unreadable.append(file.name)
            continue
        rows.append(folders)
        channels = max(channels, len(squares[-1]))
    if not squares:
        raise InputError(f"None of the pictures can be read: {listing.some(unreadable)}.")

    frame = pd.DataFrame(rows, columns=["site", "class"][-len(rows[0]) :])
    table = Table.of_frame(frame, "the pictures")
    table.images, table.peak = _stacked(squares), 255.0
    table.label, table.site, table.verbatim = "class", "site" if "site" in frame else None, set(frame)
    colors = "gray" if table.images.shape[1] == 1 else "color"
    table.notes.append(f"The pictures are kept in {colors}, at {side} x {side} pixels.")
    if sorting.has_splits:
        table.notes.append(splits.JOINED)
    astray = [file.name for file, folders in zip(files, sorting.folders, strict=True) if not folders]
    for names, what in ((unreadable, "that cannot be read"), (astray, "not sorted into folders as the others are")):
        if names:
            count = formatting.plural(len(names), "picture")
            table.warnings.append(f"Left out {count} {what}: {listing.some(names)}.")
    if table.site and frame.groupby("class")["site"].nunique().max() == 1:
        advice = "If the upper folders are the classes, choose “site” as the label."
        table.warnings.append(f"The folders were read as site/class, but no two sites share a class. {advice}")
    return table


def _usual_shape(files: list[File]) -> tuple[int, int]:
    """The median side and the most channels, in a sample."""
    sides, channels = [], 1
    for file in files[:: math.ceil(len(files) / SAMPLE)]:
        try:
            with guards.opening(file.name, "a picture"), pixels.opened(file.read(), file.name) as picture:
                sides.append(math.sqrt(picture.width * picture.height))
                channels = max(channels, len(pixels.square(picture, limits.SMALLEST_PICTURE_SIDE)))
        except pixels.TooLarge:
            raise
        except InputError:
            continue  # it is named when all are read
    return round(statistics.median(sides or [USUAL_SIDE])), channels


def _check_values(count: int, channels: int, side: int) -> None:
    if count * channels * side**2 > limits.IMPORTED_VALUES:
        fitting = math.isqrt(limits.IMPORTED_VALUES // (count * channels))
        cause = f"{count:,} pictures of {side} x {side} are over the limit of {limits.IMPORTED_VALUES:,} values."
        raise InputError(Problem("side", f"{cause} Choose a side of up to {fitting}, or import a sample."))


def _stacked(squares: list[np.ndarray]) -> np.ndarray:
    """[count, channels, side, side] of uint8. Deep pictures share one scale, so that they stay comparable."""
    deep = [square for square in squares if square.dtype != np.uint8]
    lowest = min([0.0, *(float(square.min()) for square in deep)])
    span = max([0.0, *(float(square.max()) for square in deep)]) - lowest
    full = next((scale for scale in FULL_SCALES if span <= scale), span)
    stack = np.empty((len(squares), max(map(len, squares)), *squares[0].shape[1:]), np.uint8)
    for place, square in enumerate(squares):
        stack[place] = square if square.dtype == np.uint8 else np.rint((square.astype(float) - lowest) / full * 255)
    return stack

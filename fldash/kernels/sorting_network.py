"""The middle values of each column of a few long rows, by minima and maxima of whole rows.

For up to about fifty rows this beats sorting each column, since nothing is transposed and every step is a vector
operation on values that are in the cache.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

MOST_ROWS, FEWEST_COLUMNS = 48, 4096
BLOCK_BYTES = 1_500_000
MOST_BLOCK_COLUMNS = 16_384
ROW_PADDING = 16
"""Keeps rows from lying a power of two apart, where they would evict one another from the cache."""


class Exchange(NamedTuple):
    lower: int
    upper: int
    needs_minimum: bool
    needs_maximum: bool


def _merge_exchange(count: int) -> Iterator[tuple[int, int]]:
    """The comparisons of Batcher's sort, for any count."""
    top = 1 << max(0, (count - 1).bit_length() - 1)
    bit = top
    while bit:
        span, wanted, distance = top, 0, bit
        while distance:
            yield from ((row, row + distance) for row in range(count - distance) if row & bit == wanted)
            span, wanted, distance = span // 2, bit, span - bit
        bit //= 2


@lru_cache(maxsize=64)
def exchanges(count: int, trim: int) -> list[Exchange]:
    """Those after which rows `trim` and `count - 1 - trim` are right, and the rows between hold the values between."""
    needed = set(range(trim, count - trim))
    in_any_order = needed - {trim, count - 1 - trim}
    kept = []
    for lower, upper in reversed(list(_merge_exchange(count))):
        if {lower, upper} & needed and not {lower, upper} <= in_any_order:
            kept.append(Exchange(lower, upper, lower in needed, upper in needed))
            needed |= {lower, upper}
            in_any_order -= {lower, upper}
    return kept[::-1]


def middle_rows(matrix: np.ndarray, trim: int) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Column ranges, each with its values but the `trim` lowest and highest: the least first, the greatest last.

    The next range overwrites them.
    """
    count, columns = matrix.shape
    blocks = -(-columns // min(MOST_BLOCK_COLUMNS, BLOCK_BYTES // (count * matrix.itemsize)))
    width = -(-columns // (blocks * ROW_PADDING)) * ROW_PADDING
    # PyTorch aligns its memory to cache lines, and NumPy does not.
    block = torch.from_numpy(matrix[:0]).new_empty(count + 1, width + ROW_PADDING).numpy()
    minimum, maximum = np.minimum, np.maximum
    for start in range(0, columns, width):
        part = matrix[:, start : start + width]
        block[:count, : part.shape[1]] = part
        *rows, spare = block[:, : part.shape[1]]
        for lower, upper, needs_minimum, needs_maximum in exchanges(count, trim):
            first, second = rows[lower], rows[upper]
            if needs_minimum:
                rows[lower], spare = minimum(first, second, out=spare), first
            if needs_maximum:
                maximum(first, second, out=second)
        yield slice(start, start + width), rows[trim : count - trim]

"""A backdoor's trigger in a picture: a sticker of four patches in the top left corner."""

Patch = tuple[slice, slice]
"""Its rows and columns of pixels."""

BARS: list[Patch] = [(slice(row, row + 1), slice(column, column + 3)) for row in (0, 2) for column in (0, 4)]


def square(size: int) -> list[Patch]:
    halves = (slice(0, size // 2), slice(size // 2, size))
    return [(rows, columns) for rows in halves for columns in halves]


def side(patches: list[Patch]) -> int:
    """Of the smallest square picture that holds them."""
    return max(span.stop for patch in patches for span in patch)

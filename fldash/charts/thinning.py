"""Choosing the rounds to draw when there are too many."""

from collections.abc import Sequence


def thinned(recorded: Sequence[int], most: int) -> list[int]:
    """At most about `most` of the rounds, the last included.

    The stride is odd so that it seldom falls in step with an attack's period, and a power of three so that the rounds
    shown stay the same as a run grows.
    """
    stride = 1
    while len(recorded) > most * stride:
        stride *= 3
    return sorted({*map(int, recorded[::stride]), *map(int, recorded[-1:])})

"""Naming the first few of what may be very many."""

from collections.abc import Iterable

MOST = 6


def some(names: Iterable[object]) -> str:
    every = list(names)
    more = f" and {len(every) - MOST:,} more" if len(every) > MOST else ""
    return ", ".join(str(name)[:60] for name in every[:MOST]) + more


def rows(numbers: Iterable[int]) -> str:
    every = list(numbers)
    return f"row {every[0]}" if len(every) == 1 else f"{len(every):,} rows ({some(every)})"

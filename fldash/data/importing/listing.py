"""Naming the first few of what may be very many."""

from collections.abc import Iterable

MOST = 6


def some(names: Iterable[object], count: int | None = None) -> str:
    """`count` is how many there are, if only the first are given."""
    given = list(names)
    count = len(given) if count is None else count
    more = f" and {count - MOST:,} more" if count > MOST else ""
    return ", ".join(str(name)[:60] for name in given[:MOST]) + more

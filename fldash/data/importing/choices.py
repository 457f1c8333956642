"""What a user says about their files."""

from typing import Literal

from pydantic import Field

from fldash.core import limits
from fldash.core.method import Settings


class Reading(Settings):
    """What is needed to open the files."""

    encoding: str | None = None
    sheet: str | None = None
    side: int | None = Field(None, ge=limits.SMALLEST_PICTURE_SIDE, le=limits.PICTURE_SIDE)
    """Of the squares that pictures are scaled to."""


class Choices(Settings):
    """What is needed to make a data set of them."""

    label: str | None = None
    """Picture folders and LEAF's files need none."""
    threshold: float | None = None
    """Makes two classes of a number: up to this, and above it."""
    site: str | None = None
    text: str | None = None
    """A column of texts, to learn from in place of all others."""
    header: int | None = Field(None, ge=0)
    """The row of column names, from 1. With 0 there is none."""
    ignore: list[str] = Field([])
    categories: list[str] = Field([])
    """Columns whose numbers are codes."""
    missing: list[str] = Field([])
    """Further values that mean "missing", each as VALUE or COLUMN=VALUE."""
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    skip_rows: list[str] = Field([])
    """Each as ROW, or as FILE:ROW."""
    skip_sites: list[str] = Field([])

"""What a cell's text stands for: nothing, a word, a number or a date."""

import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd

MISSING = {"", "?", "na", "n/a", "n.a", "nan", "null", "<na>", "nat", "#n/a", "#na", "#div/0!", "#value!", "#ref!"}
MISSING |= {"#num!", "#name?", "#null!"}
MISSING_AMONG_NUMBERS = {"-", "--", "–", "—", ".", "none", "missing", "unknown"}
"""Among words these are answers: "None" can be a diagnosis, and "-" a test's result."""

_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-"), 0xFEFF: None, 0x200B: None}
_DATE_FORMATS = [
    sign.join(parts) + time
    for sign in "/.-"
    for parts in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"), ("%Y", "%m", "%d"), ("%d", "%m", "%y"), ("%m", "%d", "%y"))
    for time in ("", " %H:%M", " %H:%M:%S")
] + ["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"]


def tidy(text: str) -> str:
    """Without padding, and with one spelling of accents, spaces and full-width signs."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_PLAIN).split())


def key(text: str) -> str:
    """Equal for two spellings of one word."""
    folded = tidy(text).casefold()
    return folded.removesuffix(".") or folded


def tidied(cells: pd.Series) -> pd.Series:
    unusual = cells.str.contains(r"[^ -~]|  ")
    if unusual.any():
        cells = cells.mask(unusual, cells[unusual].map({text: tidy(text) for text in cells[unusual].unique()}))
    return cells.str.strip()


def keys(cells: pd.Series) -> pd.Series:
    """`key` of each tidy cell."""
    return cells.map({text: key(text) for text in cells.unique()}).astype("str")


def numbers(cells: pd.Series, mark: str) -> pd.Series:
    """Tidy cells read with this decimal mark; NaN for those that are no such number."""
    group, decimal = ("[,' ’]", r"\.") if mark == "." else ("[.' ’]", ",")
    digits = rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)(?:{decimal}\d*)?|{decimal}\d+)(?:[eE][+-]?\d+)?"
    if (is_percent := cells.str.endswith("%")).any() or cells.str.contains(r"[$€£¥(]|-$").any():
        cells = cells.str.replace(r" ?[$€£¥] ?| ?%$", "", regex=True).str.replace(r"^\((.+)\)$", r"-\1", regex=True)
        cells = cells.str.replace(r"^(.+)-$", r"-\1", regex=True)
    valid = cells[cells.str.fullmatch(f"[+-]?{digits}")].str.replace(f"{group}|^\\+", "", regex=True)
    values = valid.str.replace(",", ".").astype("float64[pyarrow]").astype(float).reindex(cells.index)
    return values.mask(is_percent, values / 100)


def dates(cells: pd.Series) -> list[pd.Series]:
    """Each different way in which all these cells can be read as dates, in days since 1970."""
    if not cells.str.match(r"\d{1,4}[-/. ]\w{1,9}[-/. ]\d{2}|\w{3,9} \d{1,2}, \d{4}").all():
        return []
    readings: list[pd.Series] = []
    for form in ["ISO8601", *_DATE_FORMATS]:
        with suppress(ValueError):
            moments = pd.to_datetime(cells, format=form, utc=True).dt.tz_localize(None)
            days = (moments - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
            if not any(days.equals(reading) for reading in readings):
                readings.append(days)
    return readings


def shown(number: float) -> str:
    return f"{number:.15g}"

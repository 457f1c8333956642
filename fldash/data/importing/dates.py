"""Cells as dates, in days since 1970."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fldash.data.importing import cells

_YEAR = r"(?:19|20)\d\d"
_DAY = r"\d{1,4}(?:[-/. ]|\. )\w{1,9}(?:[-/. ]|\. )\d{1,4}|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}"
_MONTH = rf"{_YEAR}[-/]\d\d|\d\d?[-/]{_YEAR}|[A-Za-z]{{3,9}}[ -]{_YEAR}"
_SHAPE = rf"(?:[A-Z][a-z]{{2,5}}(?:day)?, )?(?P<day>{_DAY}|{_MONTH})(?:(?:T|,? )(?P<time>\d.*))?"
# With every separator made a space.
_CLEAR = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%Y %m", "%m %Y", "%b %Y", "%B %Y")
_TIMES = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M%p", "%I:%M:%S%p", "%I%p")
_EPOCH = np.datetime64("1970-01-01")


class Dates(NamedTuple):
    """For each cell. NaN where it is no date in that order."""

    day_first: np.ndarray
    month_first: np.ndarray
    has_short_year: np.ndarray


def look_like(texts: pa.Array) -> np.ndarray:
    return cells.matching(texts, _SHAPE)


def are_seasons(texts: pa.Array) -> bool:
    """Such as 2010-11 and 2011-12, which are not November and December."""
    if not cells.matching(texts, rf"{_YEAR}[-/]\d\d").all():
        return False
    return all((int(text[:4]) + 1) % 100 == int(text[5:]) for text in texts.to_pylist())


def _days(texts: pd.Series, *forms: str) -> np.ndarray:
    """By the first form that fits each."""
    places, different = pd.factorize(texts)
    days = np.full(len(different), np.nan)
    for form in forms:
        if (is_open := np.isnan(days) & (different != "")).any():
            moments = pd.to_datetime(different[is_open], format=form, utc=True, errors="coerce").tz_localize(None)
            days[is_open] = (moments - _EPOCH) / np.timedelta64(1, "D")
    return days[places]


def read(texts: pa.Array) -> Dates:
    """Of tidy texts."""
    day, time = (part.fill_null("").to_pandas() for part in pc.extract_regex(texts, f"^{_SHAPE}$").flatten())
    iso = _days(texts.to_pandas().where(day.str.match(r"\d{4}\D\d+\D\d"), ""), "ISO8601")
    day = day.str.replace(r"[-/., ]+", " ", regex=True).where(np.isnan(iso), "")
    time = time.str.replace(" ", "").str.upper().where(np.isnan(iso), "")
    hours = np.where(time == "", 0, _days(time, *_TIMES) % 1)
    clear = _days(day.where(day.str.contains(r"\d{4}"), ""), *_CLEAR)
    clear = np.fmax(clear, _days(day, "%d %b %y"))
    day_first = np.fmax(clear, _days(day, "%d %m %Y", "%d %m %y"))
    month_first = np.fmax(clear, _days(day, "%m %d %Y", "%m %d %y"))
    has_short_year = day.str.fullmatch(r"\d\d? \w+ \d\d").to_numpy()
    return Dates(np.fmax(iso, day_first + hours), np.fmax(iso, month_first + hours), has_short_year)


def today() -> float:
    return float((np.datetime64("today") - _EPOCH) / np.timedelta64(1, "D"))


def year_of(days: float) -> int:
    return pd.Timestamp(days, unit="D").year


def century_earlier(days: np.ndarray) -> np.ndarray:
    moments = pd.to_datetime(days, unit="D") - pd.DateOffset(years=100)
    return np.asarray((moments - _EPOCH) / np.timedelta64(1, "D"))

"""Cells as numbers: with either decimal mark, accountants' signs, currencies and units."""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fldash.data.importing import cells

FEW_VALUES = 10
"""A column with no more different values than this may as well hold categories."""
CURRENCY = (
    r"(?:US|AU?|CA?|NZ|HK|R|S)?\$|[€£¥₹₩₽₺₪₫฿]|(?:S?Fr|[kK]r|Rs)\.?|zł|Kč|Ft|円|元"
    "|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|KRW|SGD|HKD|TRY|RUB"
)
UNIT = re.compile(
    rf"{CURRENCY}|[glmsh]|(?i:(?:[kmµμnp]g|mcg|[mdcµμ]l|[kcmµμn]m|[mµμ]?mol|lb|oz|ft|mi|[kc]?m[2²3³]|° ?[cf]?|℃|mmhg"
    r"|bpm|mph|[km]?hz|kwh?|k?cal|[kmgt]b|ms|sec|min|hr|hour|day|week|month|year|yr|euro|dollar)s?"
    r"|(?:[kmµμnp]?g|[mµμ]?mol|meq|i?u|k?m|ml)/[\w²³]+)"
)
_PLAIN = r"-?[0-9]+(?:[.,][0-9]+)?"
_GROUPED_ONCE = r"-?[1-9][0-9]{0,2}[.,][0-9]{3}"
_ADORNED = (
    rf"^(?P<lead>[-+(]?) ?(?P<before>(?:{CURRENCY})?) ?(?P<sign>[-+(]?)"
    r"(?P<digits>[0-9.,' ’]*[0-9][.,]?(?:[eE][+-]?[0-9]+)?)"
    r"(?P<close>[-)]?)(?P<after>(?: ?[^-+()0-9 .,][^-()]{0,14})?)(?P<end>[-)]?)$"
)
_RESPELLINGS = (
    ("[–—]", "-"),
    (r"([0-9])[.,]-+", r"\1"),  # 12.- is a whole amount
    (rf"^({CURRENCY}) ?-+$", r"\1 0"),  # and $- an accountant's zero
    (rf"^-+ ?({CURRENCY})$", r"0 \1"),
)


class Numbers(NamedTuple):
    """For each cell. NaN where it is no number with that decimal mark."""

    point: np.ndarray
    comma: np.ndarray
    units: np.ndarray

    @property
    def is_number(self) -> np.ndarray:
        return ~(np.isnan(self.point) & np.isnan(self.comma))


def read(texts: pa.Array) -> Numbers:
    """Of tidy texts."""
    found = Numbers(np.full(len(texts), np.nan), np.full(len(texts), np.nan), np.full(len(texts), "", object))
    is_plain = cells.matching(texts, _PLAIN) & ~cells.matching(texts, _GROUPED_ONCE)
    plain = texts.filter(is_plain)
    values = _floats(plain)
    found.point[is_plain] = np.where(cells.flags(pc.match_substring(plain, ",")), np.nan, values)
    found.comma[is_plain] = np.where(cells.flags(pc.match_substring(plain, ".")), np.nan, values)
    others = np.flatnonzero(~is_plain & cells.filled(texts))
    if len(others):
        for whole, part in zip(found, _unusual(texts.take(others)), strict=True):
            whole[others] = part
    return found


def _floats(digits: pa.Array) -> np.ndarray:
    return pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()


def _with_mark(digits: pa.Array, mark: str) -> np.ndarray:
    group, decimal = ("[,' ’]", r"\.") if mark == "." else ("[.' ’]", ",")
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+"
    if mark == ".":
        whole += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakhs and crores
    is_valid = cells.matching(digits, rf"-?(?:(?:{whole})(?:{decimal}\d*)?|{decimal}\d+)(?:[eE][+-]?\d+)?")
    values = np.full(len(digits), np.nan)
    values[is_valid] = _floats(pc.replace_substring_regex(digits.filter(is_valid), group, ""))
    return values


def _western(text: str) -> str:
    return re.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0])), text).replace("٫", ".").replace("٬", ",")


def _unusual(texts: pa.Array) -> Numbers:
    if cells.matching(texts, r"-?[0-9.,]*[0-9]").all():
        return Numbers(_with_mark(texts, "."), _with_mark(texts, ","), np.full(len(texts), "", object))
    if pc.match_substring_regex(texts, r"[^\P{Nd}0-9]").true_count:
        texts = pa.array(map(_western, texts.to_pylist()), pa.string())
    for pattern, spelling in _RESPELLINGS:
        texts = pc.replace_substring_regex(texts, pattern, spelling)
    parts = [part.fill_null("") for part in pc.extract_regex(texts, _ADORNED).flatten()]
    lead, before, sign, digits, close, after, end = parts
    signs = pc.binary_join_element_wise(lead, sign, close, end, "")
    factors = np.select([cells.matching(signs, r"\+?"), cells.matching(signs, r"-|\(\)")], [1, -1], np.nan)
    divisors, units = _units(pc.binary_join_element_wise(before, after, ""))
    digits = pc.utf8_trim_whitespace(digits)
    point, comma = (_with_mark(digits, mark) * factors / divisors for mark in ".,")
    return Numbers(point, comma, units)


def _units(adornments: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """What to divide each number by, and its unit. The first is NaN for what makes it a word, as in 2nd or 4G."""
    encoded = adornments.dictionary_encode()
    spellings, places = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    is_shared = sum(map(bool, spellings)) == 1
    divisors, units = [], []
    for spelling, count in zip(spellings, np.bincount(places), strict=True):
        unit = spelling.strip().removesuffix(".")
        is_apart, is_frequent = spelling.startswith(" "), count > FEW_VALUES
        if UNIT.fullmatch(unit):
            is_unit = is_apart or is_frequent or not re.fullmatch("[a-z]", unit)
        else:
            is_unit = not spelling or (is_shared and is_apart and is_frequent)
        divisors.append(100 if unit == "%" else 1 if is_unit else np.nan)
        units.append("" if unit == "%" else re.sub(r"(?<=[a-z]{2})s$", "", unit))
    return np.array(divisors)[places], np.array(units, object)[places]

"""What a cell's text stands for, whatever its spelling."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = {"", "?", "na", "n/a", "n.a", "nan", "null", "<na>", "nat", "#n/a", "#na", "#div/0!", "#value!", "#ref!"}
MISSING |= {"#num!", "#name?", "#null!"}
MISSING_AMONG_NUMBERS = {"-", "--", "–", "—", ".", "none", "missing", "unknown", "n.d", "n/d", "k.a", "#nv", "\\n"}
"""Among words these are answers: "None" can be a diagnosis, and "-" a test's result."""

_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-"), 0xFEFF: None, 0x200B: None}


def tidy(text: str) -> str:
    """Without padding, and with one spelling of accents, spaces and full-width signs."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_PLAIN).split())


def key(text: str) -> str:
    """Equal for two spellings of one word."""
    folded = tidy(text).casefold()
    return folded.removesuffix(".") or folded


def flags(answers: pa.Array) -> np.ndarray:
    return answers.to_numpy(zero_copy_only=False)


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    """Which texts match as a whole."""
    return flags(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def filled(texts: pa.Array) -> np.ndarray:
    return flags(pc.binary_length(texts)) > 0


def among(texts: pa.Array, words: Collection[str]) -> np.ndarray:
    """Which tidy texts are one of these keys."""
    spellings = [*words, *(f"{word}." for word in words if word)]
    return flags(pc.is_in(pc.utf8_lower(texts), pa.array(spellings, pa.string())))


def tidied(texts: pa.Array) -> pa.Array:
    """`tidy` of each text. They have no padding as it is."""
    unusual = pc.match_substring_regex(texts, r"[^ -~]|  ")
    if not unusual.true_count:
        return texts
    return pc.replace_with_mask(texts, unusual, pa.array(map(tidy, texts.filter(unusual).to_pylist()), pa.string()))


def distinct(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The column's different texts, made tidy, and each row's place among them. Each is then parsed only once."""
    encoded = column.combine_chunks().dictionary_encode()
    return tidied(encoded.dictionary), encoded.indices.to_numpy()


def shown(number: float) -> str:
    return f"{number:.15g}"


def written(value: object) -> str:
    """A typed value as a cell's text."""
    if isinstance(value, float):
        # A further zero keeps a true 1.234 from looking like a thousand and more.
        return re.sub(r"^(-?\d+\.\d{3})$", r"\g<1>0", shown(value))
    return "" if value is None else str(value)

"""Text in any encoding, as UTF-8."""

import codecs

import pyarrow as pa

from fldash.core.errors import InputError, Problem

IN_USE = [
    *("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "koi8_r"),
    *("cp932", "euc_jp", "iso2022_jp", "gb18030", "cp950", "cp949"),
]
"""What programs save today. Among all encodings, a rare one often fits a few accents as well."""


def _is_plain_utf8(content: bytes) -> bool:
    """UTF-16 and ISO-2022 can pass for UTF-8, but for their NULs and escapes."""
    if b"\0" in content or b"\x1b" in content:
        return False
    try:
        return content.isascii() or bool(pa.scalar(content, pa.large_binary()).cast(pa.large_string()).is_valid)
    except pa.ArrowInvalid:
        return False


def _detected(content: bytes) -> str | None:
    import charset_normalizer

    # The library samples its input, and in a table of numbers it would miss the few words that tell.
    if b"\0" not in content and b"\x1b" not in content:
        content = b" ".join(dict.fromkeys(line for line in content.splitlines() if not line.isascii()))
    matches = charset_normalizer.from_bytes(content, cp_isolation=IN_USE)
    least_garbled = [match for match in matches if match.chaos == matches[0].chaos]
    names = [name for match in least_garbled for name in match.could_be_from_charset]
    return "cp1252" if "cp1252" in names else next(iter(names), None)


def as_utf8(content: bytes, filename: str, encoding: str | None) -> tuple[bytes, list[str]]:
    """With a note, if the encoding may be wrong."""
    if not encoding and _is_plain_utf8(content):
        return content.removeprefix(codecs.BOM_UTF8), []
    if not encoding:
        encoding = _detected(content)
    if encoding is None:
        kinds = "CSV or TSV, Excel, ODS, Parquet, ARFF, JSON, NPZ, and folders or zips of these or of pictures"
        raise InputError(f"{filename} is not text. These can be imported, if their names end accordingly: {kinds}.")
    try:
        decoded = content.decode(encoding).removeprefix("\ufeff").replace("\0", "").encode()
    except (ValueError, LookupError) as error:
        raise InputError(Problem("encoding", f"{filename} cannot be read as {encoding}: {error}.")) from error
    if encoding.lower().startswith(("utf", "ascii")) or decoded.isascii():
        return decoded, []
    return decoded, [f"{filename} was read as {encoding}. If accents look wrong, name its encoding."]

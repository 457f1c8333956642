"""Text in any encoding, as UTF-8."""

import codecs

import pyarrow as pa

from fldash.core.errors import InputError, Problem


def _is_plain_utf8(content: bytes) -> bool:
    """UTF-16 and ISO-2022 can pass for UTF-8, but for their NULs and escapes."""
    if b"\0" in content or b"\x1b" in content:
        return False
    try:
        return content.isascii() or bool(pa.scalar(content, pa.large_binary()).cast(pa.large_string()).is_valid)
    except pa.ArrowInvalid:
        return False


def as_utf8(content: bytes, filename: str, encoding: str | None) -> tuple[bytes, list[str]]:
    """With a note, if the encoding may be wrong."""
    if not encoding and _is_plain_utf8(content):
        return content.removeprefix(codecs.BOM_UTF8), []
    if not encoding:
        import chardet

        in_use = chardet.EncodingEra.MODERN_WEB
        encoding = chardet.detect(content, encoding_era=in_use, max_bytes=2**31, prefer_superset=True)["encoding"]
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

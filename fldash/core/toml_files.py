"""Settings as TOML files."""

import re
import tomllib
from os import PathLike
from pathlib import Path
from typing import Any

import tomli_w

from fldash.core import limits
from fldash.core.errors import InputError

MOST_LEVELS = 32
_TOO_DEEP = f"Settings can be nested {MOST_LEVELS} levels deep at most, and each dot in a key is a level."
_ENDLESS_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){200}""")
"""The parser's time grows with the square of a key's parts."""


def read_file(path: str | PathLike[str]) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            return read_toml(file.read(limits.EXPERIMENT_FILE_MB * 2**20 + 1))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_toml(content: bytes) -> dict[str, Any]:
    if len(content) > limits.EXPERIMENT_FILE_MB * 2**20:
        raise InputError(f"An experiment file can be {limits.EXPERIMENT_FILE_MB} MB at most.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError("The file is not UTF-8 text, which TOML must be. Save it again as UTF-8.") from error
    if _ENDLESS_KEY.search(text):
        raise InputError(_TOO_DEEP)
    try:
        values = tomllib.loads(text)
    except RecursionError as error:
        raise InputError(_TOO_DEEP) from error
    except ValueError as error:
        raise InputError(f"The file is not valid TOML: {error}.") from error
    check_depth(values)
    return values


def check_depth(value: Any, level: int = 0) -> None:
    """Refuse what the code that copies, checks and stores settings would run out of stack on."""
    if level > MOST_LEVELS:
        raise InputError(_TOO_DEEP)
    if isinstance(value, dict):
        for key, item in value.items():
            check_depth(item, level + 1 + str(key).count("."))
    elif isinstance(value, list):
        for item in value:
            check_depth(item, level + 1)


def write_toml(values: dict[str, Any]) -> str:
    return tomli_w.dumps(_without_none(values))


def _without_none(value: Any) -> Any:
    """TOML has no null. Settings read an empty table as one."""
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_none(item) for item in value]
    return {} if value is None else value

"""Settings as TOML files."""

import tomllib
from os import PathLike
from pathlib import Path
from typing import Any

import tomli_w

from fldash.core import limits
from fldash.core.errors import InputError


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
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError("The file is not UTF-8 text, which TOML must be. Save it again as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"The file is not valid TOML: {error}.") from error


def write_toml(values: dict[str, Any]) -> str:
    return tomli_w.dumps(_without_none(values))


def _without_none(value: Any) -> Any:
    """TOML has no null. Settings read an empty table as one."""
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_none(item) for item in value]
    return {} if value is None else value

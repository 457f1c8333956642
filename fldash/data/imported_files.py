"""Imported data sets on disk: one safetensors file each, with its description in the header."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from fldash.core.errors import InputError, Problem, unknown
from fldash.core.home import home

FORMAT = "1"
NAME = re.compile(r"\w([\w .-]{0,58}\w)?")


@dataclass(frozen=True)
class Imported:
    about: dict[str, Any]
    arrays: dict[str, np.ndarray]
    """x, y and site, each with train_ and test_ in front."""


def paths() -> dict[str, Path]:
    return {path.stem: path for path in sorted((home() / "imported").glob("*.safetensors"))}


def path_of(name: str) -> Path:
    if name not in paths():
        raise InputError(unknown("name", "imported data set", name, paths()))
    return paths()[name]


def about(path: Path) -> dict[str, Any]:
    return _about(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=256)
def _about(path: Path, modified: int) -> dict[str, Any]:
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
        if header["format"] != FORMAT:
            raise InputError(f"The data set {path.stem} was imported by a newer fldash. Upgrade to open it.")
        return json.loads(header["about"])
    except (SafetensorError, OSError, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"The file {path} is damaged. Import the data again, or remove it.") from error


def load(path: Path) -> Imported:
    return Imported(about(path), load_file(path))


def name_for(filename: str) -> str:
    return re.sub(r"\W+", "_", Path(filename).stem).strip("_")[:60] or "my_data"


def check_name(name: str, built_in: set[str], *, replace: bool) -> None:
    if not NAME.fullmatch(name):
        raise InputError(Problem("name", "Use up to 60 letters, digits, spaces, dots, hyphens and underscores."))
    if name.casefold() in built_in:
        raise InputError(Problem("name", f"'{name}' is a built-in data set. Choose another name."))
    twin = next((other for other in paths() if other.casefold() == name.casefold()), None)
    if twin and not (replace and twin == name):
        raise InputError(Problem("name", f"'{twin}' is imported already. Choose another name, or replace that one."))


def save(name: str, imported: Imported) -> None:
    folder = home() / "imported"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The file gets its real name only once it is whole.
        with TemporaryDirectory(dir=folder) as scratch:
            arrays = {key: np.ascontiguousarray(array) for key, array in imported.arrays.items()}
            save_file(arrays, Path(scratch) / "part", {"format": FORMAT, "about": json.dumps(imported.about)})
            (Path(scratch) / "part").replace(folder / f"{name}.safetensors")
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot write to {folder}, so nothing was imported: {error}") from error

"""Finding a pretrained model's files. Only safetensors and plain settings are read, and no code of the model's runs."""

import hashlib
import json
import re
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from fldash.core import files
from fldash.core.errors import InputError, Problem

PATTERNS = ["*.json", "*.txt", "*.model", "model*.safetensors"]
HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
BY_FOLDER = "Or give a folder with the model's config.json and model.safetensors."
_hub_folders: dict[str, Path] = {}
"""Asking the hub's library takes milliseconds even for a copy that is here, and a sweep asks thousands of times."""


class Source(NamedTuple):
    name: str
    folder: Path
    digest: str
    """Of the weights and every setting."""

    def settings(self, file: str = "config.json") -> dict[str, Any]:
        path = self.folder / file
        return json.loads(path.read_bytes()) if path.is_file() else {}


def refusal(message: str) -> InputError:
    return InputError(Problem("model.source", message))


def find(name: str) -> Source:
    if not find_spec("transformers"):
        message = 'Pretrained models need an extra. In the folder of fldash, run: pip install ".[pretrained]"'
        raise InputError(Problem("model.name", message))
    if _is_folder(name):
        folder = Path(name)
    elif name in _hub_folders and not _lack(_hub_folders[name]):
        folder = _hub_folders[name]
    else:
        folder = _hub_folders[name] = _from_hub(name)
    if lack := _lack(folder):
        raise refusal(f"'{name}' has no {lack}.")
    paths = sorted(path for pattern in PATTERNS for path in folder.glob(pattern))
    return Source(name, folder, _digest(tuple((path, files.signature(path)) for path in paths)))


def _is_folder(name: str) -> bool:
    with suppress(OSError, ValueError):  # a name that no file can have
        return Path(name).is_dir()
    return False


def resolved(name: str) -> str:
    """A folder by its whole path, since workers start elsewhere."""
    with suppress(RuntimeError):  # the home of a user who does not exist
        if _is_folder(path := str(Path(name).expanduser())):
            return str(Path(path).resolve())
    return name


def _lack(folder: Path) -> str | None:
    if not any(folder.glob("model*.safetensors")):
        return "model.safetensors. Other formats can run code, so they are never read. Save the model as safetensors"
    return None if (folder / "config.json").is_file() else "config.json. Save the model with save_pretrained"


def _from_hub(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    if not HUB_NAME.fullmatch(name):
        raise refusal(f"There is no folder '{name}', and a name on the model hub looks like 'maker/model'.")

    def fetch(**options: Any) -> Path:
        return Path(snapshot_download(name, allow_patterns=PATTERNS, ignore_patterns=["*/*"], **options))

    # A copy that is here is used without asking, so that results stay the same and no network is needed.
    with suppress(errors.LocalEntryNotFoundError, errors.HFValidationError):
        if not _lack(folder := fetch(local_files_only=True)):
            return folder
    try:
        return fetch()
    except Exception as error:  # the hub's client passes on those of its HTTP library
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        status = status or getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            cause = f"The model hub does not offer '{name}', and there is no such folder."
            raise refusal(f"{cause} Check the name; a gated model needs HF_TOKEN. {BY_FOLDER}") from error
        cause = f"'{name}' is not on this machine, and the model hub cannot be reached ({type(error).__name__})."
        raise refusal(f"{cause} Check the network, and try again. {BY_FOLDER}") from error


@lru_cache(maxsize=16)
def _digest(signed: tuple[tuple[Path, tuple[int, ...]], ...]) -> str:
    digest = hashlib.sha256()
    for path, _ in signed:
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()

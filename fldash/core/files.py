"""Writing files so that a failure leaves the old ones whole, and noticing that a file has changed."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4


def signature(path: Path) -> tuple[int, ...]:
    """Changes when the file is written to or replaced, so it can key a cache."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def write_to_disk(path: Path, content: bytes) -> None:
    """Returns only once a power cut could no longer lose it. Leaves nothing behind if it fails."""
    try:
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        with suppress(OSError):
            path.unlink()
        raise


def write_all(contents: Mapping[Path, bytes], *, private: bool = False) -> None:
    """No file gets its name until all are whole. A new `private` one can be read by its owner alone."""
    written: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            target = path.resolve()  # a link stays a link
            try:
                written[_write_beside(target, content, private)] = target
            except OSError as error:
                raise OSError(f"Cannot write {path}: {error.strerror}. No file was changed.") from error
        for partial, target in written.items():
            partial.replace(target)
    finally:
        for partial in written:
            partial.unlink(missing_ok=True)


def _write_beside(target: Path, content: bytes, private: bool) -> Path:
    if target.exists() and not target.is_file():
        raise OSError(None, "it is not an ordinary file")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid4().hex}.partial")
    partial.touch(0o600 if private else 0o666)
    write_to_disk(partial, content)
    with suppress(OSError):
        shutil.copymode(target, partial)
    return partial

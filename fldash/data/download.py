"""Verified downloads of data files."""

import gzip
import hashlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from fldash.core.errors import InputError, Problem

Progress = Callable[[str, int, int], None]
"""Called with the file's name, the bytes received and the bytes in all (0 if unknown)."""


def read_bytes(path: Path) -> bytes:
    try:
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except zlib.error as error:
        raise ValueError(f"{path.name} is damaged ({error})") from error


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str | None = None
    """`algorithm:digest` of the file as it is served."""
    unpacked_md5: str | None = None
    """For .gz files, whose packed bytes differ between mirrors."""

    @property
    def filename(self) -> str:
        return self.url.rsplit("/", 1)[1]

    def spellings(self, folder: Path) -> list[Path]:
        """Where the file may lie: people unpack what they download."""
        path = folder / self.filename
        return [path, path.with_suffix("")] if path.suffix in (".gz", ".bz2") and not self.checksum else [path]

    def fetch(self, folder: Path, progress: Progress | None) -> Path:
        import pooch

        reporter = _Reporter(self.filename, progress) if progress else False
        downloader = pooch.HTTPDownloader(progressbar=reporter, timeout=20, chunk_size=1 << 18)
        pooch.get_logger().setLevel("WARNING")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # The file gets its real name only once it is whole and verified.
            with TemporaryDirectory(dir=folder) as scratch:
                path = Path(pooch.retrieve(self.url, self.checksum, self.filename, scratch, downloader=downloader))
                if self.unpacked_md5 and hashlib.md5(read_bytes(path)).hexdigest() != self.unpacked_md5:
                    raise ValueError("its checksum is wrong")
                return path.replace(folder / self.filename)
        except (OSError, ValueError, EOFError) as error:
            message = (
                f"Could not download {self.url} ({_cause(error)}). Try again, or put {self.filename} into {folder} "
                "yourself, or choose fashion_mini, which needs no download."
            )
            raise InputError(Problem("data.name", message)) from error


def _cause(error: Exception) -> str:
    from requests import ConnectionError, Timeout

    return "the server cannot be reached" if isinstance(error, ConnectionError | Timeout) else str(error)


class _Reporter:
    """The part of tqdm's interface that pooch calls."""

    def __init__(self, filename: str, progress: Progress) -> None:
        self.filename, self.progress = filename, progress
        self.total = self.received = 0

    def update(self, count: int) -> None:
        self.received += count
        self.progress(self.filename, min(self.received, self.total or self.received), self.total)

    def reset(self) -> None:
        self.received = 0

    def close(self) -> None:
        pass

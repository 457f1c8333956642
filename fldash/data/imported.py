"""A user's imported data as a data set like any other, under the name that they gave it."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pydantic import Field, SerializeAsAny

from fldash.data.base import Dataset, DataSource, Sites
from fldash.data.partitions import Iid, Partition, Site
from fldash.errors import InputError
from fldash.method import REGISTRY
from fldash.tables import store
from fldash.tables.layout import Column


class ImportedSource(DataSource):
    """Data that you imported."""

    @classmethod
    def fetch(cls, progress: object = None) -> list[Path]:
        return [store.path_of(cls.name)]

    @classmethod
    def read(cls, files: list[Path]) -> Dataset:
        imported = store.load(files[0])
        about, arrays = imported.about, imported.arrays
        return Dataset(
            arrays["train_x"],
            arrays["train_y"],
            arrays["test_x"],
            arrays["test_y"],
            class_names=about["classes"],
            peak=about["peak"],
            columns=[Column(**column) for column in about["columns"]],
            sites=Sites(about["sites"], arrays["train_site"], arrays["test_site"]) if about["sites"] else None,
        )


@lru_cache(maxsize=256)
def source(name: str, sites: tuple[str, ...], is_image: bool) -> type[DataSource]:
    class Source(ImportedSource):
        """Data that you imported."""

        partition: SerializeAsAny[Partition] = Field(
            default_factory=Site if sites else Iid, title="Split", description="How the rows are shared among clients."
        )
        standardize: bool = Field(not is_image, title="Standardize", description="Shift and scale to mean 0, spread 1.")

    # Named only now, or it would register itself for good, in every home folder.
    Source.name, Source.title, Source.site_names = name, name, sites
    return Source


def sources() -> dict[str, type[DataSource]]:
    """A damaged file is left out here. The Data page and `fldash data list` report it."""
    found = {}
    for name, path in store.paths().items():
        with suppress(InputError, OSError):
            about = store.about(path)
            found[name] = source(name, tuple(about["sites"]), len(about["shape"]) == 3)
    return found


def add(name: str, imported: store.Imported, *, replace: bool = False) -> None:
    store.check_name(name, set(REGISTRY["data"]), replace=replace)
    store.save(name, imported)

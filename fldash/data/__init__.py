"""Data sets, and the ways to split one among clients."""

from fldash.core import registry
from fldash.data.base import Dataset, DataSource
from fldash.data.partitions import Partition

__all__ = ["DataSource", "Dataset", "Partition"]

registry.add_package("fldash.data.sources")

"""Data sets, and the ways to split one among clients."""

from fldash.data import images
from fldash.data.base import Dataset, DataSource
from fldash.data.partitions import Partition

__all__ = ["DataSource", "Dataset", "Partition", "images"]

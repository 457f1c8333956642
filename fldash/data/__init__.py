"""Data sets, and the ways to split one among clients."""

from fldash.data.base import Dataset, DataSource
from fldash.data.partitions import Partition
from fldash.method import register_all

__all__ = ["DataSource", "Dataset", "Partition"]

register_all(__name__)

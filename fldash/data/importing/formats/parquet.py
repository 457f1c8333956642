"""Parquet files."""

import io

from fldash.data.importing import guards
from fldash.data.importing.table import Table


def read(content: bytes, filename: str) -> Table:
    from pyarrow import parquet

    with guards.opening(filename, "Parquet"):
        file = parquet.ParquetFile(io.BytesIO(content))
        guards.check_cells(file.metadata.num_rows * file.metadata.num_columns)
        content_read = file.read()
        content_read.validate(full=True)  # damaged text would fail much later
        frame = content_read.to_pandas()
        return Table.of_frame(frame.reset_index(drop=not any(frame.index.names)), filename)

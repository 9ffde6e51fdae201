"""Writes Parquet as table writers do: with a page index, and without Arrow's own schema."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq


def write_parquet(path: Path, rows: pa.Table, page_rows: int | None = None, **options: Any) -> None:
    """`options` are those of `pyarrow.parquet.write_table`, such as `row_group_size` and `compression`."""
    defaults: dict[str, Any] = {"store_schema": False, "write_page_index": True, "store_decimal_as_integer": True}
    if page_rows:
        defaults |= {"data_page_size": 1, "write_batch_size": page_rows, "use_dictionary": False}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows, path, **defaults | options)


def column_chunks(path: Path) -> dict[tuple[int, str], range]:
    """The bytes of each column chunk, by row group and column."""
    footer, chunks = pq.read_metadata(path), {}
    for group in range(footer.num_row_groups):
        for index in range(footer.num_columns):
            chunk = footer.row_group(group).column(index)
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            chunks[group, chunk.path_in_schema] = range(start, start + chunk.total_compressed_size)
    return chunks

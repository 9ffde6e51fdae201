"""Ready-made tables of orders, for tests that need deletes but no particular ones."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from testkit.delta import DeltaTable
from testkit.iceberg import IcebergTable
from testkit.rows import orders


def iceberg_orders(path: Path, files: int = 4, file_rows: int = 100, note_bytes: int = 0, **table: Any) -> IcebergTable:
    """A table upgraded to version 3, with position deletes, equality deletes and vectors all in force."""
    orders_table, total = IcebergTable(path, **table), files * file_rows
    orders_table.append(*_batches(files, file_rows, note_bytes))
    orders_table.delete_where(pc.field("id").isin(range(1, total, 10)))
    orders_table.upsert(orders(range(2, total, 10), revision=1, note_bytes=note_bytes))
    orders_table.upgrade(3)
    orders_table.delete_where(pc.field("id").isin(range(5, total // 2, 10)))
    return orders_table


def delta_orders(path: Path, files: int = 4, file_rows: int = 100, note_bytes: int = 0, **table: Any) -> DeltaTable:
    """A table in which the first half of the files have had their vectors replaced once."""
    orders_table, total = DeltaTable(path, **table), files * file_rows
    orders_table.append(*_batches(files, file_rows, note_bytes))
    orders_table.delete_where(pc.field("id").isin(range(1, total, 10)))
    orders_table.delete_where(pc.field("id").isin(range(5, total // 2, 10)))
    return orders_table


def _batches(files: int, file_rows: int, note_bytes: int) -> list[pa.Table]:
    return [orders(range(i * file_rows, (i + 1) * file_rows), note_bytes=note_bytes) for i in range(files)]

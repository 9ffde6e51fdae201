"""What the Iceberg and Delta writers share: the columns, Parquet files and deletion vectors."""

from __future__ import annotations

import random
import struct
import uuid
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64

from bench.workload import Array

EPOCH_MS = 1_735_689_600_000  # 2025-01-01; a fixed clock keeps the output reproducible.
BASE_COLUMNS = pa.schema(
    {
        "id": pa.int64(),
        "ts": pa.timestamp("us", "UTC"),
        "amount": pa.float64(),
        "category": pa.string(),
        "name": pa.string(),
    }
)
# About parquet-java's 128 MiB of the base columns.
ROW_GROUP_ROWS = 4_800_000


def with_id(field: pa.Field, field_id: int) -> pa.Field:
    return field.with_metadata({"PARQUET:field_id": str(field_id)})


def id_of(field: pa.Field) -> int:
    return int(field.metadata[b"PARQUET:field_id"])


def numbered(schema: pa.Schema) -> pa.Schema:
    """Give every field an id: the columns first, then what is nested in them."""
    nested_ids = iter(range(len(schema) + 1, 2**31))

    def number(field: pa.Field, field_id: int | None = None) -> pa.Field:
        field, kind = with_id(field, field_id or next(nested_ids)), field.type
        if pa.types.is_struct(kind):
            return field.with_type(pa.struct([number(child) for child in kind]))
        if pa.types.is_map(kind):
            return field.with_type(pa.map_(number(kind.key_field), number(kind.item_field)))
        if pa.types.is_list(kind):
            return field.with_type(pa.list_(number(kind.value_field)))
        return field

    return pa.schema([number(field, i) for i, field in enumerate(schema, 1)])


def write_parquet(path: Path, rows: pa.Table, schema: pa.Schema, codec: str, whole: bool = False) -> pq.FileMetaData:
    """Write a file laid out as parquet-java lays it out by default. A `whole` file is one row group."""
    path.parent.mkdir(parents=True, exist_ok=True)
    footers: list[pq.FileMetaData] = []
    pq.write_table(
        pa.table(rows.columns, schema=schema),
        path,
        compression=codec,
        compression_level=3 if codec == "zstd" else None,
        use_dictionary=["category", "file_path"],  # Java falls back to PLAIN for the others.
        row_group_size=max(1, len(rows)) if whole else ROW_GROUP_ROWS,
        max_rows_per_page=20_000,
        write_page_index=True,
        store_schema=False,
        metadata_collector=footers,
    )
    return footers[0]


def deletion_vector(positions: Array) -> bytes:
    """Length, magic, portable Roaring bitmap, CRC: the framing Iceberg and Delta share."""
    bitmap = BitMap64(positions.tolist())
    bitmap.run_optimize()
    body = b"\xd1\xd3\x39\x64" + bitmap.serialize()
    return struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))


def extremes(column: pa.ChunkedArray) -> tuple[Any, Any]:
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.int64())
    both = pc.min_max(column)
    return both["min"].as_py(), both["max"].as_py()


class Writer:
    """Files go under `root`; metadata refers to them under `uri`."""

    def __init__(self, root: Path, uri: str, seed: int) -> None:
        self.root, self.uri = root, uri
        self.random = random.Random(f"{seed}/{root.name}")

    def new_uuid(self) -> uuid.UUID:
        return uuid.UUID(int=self.random.getrandbits(128), version=4)

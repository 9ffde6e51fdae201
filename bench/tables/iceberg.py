"""A minimal Iceberg (v2, v3) writer: just what the benchmark tables need."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa

from bench.tables.files import (
    BASE_COLUMNS,
    EPOCH_MS,
    Writer,
    deletion_vector,
    extremes,
    id_of,
    numbered,
    with_id,
    write_parquet,
)
from bench.tables.manifests import PARTITIONINGS, manifest_list_schema, manifest_schema
from bench.workload import Array, Json

DATA, POSITION_DELETES, EQUALITY_DELETES = range(3)
ROW_POSITION_ID = 2147483645
POSITION_COLUMNS = pa.schema(
    [
        with_id(pa.field("file_path", pa.string(), False), 2147483546),
        with_id(pa.field("pos", pa.int64(), False), 2147483545),
    ]
)
PRIMITIVES = {"int64": "long", "double": "double", "string": "string", "timestamp[us, tz=UTC]": "timestamptz"}


def _field(field: pa.Field) -> Json:
    return {"id": id_of(field), "name": field.name, "required": not field.nullable, "type": _type(field.type)}


def _type(kind: pa.DataType) -> Json | str:
    if pa.types.is_struct(kind):
        return {"type": "struct", "fields": [_field(child) for child in kind]}
    if pa.types.is_map(kind):
        key = {"key-id": id_of(kind.key_field), "key": _type(kind.key_type)}
        value = {"value-id": id_of(kind.item_field), "value": _type(kind.item_type), "value-required": False}
        return {"type": "map", **key, **value}
    if pa.types.is_list(kind):
        element = {"element-id": id_of(kind.value_field), "element": _type(kind.value_type)}
        return {"type": "list", **element, "element-required": False}
    return PRIMITIVES[str(kind)]


def _bound(value: float | str) -> bytes:
    if isinstance(value, str):
        return value.encode()
    return struct.pack("<d" if isinstance(value, float) else "<q", value)


def _pairs(values: dict[int, Any]) -> list[Json]:
    return [{"key": k, "value": v} for k, v in values.items()]


class IcebergWriter(Writer):
    """Write files, `commit` the entries they return, then `close`."""

    def __init__(
        self,
        root: Path,
        uri: str,
        seed: int,
        version: int = 2,
        partition: str | None = None,
        key: Sequence[str] = (),
        columns: pa.Schema = BASE_COLUMNS,
    ) -> None:
        super().__init__(root, uri, seed)
        self.version, self.partition, self.key = version, partition, list(key)
        self.columns = numbered(pa.schema(f.with_nullable(f.name not in key) for f in columns))
        self.ids = {f.name: id_of(f) for f in self.columns}
        self.schema = {
            "type": "struct",
            "schema-id": 0,
            "identifier-field-ids": [self.ids[name] for name in key],
            "fields": [_field(f) for f in self.columns],
        }
        self.spec: list[Json] = []
        if partition:
            source, transform, _ = PARTITIONINGS[partition]
            self.spec = [{"name": partition, "transform": transform, "source-id": self.ids[source], "field-id": 1000}]
        self.files: list[Json] = []
        self.manifests: list[Json] = []
        self.snapshots: list[Json] = []
        self.next_row_id = 0
        (root / "metadata").mkdir(parents=True)

    def data(self, rows: pa.Table, part: int | str | None = None) -> Json:
        return self._parquet(DATA, rows, part, self.columns) | {"sort_order_id": 0}

    def equality_deletes(self, rows: pa.Table, part: int | str | None = None) -> Json:
        keys = pa.schema(self.columns.field(name) for name in self.key)
        entry = self._parquet(EQUALITY_DELETES, rows.select(self.key), part, keys)
        return entry | {"equality_ids": [self.ids[name] for name in self.key], "sort_order_id": 0}

    def position_deletes(self, deleted: dict[str, Array], part: int | None = None) -> Json:
        """One Parquet file deleting these sorted positions of these data files."""
        rows = pa.concat_tables(
            pa.table({"file_path": pa.repeat(path, len(positions)), "pos": positions})
            for path, positions in sorted(deleted.items())
        )
        return self._parquet(POSITION_DELETES, rows, part, POSITION_COLUMNS)

    def deletion_vectors(self, deleted: dict[str, Array]) -> list[Json]:
        """One Puffin file holding a deletion vector for each of these data files."""
        name = f"data/{self.new_uuid()}-deletes.puffin"
        content = bytearray(b"PFA1")
        blobs: list[Json] = []
        for path, positions in deleted.items():
            blob = deletion_vector(positions)
            blobs.append(
                {
                    "type": "deletion-vector-v1",
                    "fields": [ROW_POSITION_ID],
                    "snapshot-id": -1,
                    "sequence-number": -1,
                    "offset": len(content),
                    "length": len(blob),
                    "properties": {"referenced-data-file": path, "cardinality": str(len(positions))},
                }
            )
            content += blob
        footer = json.dumps({"blobs": blobs, "properties": {"created-by": "yardstick"}}).encode()
        content += b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1"
        (self.root / name).write_bytes(content)
        return [
            {
                "content": POSITION_DELETES,
                "file_path": f"{self.uri}/{name}",
                "file_format": "PUFFIN",
                "partition": {},
                "record_count": len(positions),
                "file_size_in_bytes": len(content),
                "referenced_data_file": path,
                "content_offset": blob["offset"],
                "content_size_in_bytes": blob["length"],
            }
            for (path, positions), blob in zip(deleted.items(), blobs, strict=True)
        ]

    def commit(self, files: Sequence[Json]) -> None:
        """Add one snapshot, in which all of `files` have the same sequence number."""
        sequence, snapshot_id = len(self.snapshots) + 1, self.random.getrandbits(63)
        data = [f for f in files if f["content"] == DATA]
        deletes = [f for f in files if f["content"] != DATA]
        first_row_id = self.next_row_id
        self.files += files
        self.manifests[:0] = [self._manifest(group, snapshot_id, sequence) for group in (data, deletes) if group]
        self.next_row_id += sum(f["record_count"] for f in data)

        ids = {"snapshot-id": snapshot_id, "sequence-number": sequence}
        if self.snapshots:
            ids["parent-snapshot-id"] = self.snapshots[-1]["snapshot-id"]
        if self.version == 3:
            ids |= {"first-row-id": first_row_id, "added-rows": self.next_row_id - first_row_id}
        name = f"metadata/snap-{snapshot_id}-1-{self.new_uuid()}.avro"
        self._avro(name, manifest_list_schema(self.version), self.manifests, ids)
        operation = "append" if not deletes else "overwrite" if data else "delete"
        self.snapshots.append(
            {
                **ids,
                "timestamp-ms": EPOCH_MS + sequence * 60_000,
                "summary": {"operation": operation, **self._totals()},
                "manifest-list": f"{self.uri}/{name}",
                "schema-id": 0,
            }
        )

    def close(self) -> str:
        """Write the table metadata and return its URI."""
        head = self.snapshots[-1]
        metadata = {
            "format-version": self.version,
            "table-uuid": str(self.new_uuid()),
            "location": self.uri,
            "last-sequence-number": head["sequence-number"],
            "last-updated-ms": head["timestamp-ms"],
            "last-column-id": max(map(int, re.findall(r'id": (\d+)', json.dumps(self.schema)))),
            "current-schema-id": 0,
            "schemas": [self.schema],
            "default-spec-id": 0,
            "partition-specs": [{"spec-id": 0, "fields": self.spec}],
            "last-partition-id": 999 + len(self.spec),
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": {"write.parquet.compression-codec": "zstd", "write.delete.mode": "merge-on-read"},
            "current-snapshot-id": head["snapshot-id"],
            "refs": {"main": {"snapshot-id": head["snapshot-id"], "type": "branch"}},
            "snapshots": self.snapshots,
            "snapshot-log": [{k: s[k] for k in ("timestamp-ms", "snapshot-id")} for s in self.snapshots],
            "metadata-log": [],
            **({"next-row-id": self.next_row_id} if self.version == 3 else {}),
        }
        number = len(self.snapshots) + 1
        (self.root / f"metadata/v{number}.metadata.json").write_text(json.dumps(metadata))
        (self.root / "metadata/version-hint.text").write_text(str(number))
        return f"{self.uri}/metadata/v{number}.metadata.json"

    def _parquet(self, content: int, rows: pa.Table, part: int | str | None, schema: pa.Schema) -> Json:
        folder = f"data/{self.partition}={part}" if self.partition else "data"
        name = f"{folder}/{len(self.snapshots):05}-{self.new_uuid()}{'-deletes' if content else ''}.parquet"
        footer = write_parquet(self.root / name, rows, schema, "zstd", whole=content != DATA)
        groups = [footer.row_group(i) for i in range(footer.num_row_groups)]
        leaves = {footer.schema.column(i).path: i for i in range(footer.num_columns)}
        # By default Iceberg keeps metrics for the first 100 columns.
        ids = {f.name: id_of(f) for f in list(schema)[:100] if f.name in leaves}
        lower, upper, sizes = {}, {}, {}
        for column, field_id in ids.items():
            sizes[field_id] = sum(group.column(leaves[column]).total_compressed_size for group in groups)
            low, high = extremes(rows[column])
            if low is None:
                continue
            if isinstance(low, str) and column != "file_path":  # The default metrics mode, truncate(16).
                low, high = low[:16], high if len(high) <= 16 else high[:15] + chr(ord(high[15]) + 1)
            lower[field_id], upper[field_id] = _bound(low), _bound(high)
        return {
            "content": content,
            "file_path": f"{self.uri}/{name}",
            "file_format": "PARQUET",
            "partition": {self.partition: part} if self.partition else {},
            "record_count": len(rows),
            "file_size_in_bytes": (self.root / name).stat().st_size,
            "column_sizes": _pairs(sizes),
            "value_counts": _pairs(dict.fromkeys(ids.values(), len(rows))),
            "null_value_counts": _pairs({field_id: rows[column].null_count for column, field_id in ids.items()}),
            "nan_value_counts": _pairs({self.ids["amount"]: 0} if content == DATA else {}),
            "lower_bounds": _pairs(lower),
            "upper_bounds": _pairs(upper),
            "split_offsets": [g.column(0).dictionary_page_offset or g.column(0).data_page_offset for g in groups],
        }

    def _manifest(self, files: list[Json], snapshot_id: int, sequence: int) -> Json:
        is_data = files[0]["content"] == DATA
        name = f"metadata/{self.new_uuid()}-m0.avro"
        header = {
            "schema": json.dumps(self.schema),
            "schema-id": 0,
            "partition-spec": json.dumps(self.spec),
            "partition-spec-id": 0,
            "content": "data" if is_data else "deletes",
        }
        # Sequence numbers and row ids stay null, to be inherited from the manifest list.
        entries = [{"status": 1, "snapshot_id": snapshot_id, "data_file": f} for f in files]
        self._avro(name, manifest_schema(self.version, self.partition), entries, header)
        summaries = []
        if self.partition:
            parts = [f["partition"][self.partition] for f in files]
            low, high = (p.encode() if isinstance(p, str) else struct.pack("<i", p) for p in (min(parts), max(parts)))
            summaries = [{"contains_null": False, "contains_nan": False, "lower_bound": low, "upper_bound": high}]
        return {
            "manifest_path": f"{self.uri}/{name}",
            "manifest_length": (self.root / name).stat().st_size,
            "partition_spec_id": 0,
            "content": 0 if is_data else 1,
            "sequence_number": sequence,
            "min_sequence_number": sequence,
            "added_snapshot_id": snapshot_id,
            "added_files_count": len(files),
            "existing_files_count": 0,
            "deleted_files_count": 0,
            "added_rows_count": sum(f["record_count"] for f in files),
            "existing_rows_count": 0,
            "deleted_rows_count": 0,
            "partitions": summaries,
            "first_row_id": self.next_row_id if is_data else None,
        }

    def _totals(self) -> dict[str, str]:
        counts = [[f["record_count"] for f in self.files if f["content"] == content] for content in range(3)]
        totals = {
            "records": sum(counts[DATA]),
            "data-files": len(counts[DATA]),
            "delete-files": len(self.files) - len(counts[DATA]),
            "position-deletes": sum(counts[POSITION_DELETES]),
            "equality-deletes": sum(counts[EQUALITY_DELETES]),
            "files-size": sum(f.get("content_size_in_bytes") or f["file_size_in_bytes"] for f in self.files),
        }
        return {f"total-{k}": str(v) for k, v in totals.items()}

    def _avro(self, name: str, schema: Json, records: list[Json], header: Json) -> None:
        metadata = {k: str(v) for k, v in (header | {"format-version": self.version}).items()}
        with (self.root / name).open("wb") as out:
            marker = self.random.randbytes(16)
            fastavro.writer(out, schema, records, "deflate", 64_000, metadata, sync_marker=marker)

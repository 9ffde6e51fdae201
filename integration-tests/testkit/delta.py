"""Writes a Delta table with deletion vectors, and knows its right rows."""

import json
import os
import struct
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from testkit import vectors
from testkit.parquet import write_parquet
from testkit.rows import ORDERS, as_table, commit_time_ms, live_rows, masks

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
TYPE_NAMES = {
    pa.bool_(): "boolean",
    pa.int32(): "integer",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.binary(): "binary",
    pa.date32(): "date",
    pa.timestamp("us", "UTC"): "timestamp",
}

_TEXT, _INT, _LONG = pa.string(), pa.int32(), pa.int64()
_NAMES, _MAP = pa.list_(_TEXT), pa.map_(_TEXT, _TEXT)
_VECTOR = {"storageType": _TEXT, "pathOrInlineDv": _TEXT, "offset": _INT, "sizeInBytes": _INT, "cardinality": _LONG}
_ACTIONS = {
    "protocol": {
        "minReaderVersion": _INT,
        "minWriterVersion": _INT,
        "readerFeatures": _NAMES,
        "writerFeatures": _NAMES,
    },
    "metaData": {
        "id": _TEXT,
        "format": pa.struct({"provider": _TEXT, "options": _MAP}),
        "schemaString": _TEXT,
        "partitionColumns": _NAMES,
        "configuration": _MAP,
    },
    "add": {
        "path": _TEXT,
        "partitionValues": _MAP,
        "size": _LONG,
        "modificationTime": _LONG,
        "dataChange": pa.bool_(),
        "stats": _TEXT,
        "deletionVector": pa.struct(_VECTOR),
        "baseRowId": _LONG,
        "defaultRowCommitVersion": _LONG,
    },
}
CHECKPOINT = pa.schema({name: pa.struct(members) for name, members in _ACTIONS.items()})


@dataclass(eq=False)
class DeltaFile:
    path: Path
    uri: str
    rows: pa.Table = field(repr=False)
    # The `add` action, without a vector. A test may alter it before the commit.
    action: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class LogicalFile:
    """A data file with the vector that it has in some version."""

    file: DeltaFile
    deleted: frozenset[int] = frozenset()
    vector: dict[str, Any] | None = None

    def action(self) -> dict[str, Any]:
        if self.vector is None:
            return self.file.action
        stats = json.loads(self.file.action["stats"]) | {"tightBounds": False}
        return self.file.action | {"deletionVector": self.vector, "stats": json.dumps(stats)}


class DeltaTable:
    """Version 0 is the empty table. Columns are flat; `options` are those of `write_parquet`."""

    def __init__(
        self,
        path: Path,
        schema: pa.Schema = ORDERS,
        *,
        partition_by: Sequence[str] = (),
        uri: str | None = None,
        column_mapping: bool = False,
        row_tracking: bool = False,
    ) -> None:
        """`uri` is where the directory will be read from, when that is not `path`."""
        self.path, self.uri, self.schema, self.partition_by = path, uri or str(path.resolve()), schema, partition_by
        self.versions: list[dict[DeltaFile, LogicalFile]] = []
        self.vector_files: list[Path] = []
        self._physical = {name: f"col-{i}" if column_mapping else name for i, name in enumerate(schema.names, 1)}
        self._row_tracking, self._files_written, self._rows_written = row_tracking, 0, 0
        (path / "_delta_log").mkdir(parents=True)

        read, written, settings = ["deletionVectors"], [], {"delta.enableDeletionVectors": "true"}
        columns = [_column(column) for column in schema]
        if column_mapping:
            read.append("columnMapping")
            settings |= {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": str(len(columns))}
            for id, (column, name) in enumerate(zip(columns, self._physical.values(), strict=True), 1):
                column["metadata"] = {"delta.columnMapping.id": id, "delta.columnMapping.physicalName": name}
        if row_tracking:
            written += ["rowTracking", "domainMetadata"]
            settings |= {
                "delta.enableRowTracking": "true",
                "delta.rowTracking.materializedRowIdColumnName": "_stored_row_id",
                "delta.rowTracking.materializedRowCommitVersionColumnName": "_stored_version",
            }
        self.protocol = {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": read,
            "writerFeatures": read + written,
        }
        self.metadata = {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": columns}),
            "partitionColumns": list(partition_by),
            "configuration": settings,
        }
        self.commit(operation="CREATE TABLE", actions=[{"protocol": self.protocol}, {"metaData": self.metadata}])

    def __str__(self) -> str:
        return self.uri

    def log_path(self, version: int) -> Path:
        return self.path / "_delta_log" / f"{version:020}.json"

    def data_files(self, rows: Any, **options: Any) -> list[DeltaFile]:
        """One file for each partition that the rows fall in."""
        rows, indices = as_table(rows, self.schema), defaultdict(list)
        for index, row in enumerate(rows.select(self.partition_by).to_pylist()):
            indices[tuple(None if value is None else str(value) for value in row.values())].append(index)
        return [self._write(rows.take(group), values, **options) for values, group in indices.items()]

    def _write(self, rows: pa.Table, values: tuple[str | None, ...], **options: Any) -> DeltaFile:
        partition = {self._physical[name]: value for name, value in zip(self.partition_by, values, strict=True)}
        directories = [f"{key}={quote(value or '__HIVE_DEFAULT_PARTITION__', '')}" for key, value in partition.items()]
        name = "/".join([*directories, f"part-{self._files_written:05}.parquet"])
        stored = rows.drop_columns(list(self.partition_by))
        stored = stored.rename_columns([self._physical[column] for column in stored.column_names])
        write_parquet(self.path / name, stored, **options)
        action = {
            "path": quote(name, "/="),
            "partitionValues": partition,
            "size": (self.path / name).stat().st_size,
            "modificationTime": commit_time_ms(len(self.versions)),
            "stats": json.dumps(_statistics(stored), default=_statistic_text),
        }
        if self._row_tracking:
            action |= {"baseRowId": self._rows_written, "defaultRowCommitVersion": len(self.versions)}
        self._files_written, self._rows_written = self._files_written + 1, self._rows_written + len(rows)
        return DeltaFile(self.path / name, f"{self.uri}/{name}", rows, action)

    def commit(
        self,
        *added: DeltaFile | LogicalFile,
        remove: Iterable[DeltaFile] = (),
        operation: str = "WRITE",
        actions: Sequence[dict[str, Any]] = (),
    ) -> int:
        """Returns the new version."""
        version, changes_data = len(self.versions), {"dataChange": operation != "OPTIMIZE"}
        state, time = dict(self.versions[-1]) if self.versions else {}, commit_time_ms(version)
        removed = [state.pop(file).action() | changes_data | {"deletionTimestamp": time} for file in remove]
        lines = [{"commitInfo": {"timestamp": time, "operation": operation}}, *actions]
        for file in added:
            logical = file if isinstance(file, LogicalFile) else LogicalFile(file)
            state[logical.file] = logical
            lines.append({"add": logical.action() | changes_data})
        lines += [{"remove": action} for action in removed]
        self.log_path(version).write_text("".join(json.dumps(line) + "\n" for line in lines))
        # A version's time is its log file's.
        os.utime(self.log_path(version), (time / 1000, time / 1000))
        self.versions.append(state)
        return version

    def append(self, *batches: Any, **options: Any) -> list[DeltaFile]:
        """A data file for each batch and partition."""
        files = [file for rows in batches for file in self.data_files(rows, **options)]
        self.commit(*files)
        return files

    def delete(self, positions: Mapping[DeltaFile, Iterable[int]], storage: str = "u", prefix: str = "") -> int:
        """Extends the files' vectors: in one new file (`u` by relative path, `p` by absolute) or inline (`i`)."""
        id, content, added = uuid.uuid4(), b"\x01", []
        name = f"{prefix}/deletion_vector_{id}.bin".lstrip("/")
        url = f"{self.uri if '://' in self.uri else 'file://' + quote(self.uri)}/{name}"
        for file, its_positions in positions.items():
            logical = self.versions[-1][file]
            deleted = logical.deleted | set(its_positions)
            payload = vectors.payload(deleted)
            where = {"u": prefix + _z85(id.bytes), "p": url, "i": _z85(payload)}[storage]
            vector = {"storageType": storage, "pathOrInlineDv": where, "sizeInBytes": len(payload)}
            vector |= {"cardinality": len(deleted), **({} if storage == "i" else {"offset": len(content)})}
            content += vectors.encode(deleted)
            added.append(replace(logical, deleted=deleted, vector=vector))
        if storage != "i":
            self.vector_files.append(self.path / name)
            self.vector_files[-1].parent.mkdir(exist_ok=True)
            self.vector_files[-1].write_bytes(content)
        return self.commit(*added, remove=positions, operation="DELETE")

    def delete_where(self, condition: pc.Expression, storage: str = "u") -> int:
        hits = {file: self._physical_rows(logical).filter(condition) for file, logical in self.versions[-1].items()}
        return self.delete({file: rows["_pos"].to_pylist() for file, rows in hits.items() if len(rows)}, storage)

    def compact(self, files: Iterable[DeltaFile] | None = None) -> int:
        """Rewrites the live rows of these files, by default all."""
        files = self.files() if files is None else list(files)
        rows = live_rows([self._physical_rows(self.versions[-1][file]) for file in files], self.schema.names)
        return self.commit(*self.data_files(rows), remove=files, operation="OPTIMIZE")

    def add_feature(self, name: str, *actions: dict[str, Any]) -> int:
        self.protocol = {
            key: [*value, name] if isinstance(value, list) else value for key, value in self.protocol.items()
        }
        return self.commit(operation="UPGRADE PROTOCOL", actions=[{"protocol": self.protocol}, *actions])

    def checkpoint(self) -> Path:
        """A classic checkpoint of the newest version."""
        version = len(self.versions) - 1
        adds = [{"add": logical.action() | {"dataChange": False}} for logical in self.versions[-1].values()]
        actions = [{"protocol": self.protocol}, {"metaData": self.metadata}, *adds]
        path = self.log_path(version).with_suffix(".checkpoint.parquet")
        write_parquet(path, pa.Table.from_pylist(actions, CHECKPOINT))
        path.with_name("_last_checkpoint").write_text(json.dumps({"version": version, "size": len(actions)}))
        return path

    def files(self, snapshot: int | None = None) -> list[DeltaFile]:
        return list(self._state(snapshot))

    def masks(self, snapshot: int | None = None, condition: pc.Expression | None = None) -> dict[str, list[int]]:
        files = {file.action["path"]: self._physical_rows(logical) for file, logical in self._state(snapshot).items()}
        return masks(files, condition)

    def rows(self, snapshot: int | None = None, columns: Sequence[str] | None = None) -> pa.Table:
        """What a scan must return, in no particular order."""
        return live_rows(list(map(self._physical_rows, self._state(snapshot).values())), columns or self.schema.names)

    def _state(self, version: int | None) -> dict[DeltaFile, LogicalFile]:
        return self.versions[-1 if version is None else version]

    def _physical_rows(self, logical: LogicalFile) -> pa.Table:
        file, positions = logical.file, range(len(logical.file.rows))
        columns = {
            "_file": [file.uri for _ in positions],
            "_pos": list(positions),
            "_deleted": [position in logical.deleted for position in positions],
        }
        if self._row_tracking:
            columns["_row_id"] = [file.action["baseRowId"] + position for position in positions]
            columns["_last_updated_sequence_number"] = [file.action["defaultRowCommitVersion"] for _ in positions]
        return pa.table(dict(zip(file.rows.column_names, file.rows.columns, strict=True)) | columns)


def _column(column: pa.Field) -> dict[str, Any]:
    type = column.type
    name = f"decimal({type.precision},{type.scale})" if pa.types.is_decimal(type) else TYPE_NAMES[type]
    return {"name": column.name, "type": name, "nullable": column.nullable, "metadata": {}}


def _statistics(rows: pa.Table) -> dict[str, Any]:
    least, greatest, nulls = {}, {}, {}
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        values, nulls[name] = column.drop_null().to_pylist(), column.null_count
        if values and column.type not in (pa.bool_(), pa.binary()) and all(value == value for value in values):
            least[name], greatest[name] = min(values), max(values)
    return {"numRecords": len(rows), "minValues": least, "maxValues": greatest, "nullCount": nulls}


def _statistic_text(value: Any) -> Any:
    # Delta cuts timestamps down to milliseconds, the maximum too.
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return value.isoformat() if hasattr(value, "isoformat") else float(value)


def _z85(data: bytes) -> str:
    words = struct.iter_unpack(">I", data + bytes(-len(data) % 4))
    return "".join(Z85[word // 85**power % 85] for (word,) in words for power in range(4, -1, -1))

"""Writes Iceberg manifests and manifest lists."""

import json
from pathlib import Path
from typing import Any

import fastavro

from testkit import fields
from testkit.iceberg_model import ADDED, DATA, DELETED, EXISTING, Entry, Manifest
from testkit.partitions import Spec

STATUS_NAMES = {ADDED: "added", EXISTING: "existing", DELETED: "deleted"}


def write_avro(path: Path, schema: Any, records: Any, metadata: dict[str, str] | None = None, **options: Any) -> None:
    with path.open("wb") as output:
        fastavro.writer(output, schema, records, metadata=metadata, **{"codec": "deflate", **options})


def write_manifest(path: Path, entries: list[Entry], version: int, table_schema: dict[str, Any]) -> dict[str, Any]:
    """Returns what the manifest list must say about these entries, which share one spec."""
    spec, is_data = entries[0].file.spec, entries[0].file.content == DATA
    metadata = {
        "schema": json.dumps(table_schema),
        "partition-spec": json.dumps([part.to_json() for part in spec.parts]),
        "partition-spec-id": str(spec.id),
        "format-version": str(version),
        "content": "data" if is_data else "deletes",
    }
    write_avro(path, _entry_schema(spec, version), map(_entry_record, entries), metadata)
    record = {
        "manifest_length": path.stat().st_size,
        "partition_spec_id": spec.id,
        "content": 0 if is_data else 1,
        "min_sequence_number": min(entry.sequence for entry in entries),
        "partitions": [_summary(spec, index, entries) for index in range(len(spec.parts))],
    }
    for status, name in STATUS_NAMES.items():
        counts = [entry.file.record["record_count"] for entry in entries if entry.status == status]
        record |= {f"{name}_files_count": len(counts), f"{name}_rows_count": sum(counts)}
    return record


def write_manifest_list(path: Path, manifests: list[Manifest], version: int) -> None:
    records = [manifest.record | {"first_row_id": manifest.first_row_id} for manifest in manifests]
    write_avro(path, _list_schema(version), records, {"format-version": str(version)})


def _entry_record(entry: Entry) -> dict[str, Any]:
    file = {name: _pairs(value) if isinstance(value, dict) else value for name, value in entry.file.record.items()}
    names = [part.field.name for part in entry.file.spec.parts]
    file |= {"partition": dict(zip(names, entry.file.partition, strict=True)), "first_row_id": entry.first_row_id}
    # As real writers do, leave out the numbers that a reader must inherit.
    is_new = entry.status == ADDED
    return {
        "status": entry.status,
        "snapshot_id": entry.snapshot_id,
        "sequence_number": None if is_new and entry.sequence == entry.file_sequence else entry.sequence,
        "file_sequence_number": None if is_new else entry.file_sequence,
        "data_file": {"block_size_in_bytes": 0, **file},
    }


def _pairs(values: dict[int, Any]) -> list[dict[str, Any]]:
    return [{"key": key, "value": value} for key, value in values.items()]


def _summary(spec: Spec, index: int, entries: list[Entry]) -> dict[str, Any]:
    values = [entry.file.partition[index] for entry in entries]
    ordered = [value for value in values if value is not None and value == value]
    lower, upper = fields.bounds(ordered, spec.parts[index].field.type) if ordered else (None, None)
    has_nan = any(value != value for value in values)
    return {"contains_null": None in values, "contains_nan": has_nan, "lower_bound": lower, "upper_bound": upper}


def _required(id: int, name: str, type: Any) -> dict[str, Any]:
    return {"name": name, "type": type, "field-id": id}


def _optional(id: int, name: str, type: Any) -> dict[str, Any]:
    return _required(id, name, ["null", type]) | {"default": None}


def _record(name: str, members: list[Any]) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": members}


def _list(element_id: int, type: Any) -> dict[str, Any]:
    return {"type": "array", "items": type, "element-id": element_id}


def _by_field_id(key_id: int, type: str) -> dict[str, Any]:
    pair = [_required(key_id, "key", "int"), _required(key_id + 1, "value", type)]
    return {"type": "array", "logicalType": "map", "items": _record(f"k{key_id}_v{key_id + 1}", pair)}


def _entry_schema(spec: Spec, version: int) -> dict[str, Any]:
    entry = [_required(0, "status", "int"), (_required if version == 1 else _optional)(1, "snapshot_id", "long")]
    file = [
        _required(100, "file_path", "string"),
        _required(101, "file_format", "string"),
        _required(102, "partition", fields.avro_record("r102", [part.field for part in spec.parts])),
        _required(103, "record_count", "long"),
        _required(104, "file_size_in_bytes", "long"),
        _optional(109, "value_counts", _by_field_id(119, "long")),
        _optional(110, "null_value_counts", _by_field_id(121, "long")),
        _optional(137, "nan_value_counts", _by_field_id(138, "long")),
        _optional(125, "lower_bounds", _by_field_id(126, "bytes")),
        _optional(128, "upper_bounds", _by_field_id(129, "bytes")),
        _optional(131, "key_metadata", "bytes"),
        _optional(132, "split_offsets", _list(133, "long")),
    ]
    if version == 1:
        file.insert(5, _required(105, "block_size_in_bytes", "long"))
    else:
        entry += [_optional(3, "sequence_number", "long"), _optional(4, "file_sequence_number", "long")]
        file.insert(0, _required(134, "content", "int"))
        file += [_optional(135, "equality_ids", _list(136, "int")), _optional(143, "referenced_data_file", "string")]
    if version >= 3:
        file += [
            _optional(142, "first_row_id", "long"),
            _optional(144, "content_offset", "long"),
            _optional(145, "content_size_in_bytes", "long"),
        ]
    return _record("manifest_entry", [*entry, _required(2, "data_file", _record("r2", file))])


def _list_schema(version: int) -> dict[str, Any]:
    summary = [
        _required(509, "contains_null", "boolean"),
        _optional(518, "contains_nan", "boolean"),
        _optional(510, "lower_bound", "bytes"),
        _optional(511, "upper_bound", "bytes"),
    ]
    count = _optional if version == 1 else _required
    members = [
        _required(500, "manifest_path", "string"),
        _required(501, "manifest_length", "long"),
        _required(502, "partition_spec_id", "int"),
        _required(503, "added_snapshot_id", "long"),
        count(504, "added_files_count", "int"),
        count(505, "existing_files_count", "int"),
        count(506, "deleted_files_count", "int"),
        count(512, "added_rows_count", "long"),
        count(513, "existing_rows_count", "long"),
        count(514, "deleted_rows_count", "long"),
        _optional(507, "partitions", _list(508, _record("r508", summary))),
    ]
    if version >= 2:
        members += [
            _required(517, "content", "int"),
            _required(515, "sequence_number", "long"),
            _required(516, "min_sequence_number", "long"),
        ]
    if version >= 3:
        members.append(_optional(520, "first_row_id", "long"))
    return _record("manifest_file", members)

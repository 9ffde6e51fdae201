"""The Avro schemas of Iceberg's manifests and manifest lists."""

from __future__ import annotations

from typing import Any

from bench.workload import Json

PARTITIONINGS = {  # partition field: (source column, transform, Avro type)
    "category": ("category", "identity", "string"),
    "ts_hour": ("ts", "hour", "int"),
}


def _field(field_id: int, name: str, avro_type: Any) -> Json:
    return {"name": name, "type": avro_type, "field-id": field_id}


def _optional(field_id: int, name: str, avro_type: Any) -> Json:
    return _field(field_id, name, ["null", avro_type]) | {"default": None}


def _record(name: str, *fields: Json) -> Json:
    return {"type": "record", "name": name, "fields": list(fields)}


def _list(element_id: int, items: Any) -> Json:
    return {"type": "array", "items": items, "element-id": element_id}


def _map(key_id: int, value_type: str) -> Json:
    key, value = _field(key_id, "key", "int"), _field(key_id + 1, "value", value_type)
    return {"type": "array", "logicalType": "map", "items": _record(f"k{key_id}_v{key_id + 1}", key, value)}


def manifest_schema(version: int, partition: str | None) -> Json:
    partition_fields = [_optional(1000, partition, PARTITIONINGS[partition][2])] if partition else []
    v3_fields = [
        _optional(142, "first_row_id", "long"),
        _optional(144, "content_offset", "long"),
        _optional(145, "content_size_in_bytes", "long"),
    ]
    data_file = _record(
        "r2",
        _field(134, "content", "int"),
        _field(100, "file_path", "string"),
        _field(101, "file_format", "string"),
        _field(102, "partition", _record("r102", *partition_fields)),
        _field(103, "record_count", "long"),
        _field(104, "file_size_in_bytes", "long"),
        _optional(108, "column_sizes", _map(117, "long")),
        _optional(109, "value_counts", _map(119, "long")),
        _optional(110, "null_value_counts", _map(121, "long")),
        _optional(137, "nan_value_counts", _map(138, "long")),
        _optional(125, "lower_bounds", _map(126, "bytes")),
        _optional(128, "upper_bounds", _map(129, "bytes")),
        _optional(131, "key_metadata", "bytes"),
        _optional(132, "split_offsets", _list(133, "long")),
        _optional(135, "equality_ids", _list(136, "int")),
        _optional(140, "sort_order_id", "int"),
        _optional(143, "referenced_data_file", "string"),
        *(v3_fields if version == 3 else []),
    )
    return _record(
        "manifest_entry",
        _field(0, "status", "int"),
        _optional(1, "snapshot_id", "long"),
        _optional(3, "sequence_number", "long"),
        _optional(4, "file_sequence_number", "long"),
        _field(2, "data_file", data_file),
    )


def manifest_list_schema(version: int) -> Json:
    summary = _record(
        "r508",
        _field(509, "contains_null", "boolean"),
        _optional(518, "contains_nan", "boolean"),
        _optional(510, "lower_bound", "bytes"),
        _optional(511, "upper_bound", "bytes"),
    )
    return _record(
        "manifest_file",
        _field(500, "manifest_path", "string"),
        _field(501, "manifest_length", "long"),
        _field(502, "partition_spec_id", "int"),
        _field(517, "content", "int"),
        _field(515, "sequence_number", "long"),
        _field(516, "min_sequence_number", "long"),
        _field(503, "added_snapshot_id", "long"),
        _field(504, "added_files_count", "int"),
        _field(505, "existing_files_count", "int"),
        _field(506, "deleted_files_count", "int"),
        _field(512, "added_rows_count", "long"),
        _field(513, "existing_rows_count", "long"),
        _field(514, "deleted_rows_count", "long"),
        _optional(507, "partitions", _list(508, summary)),
        _optional(519, "key_metadata", "bytes"),
        *([_optional(520, "first_row_id", "long")] if version == 3 else []),
    )

"""Arrow fields that carry Iceberg field ids, and their forms in JSON, in Avro and as bounds."""

import struct
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

ID_KEY = b"PARQUET:field_id"


def _logical(base: str, logical: str, **attributes: Any) -> dict[str, Any]:
    return {"type": base, "logicalType": logical, **attributes}


# The Iceberg name, the Avro type and the `struct` code of a bound.
PRIMITIVES: dict[pa.DataType, tuple[str, Any, str]] = {
    pa.bool_(): ("boolean", "boolean", "<?"),
    pa.int32(): ("int", "int", "<i"),
    pa.int64(): ("long", "long", "<q"),
    pa.float32(): ("float", "float", "<f"),
    pa.float64(): ("double", "double", "<d"),
    pa.date32(): ("date", _logical("int", "date"), "<i"),
    pa.time64("us"): ("time", _logical("long", "time-micros"), "<q"),
    pa.timestamp("us"): ("timestamp", _logical("long", "timestamp-micros", **{"adjust-to-utc": False}), "<q"),
    pa.timestamp("us", "UTC"): ("timestamptz", _logical("long", "timestamp-micros", **{"adjust-to-utc": True}), "<q"),
    pa.timestamp("ns"): ("timestamp_ns", _logical("long", "timestamp-nanos", **{"adjust-to-utc": False}), "<q"),
    pa.timestamp("ns", "UTC"): ("timestamptz_ns", _logical("long", "timestamp-nanos", **{"adjust-to-utc": True}), "<q"),
    pa.string(): ("string", "string", ""),
    pa.binary(): ("binary", "bytes", ""),
}


def with_id(name: str, type: pa.DataType, id: int, nullable: bool = True) -> pa.Field:
    return pa.field(name, type, nullable, {ID_KEY: str(id)})


def id_of(field: pa.Field) -> int:
    return int(field.metadata[ID_KEY])


def numbered(field: pa.Field, ids: Iterator[int]) -> pa.Field:
    """The field with fresh ids at every depth."""
    id, type = next(ids), field.type
    if pa.types.is_struct(type):
        type = pa.struct([numbered(child, ids) for child in type])
    elif pa.types.is_map(type):
        type = pa.map_(numbered(type.key_field, ids), numbered(type.item_field, ids))
    elif pa.types.is_list(type):
        type = pa.list_(numbered(type.value_field.with_name("element"), ids))
    return with_id(field.name, type, id, field.nullable)


def find(fields: Any, path: str) -> pa.Field:
    """The field at a dotted path, in a schema or a struct type."""
    if fields.get_field_index(path) >= 0:
        return fields.field(path)
    parent, rest = path.split(".", 1)
    return find(fields.field(parent).type, rest)


def leaves(fields: Any, columns: Any) -> Iterator[tuple[pa.Field, pa.ChunkedArray]]:
    """Each primitive column outside lists and maps. A null struct makes its children null."""
    for field, column in zip(fields, columns, strict=True):
        if pa.types.is_struct(field.type):
            yield from leaves(field.type, column.flatten())
        elif not pa.types.is_nested(field.type):
            yield field, column


def stored_values(column: Any) -> Any:
    """Python values as Avro and bounds hold them: dates and times are integers, and a UUID is bytes."""
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.int32() if column.type == pa.date32() else pa.int64())
    elif column.type == pa.uuid():
        column = column.cast(pa.binary(16))
    return column.to_pylist(maps_as_pydicts="strict")


def to_bytes(value: Any, type: pa.DataType) -> bytes:
    """Iceberg's binary form of a stored value."""
    if isinstance(value, Decimal):
        unscaled = int(f"{value:.{type.scale}f}".replace(".", ""))
        return unscaled.to_bytes(max(unscaled, ~unscaled).bit_length() // 8 + 1, "big", signed=True)
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    return struct.pack(PRIMITIVES[type][2], value)


def statistics(rows: pa.Table) -> dict[str, dict[int, Any]]:
    """The counts and bounds of a manifest entry, by field id."""
    names = ("value_counts", "null_value_counts", "nan_value_counts", "lower_bounds", "upper_bounds")
    values, nulls, nans, lower, upper = maps = tuple[dict[int, Any], ...]({} for _ in names)
    for field, column in leaves(rows.schema, rows.columns):
        id = id_of(field)
        values[id], nulls[id] = len(column), column.null_count
        if pa.types.is_floating(field.type):
            nans[id] = pc.sum(pc.is_nan(column), min_count=0).as_py()
        if ordered := [value for value in stored_values(column) if value is not None and value == value]:
            lower[id], upper[id] = bounds(ordered, field.type)
    return dict(zip(names, maps, strict=True))


def bounds(values: list[Any], type: pa.DataType) -> tuple[bytes, bytes]:
    least, greatest = min(values), max(values)
    if pa.types.is_floating(type):
        least, greatest = least or -0.0, greatest or 0.0
    return to_bytes(least, type), to_bytes(greatest, type)


def to_json(type: pa.DataType, defaults: dict[int, Any]) -> Any:
    if pa.types.is_struct(type):
        return {"type": "struct", "fields": [_field_to_json(field, defaults) for field in type]}
    if pa.types.is_map(type):
        key, value = _part_to_json("key", type.key_field, defaults), _part_to_json("value", type.item_field, defaults)
        return {"type": "map", **key, **value, "value-required": not type.item_field.nullable}
    if pa.types.is_list(type):
        element = _part_to_json("element", type.value_field, defaults)
        return {"type": "list", **element, "element-required": not type.value_field.nullable}
    if pa.types.is_decimal(type):
        return f"decimal({type.precision}, {type.scale})"
    if pa.types.is_fixed_size_binary(type):
        return f"fixed[{type.byte_width}]"
    return "uuid" if type == pa.uuid() else PRIMITIVES[type][0]


def _part_to_json(role: str, field: pa.Field, defaults: dict[int, Any]) -> dict[str, Any]:
    return {f"{role}-id": id_of(field), role: to_json(field.type, defaults)}


def _field_to_json(field: pa.Field, defaults: dict[int, Any]) -> dict[str, Any]:
    id = id_of(field)
    described = {"id": id, "name": field.name, "required": not field.nullable, "type": to_json(field.type, defaults)}
    if id in defaults:
        described["initial-default"] = defaults[id] if isinstance(defaults[id], int | float) else str(defaults[id])
    return described


def avro_record(name: str, fields: Any) -> dict[str, Any]:
    described = [{"name": field.name, "type": _to_avro(field), "field-id": id_of(field)} for field in fields]
    return {"type": "record", "name": name, "fields": described}


def _to_avro(field: pa.Field) -> Any:
    type, name = field.type, f"r{id_of(field)}"
    avro: Any
    if pa.types.is_struct(type):
        avro = avro_record(name, type)
    elif pa.types.is_map(type):
        ids = {"key-id": id_of(type.key_field), "value-id": id_of(type.item_field)}
        avro = {"type": "map", "values": _to_avro(type.item_field), **ids}
    elif pa.types.is_list(type):
        avro = {"type": "array", "items": _to_avro(type.value_field), "element-id": id_of(type.value_field)}
    elif pa.types.is_decimal(type):
        size = (10**type.precision).bit_length() // 8 + 1
        avro = _logical("fixed", "decimal", name=name, size=size, precision=type.precision, scale=type.scale)
    elif pa.types.is_fixed_size_binary(type):
        avro = {"type": "fixed", "name": name, "size": type.byte_width}
    elif type == pa.uuid():
        avro = _logical("fixed", "uuid", name=name, size=16)
    else:
        avro = PRIMITIVES[type][1]
    return ["null", avro] if field.nullable else avro

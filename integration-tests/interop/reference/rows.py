"""Arrow data as rows in the form of values.py, and how lists of rows are compared."""

import collections
import json
import uuid

import pyarrow as pa


def from_arrow(batch):
    columns = [from_array(column) for column in batch.columns]
    return [dict(zip(batch.schema.names, values, strict=True)) for values in zip(*columns, strict=True)]


def from_array(array):
    type_ = array.type
    if type_ == pa.uuid():
        return each(array.storage, lambda value: str(uuid.UUID(bytes=value)))
    if isinstance(type_, pa.BaseExtensionType):
        return from_array(array.storage)
    if pa.types.is_temporal(type_):
        return array.view(pa.int32() if type_.bit_width == 32 else pa.int64()).to_pylist()
    if pa.types.is_decimal(type_):
        return each(array, lambda value: format(value, "f"))
    if pa.types.is_struct(type_):
        children = {child.name: from_array(array.field(index)) for index, child in enumerate(type_)}
        return where_valid(array, lambda row: {name: values[row] for name, values in children.items()})
    if pa.types.is_map(type_) or pa.types.is_list(type_) or pa.types.is_large_list(type_):
        items, offsets = from_array(array.values), array.offsets.to_pylist()
        if pa.types.is_map(type_):
            items = [list(entry.values()) for entry in items]
        return where_valid(array, lambda row: items[offsets[row] : offsets[row + 1]])
    return each(array, lambda value: value.hex() if isinstance(value, bytes) else value)


def each(array, convert):
    return [None if value is None else convert(value) for value in array.to_pylist()]


def where_valid(array, value_of_row):
    return [value_of_row(row) if valid else None for row, valid in enumerate(array.is_valid().to_pylist())]


def bag(rows):
    """Compared as text, so that NaN equals NaN, and 0, 0.0 and -0.0 all differ."""
    return collections.Counter(json.dumps(row, sort_keys=True, ensure_ascii=False) for row in rows)


def difference(expected, seen):
    """None if the rows are the same, in any order."""
    missing, extra = sorted((bag(expected) - bag(seen)).elements()), sorted((bag(seen) - bag(expected)).elements())
    if not missing and not extra:
        return None
    examples = [f"  missing {row}" for row in missing[:2]] + [f"  extra   {row}" for row in extra[:2]]
    return "\n".join([f"{len(missing)} of {len(expected)} rows missing, {len(extra)} extra", *examples])

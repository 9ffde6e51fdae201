"""Iceberg partition specs and their transforms."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import mmh3
import pyarrow as pa

from testkit import fields

TIME_TRANSFORMS = ("year", "month", "day", "hour")


@dataclass(frozen=True)
class PartitionField:
    id: int
    transform: str
    source: pa.Field

    @property
    def field(self) -> pa.Field:
        kind = self.transform.split("[")[0]
        name = self.source.name if kind == "identity" else f"{self.source.name}_{kind}"
        type = pa.date32() if kind == "day" else pa.int32() if kind in (*TIME_TRANSFORMS, "bucket") else None
        return fields.with_id(name, type or self.source.type, self.id)

    def widened(self, promoted: pa.Field) -> "PartitionField":
        is_source = fields.id_of(promoted) == fields.id_of(self.source)
        return replace(self, source=self.source.with_type(promoted.type)) if is_source else self

    def to_json(self) -> dict[str, Any]:
        source_id = fields.id_of(self.source)
        return {"name": self.field.name, "transform": self.transform, "source-id": source_id, "field-id": self.id}

    def apply(self, value: Any, type: pa.DataType) -> Any:
        kind, _, argument = self.transform.rstrip("]").partition("[")
        if value is None or kind == "void":
            return None
        if kind == "bucket":
            return _bucket(value, type, int(argument))
        if kind == "truncate":
            return _truncate(value, type, int(argument))
        return _since_epoch(kind, value, type) if kind in TIME_TRANSFORMS else value


@dataclass(frozen=True)
class Spec:
    id: int
    parts: tuple[PartitionField, ...]

    def split(self, rows: pa.Table) -> list[tuple[tuple[Any, ...], pa.Table]]:
        """Each partition tuple with its rows."""
        if not self.parts or not len(rows):
            return [((None,) * len(self.parts), rows)]
        columns = {fields.id_of(field): column for field, column in fields.leaves(rows.schema, rows.columns)}
        values = []
        for part in self.parts:
            column = columns.get(fields.id_of(part.source), pa.nulls(len(rows)))
            values.append([part.apply(value, column.type) for value in fields.stored_values(column)])
        tuples, indices = list(zip(*values, strict=True)), defaultdict(list)
        for index, partition in enumerate(tuples):
            indices[repr(partition)].append(index)
        return [(tuples[group[0]], rows.take(group)) for group in indices.values()]


def parse(term: str) -> tuple[str, str]:
    """The transform and column of `region`, `day(placed_at)` or `bucket[4](id)`."""
    match = re.fullmatch(r"(.+)\((.+)\)", term)
    return (match[1], match[2]) if match else ("identity", term)


def _bucket(value: Any, type: pa.DataType, buckets: int) -> int:
    if getattr(type, "unit", None) == "ns":
        value //= 1000
    hashed = mmh3.hash(fields.to_bytes(value, pa.int64() if isinstance(value, int) else type))
    return (hashed & 0x7FFFFFFF) % buckets


def _truncate(value: Any, type: pa.DataType, width: int) -> Any:
    if isinstance(value, Decimal):
        return Decimal(int(value.scaleb(type.scale)) // width * width).scaleb(-type.scale)
    return value - value % width if isinstance(value, int) else value[:width]


def _since_epoch(unit: str, value: int, type: pa.DataType) -> int:
    hours = value * 24 if type == pa.date32() else value // (3600 * 10 ** (9 if type.unit == "ns" else 6))
    day = date(1970, 1, 1) + timedelta(days=hours // 24)
    years = day.year - 1970
    return {"year": years, "month": years * 12 + day.month - 1, "day": hours // 24, "hour": hours}[unit]

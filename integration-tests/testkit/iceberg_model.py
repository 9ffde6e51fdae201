"""What an Iceberg snapshot holds, and the rows that the specification says a reader must return from it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from testkit import fields
from testkit.partitions import Spec

DATA, POSITION_DELETES, EQUALITY_DELETES = range(3)
EXISTING, ADDED, DELETED = range(3)
LINEAGE = [
    fields.with_id("_row_id", pa.int64(), 2147483540),
    fields.with_id("_last_updated_sequence_number", pa.int64(), 2147483539),
]


@dataclass(eq=False)
class File:
    """A data file, a delete file or one deletion vector."""

    content: int
    path: Path
    uri: str
    spec: Spec
    partition: tuple[Any, ...]
    # The manifest's `data_file` record. A test may alter it before the commit; the model does not read it.
    record: dict[str, Any] = field(repr=False)
    rows: pa.Table = field(default=None, repr=False)
    positions: dict[str, set[int]] = field(default_factory=dict, repr=False)
    keys: list[pa.Field] = field(default_factory=list, repr=False)
    is_vector: bool = False

    @cached_property
    def scope(self) -> tuple[int, str]:
        return self.spec.id, repr(self.partition)

    @cached_property
    def deleted_keys(self) -> set[str]:
        return set(_key_texts(self.rows, self.keys, {}))


@dataclass(frozen=True)
class Entry:
    file: File
    status: int
    snapshot_id: int
    sequence: int
    file_sequence: int
    first_row_id: int | None = None


@dataclass(frozen=True)
class Manifest:
    path: Path
    entries: tuple[Entry, ...]
    # The manifest list's record, but for `first_row_id`.
    record: dict[str, Any]
    first_row_id: int | None = None

    def live(self) -> list[Entry]:
        """The live entries, with the row ids that they inherit."""
        live, next_row_id = [], self.first_row_id
        for entry in self.entries:
            if entry.status == DELETED:
                continue
            if next_row_id is not None and entry.first_row_id is None:
                entry, next_row_id = replace(entry, first_row_id=next_row_id), next_row_id + len(entry.file.rows)
            live.append(entry)
        return live


@dataclass(frozen=True)
class Snapshot:
    id: int
    parent: int | None
    timestamp_ms: int
    schema: pa.Schema
    manifest_list: Path
    manifests: list[Manifest]
    defaults: dict[int, Any]

    @cached_property
    def entries(self) -> list[Entry]:
        return [entry for manifest in self.manifests for entry in manifest.live()]

    def of_kind(self, content: int) -> list[Entry]:
        return [entry for entry in self.entries if entry.file.content == content]

    def deleted_by_position(self, data: Entry) -> set[int]:
        deletes = [
            delete.file
            for delete in self.of_kind(POSITION_DELETES)
            if data.file.uri in delete.file.positions
            and delete.sequence >= data.sequence
            and delete.file.scope == data.file.scope
        ]
        vectors = [delete for delete in deletes if delete.is_vector]
        return {position for delete in vectors or deletes for position in delete.positions[data.file.uri]}

    def deleted(self, data: Entry) -> set[int]:
        deleted = self.deleted_by_position(data)
        keys_of_rows: dict[tuple[int, ...], list[str]] = {}
        for delete in self.of_kind(EQUALITY_DELETES):
            file = delete.file
            is_global = all(part.transform == "void" for part in file.spec.parts)
            if delete.sequence > data.sequence and (is_global or file.scope == data.file.scope):
                ids = tuple(map(fields.id_of, file.keys))
                if ids not in keys_of_rows:
                    keys_of_rows[ids] = _key_texts(data.file.rows, file.keys, self.defaults)
                deleted.update(position for position, key in enumerate(keys_of_rows[ids]) if key in file.deleted_keys)
        return deleted

    def physical_rows(self, data: Entry, schema: pa.Schema) -> pa.Table:
        """Every row of a data file, deleted or not, with the metadata columns."""
        stored, count, deleted = data.file.rows, len(data.file.rows), self.deleted(data)
        columns = _project(stored.schema, stored.columns, [*schema, *LINEAGE], count, self.defaults)
        *columns, row_ids, sequences = columns
        positions = pa.array(range(count), pa.int64())
        if data.first_row_id is not None:
            row_ids = pc.coalesce(row_ids, pc.add(positions, data.first_row_id))
            sequences = sequences.fill_null(data.sequence)
        return pa.table(
            dict(zip(schema.names, columns, strict=True))
            | {
                "_file": pa.repeat(data.file.uri, count),
                "_pos": positions,
                "_deleted": pa.array([position in deleted for position in range(count)], pa.bool_()),
                "_spec_id": pa.repeat(pa.scalar(data.file.spec.id, pa.int32()), count),
                "_row_id": row_ids,
                "_last_updated_sequence_number": sequences,
            }
        )


def _key_texts(rows: pa.Table, keys: list[pa.Field], defaults: dict[int, Any]) -> list[str]:
    """Each row's key as text, so that null matches null, NaN matches NaN, and an int matches the equal long."""
    stored = {fields.id_of(field): column for field, column in fields.leaves(rows.schema, rows.columns)}
    columns = [stored.get(fields.id_of(key)) or _constant(key, len(rows), defaults) for key in keys]
    return [repr(key) for key in zip(*map(fields.stored_values, columns), strict=True)]


def _constant(field: pa.Field, count: int, defaults: dict[int, Any]) -> pa.Array:
    default = defaults.get(fields.id_of(field))
    return pa.nulls(count, field.type) if default is None else pa.repeat(pa.scalar(default, field.type), count)


def _project(stored_fields: Any, columns: Any, wanted: Any, count: int, defaults: dict[int, Any]) -> list[Any]:
    """Finds columns by field id, in structs too."""
    stored = dict(zip(map(fields.id_of, stored_fields), columns, strict=True))
    projected = []
    for target in wanted:
        column = stored.get(fields.id_of(target))
        if column is None:
            column = _constant(target, count, defaults)
        elif pa.types.is_struct(target.type):
            column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
            children = _project(column.type, column.flatten(), target.type, count, defaults)
            column = pa.StructArray.from_arrays(children, fields=list(target.type), mask=column.is_null())
        projected.append(column.cast(target.type))
    return projected

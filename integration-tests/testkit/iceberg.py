"""Writes an Iceberg table, file by file or an operation at a time, and knows its right rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from testkit import fields, vectors
from testkit.iceberg_metadata import IcebergMetadata
from testkit.iceberg_model import DATA, EQUALITY_DELETES, LINEAGE, POSITION_DELETES, File, Snapshot
from testkit.manifests import write_avro
from testkit.parquet import column_chunks, write_parquet
from testkit.partitions import Spec
from testkit.rows import as_table, live_rows, masks

POSITIONS = pa.schema(
    [fields.with_id("file_path", pa.string(), 2147483546, False), fields.with_id("pos", pa.int64(), 2147483545, False)]
)
FILE_NAMES = {DATA: "data", POSITION_DELETES: "positions", EQUALITY_DELETES: "keys"}


class IcebergTable(IcebergMetadata):
    """Rows are an Arrow table or a dict of columns. `options` are `format="avro"` or those of `write_parquet`."""

    # Files, which count only once they are passed to `commit`.

    def data_files(self, rows: Any, **options: Any) -> list[File]:
        """One file for each partition that the rows fall in."""
        parts = self.spec.split(as_table(rows, pa.schema([*self.schema, *LINEAGE])))
        return [self._write(DATA, part, self.spec, partition, **options) for partition, part in parts]

    def data_file(self, rows: Any, **options: Any) -> File:
        (file,) = self.data_files(rows, **options)
        return file

    def position_deletes(self, positions: Mapping[File, Iterable[int]], **options: Any) -> File:
        """One file, in the first data file's partition. Positions are stored as given, repeats and all."""
        listed = {file.uri: list(positions[file]) for file in sorted(positions, key=lambda file: file.uri)}
        paths = [uri for uri, its_positions in listed.items() for _ in its_positions]
        rows = pa.table([paths, [position for each in listed.values() for position in each]], schema=POSITIONS)
        first = next(iter(positions))
        file = self._write(POSITION_DELETES, rows, first.spec, first.partition, **options)
        file.positions = {uri: set(its_positions) for uri, its_positions in listed.items()}
        return file

    def equality_deletes(
        self, rows: Any, keys: Sequence[str] | None = None, beside: File | None = None, **options: Any
    ) -> File:
        """One file, in the partition of the file `beside`, or else global. `keys` defaults to all of its columns."""
        rows = as_table(rows, self.schema)
        spec, partition = (beside.spec, beside.partition) if beside else (self._spec_of(()), ())
        file = self._write(EQUALITY_DELETES, rows, spec, partition, **options)
        file.keys = [fields.find(self.schema, key) for key in keys or rows.column_names]
        file.record["equality_ids"] = [fields.id_of(key) for key in file.keys]
        return file

    def vectors(self, positions: Mapping[File, Iterable[int]]) -> list[File]:
        """A vector for each data file, all in one Puffin file."""
        path, sets = self.new_path("data", "vectors.puffin"), {file.uri: set(each) for file, each in positions.items()}
        content, blobs = vectors.puffin(sets)
        path.write_bytes(content)
        files = []
        for data, blob in zip(positions, blobs, strict=True):
            file = self._file(POSITION_DELETES, path, data.spec, data.partition, len(sets[data.uri]))
            file.positions, file.is_vector = {data.uri: sets[data.uri]}, True
            file.record["referenced_data_file"] = data.uri
            file.record |= {"content_offset": blob["offset"], "content_size_in_bytes": blob["length"]}
            files.append(file)
        return files

    def _write(
        self, content: int, rows: pa.Table, spec: Spec, partition: Any, format: str = "parquet", **options: Any
    ) -> File:
        path, offsets = self.new_path("data", f"{FILE_NAMES[content]}.{format}"), None
        if format == "avro":
            values = zip(*map(fields.stored_values, rows.columns), strict=True)
            records = [dict(zip(rows.column_names, row, strict=True)) for row in values]
            write_avro(path, fields.avro_record("row", rows.schema), records, **options)
        else:
            write_parquet(path, rows, **options)
            offsets = sorted(
                {group: chunk.start for (group, _), chunk in reversed(column_chunks(path).items())}.values()
            )
        file = self._file(content, path, spec, partition, len(rows))
        file.rows = rows
        file.record |= {"split_offsets": offsets, **fields.statistics(rows)}
        return file

    def _file(self, content: int, path: Path, spec: Spec, partition: Any, records: int) -> File:
        record = {
            "content": content,
            "file_path": self.uri_of(path),
            "file_format": path.suffix[1:].upper(),
            "record_count": records,
            "file_size_in_bytes": path.stat().st_size,
        }
        return File(content, path, self.uri_of(path), spec, partition, record)

    # Operations, each one commit.

    def append(self, *batches: Any, branch: str = "main", **options: Any) -> list[File]:
        """A data file for each batch and partition."""
        files = [file for rows in batches for file in self.data_files(rows, **options)]
        self.commit(*files, branch=branch)
        return files

    def upsert(self, rows: Any, keys: Sequence[str] = ("id",), **options: Any) -> int:
        """As Flink does it: new rows, and equality deletes for their keys in the partitions that they fall in."""
        files = self.data_files(rows, **options)
        deletes = [self.equality_deletes(file.rows.select(keys), beside=file, **options) for file in files]
        return self.commit(*files, *deletes)

    def delete(self, positions: Mapping[File, Iterable[int]], **options: Any) -> int:
        """Merge-on-read: a position delete file for each partition or, from version 3, one file of vectors."""
        if self.version < 3:
            by_partition: dict[Any, dict[File, Iterable[int]]] = defaultdict(dict)
            for file, its_positions in positions.items():
                by_partition[file.scope][file] = its_positions
            return self.commit(*(self.position_deletes(part, **options) for part in by_partition.values()))
        head, uris = self.head(), {file.uri for file in positions}
        earlier = {data.file: head.deleted_by_position(data) for data in head.of_kind(DATA) if data.file in positions}
        replaced = [file for file in self.files(POSITION_DELETES) if file.is_vector and uris & set(file.positions)]
        merged = {file: earlier[file] | set(its_positions) for file, its_positions in positions.items()}
        return self.commit(*self.vectors(merged), remove=replaced)

    def delete_where(self, condition: pc.Expression, **options: Any) -> int:
        hits = self.rows(columns=[*self.schema.names, "_file", "_pos"]).filter(condition)
        files, positions = {file.uri: file for file in self.files()}, defaultdict(list)
        for uri, position in zip(hits["_file"].to_pylist(), hits["_pos"].to_pylist(), strict=True):
            positions[files[uri]].append(position)
        return self.delete(positions, **options)

    def compact(self, files: Iterable[File] | None = None, **options: Any) -> int:
        """Rewrites the live rows of these data files, by default all, and drops the vectors that they had."""
        files = self.files() if files is None else list(files)
        uris, lineage = [file.uri for file in files], [field.name for field in LINEAGE if self.version >= 3]
        rows = self.rows(columns=[*self.schema.names, *lineage, "_file"])
        rows = rows.filter(pc.field("_file").isin(uris)).drop_columns("_file")
        dangling = [
            file for file in self.files(POSITION_DELETES) if file.is_vector and set(file.positions) <= set(uris)
        ]
        added = self.data_files(rows, **options) if len(rows) else []
        return self.commit(*added, remove=[*files, *dangling], operation="replace")

    # The model.

    def _snapshot(self, id: int | None) -> Snapshot:
        return self.head() if id is None else self.snapshots[id]

    def files(self, content: int = DATA, snapshot: int | None = None) -> list[File]:
        return [entry.file for entry in self._snapshot(snapshot).of_kind(content)]

    def masks(self, snapshot: int | None = None, condition: pc.Expression | None = None) -> dict[str, list[int]]:
        state = self._snapshot(snapshot)
        files = {data.file.uri: state.physical_rows(data, state.schema) for data in state.of_kind(DATA)}
        return masks(files, condition)

    def rows(
        self, snapshot: int | None = None, columns: Sequence[str] | None = None, schema: pa.Schema | None = None
    ) -> pa.Table:
        """What a scan must return, in no particular order. An older snapshot is read with the schema of its time."""
        state = self._snapshot(snapshot)
        schema = schema or (self.schema if snapshot is None else state.schema)
        return live_rows([state.physical_rows(data, schema) for data in state.of_kind(DATA)], columns or schema.names)

"""An Iceberg table's schemas, specs, snapshots and refs. Each change writes a new metadata file."""

import itertools
import json
import random
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from testkit import fields, manifests, partitions
from testkit.iceberg_model import ADDED, DATA, DELETED, EXISTING, Entry, File, Manifest, Snapshot
from testkit.partitions import PartitionField, Spec
from testkit.rows import ORDERS, commit_time_ms


class IcebergMetadata:
    def __init__(
        self,
        path: Path,
        schema: pa.Schema = ORDERS,
        *,
        version: int = 2,
        partition_by: Sequence[str] = (),
        uri: str | None = None,
    ) -> None:
        """`uri` is where the directory will be read from, when that is not `path`."""
        self.path, self.uri, self.version = path, uri or str(path.resolve()), version
        self.snapshots: dict[int, Snapshot] = {}
        self.specs: list[Spec] = []
        self._field_ids, self._file_numbers, self._random = itertools.count(1), itertools.count(), random.Random(0)
        self._defaults: dict[int, Any] = {}
        self._metadata_version = self._commits = 0
        # The metadata file's content. A test may alter it and call `save`.
        self.metadata: dict[str, Any] = {
            "table-uuid": str(uuid.uuid4()),
            "location": self.uri,
            "last-sequence-number": 0,
            "last-column-id": 0,
            "last-partition-id": 999,
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": {},
            "refs": {},
            **{name: [] for name in ("schemas", "partition-specs", "snapshots", "snapshot-log")},
        }
        for directory in ("data", "metadata"):
            (path / directory).mkdir(parents=True)
        self._use_schema([fields.numbered(field, self._field_ids) for field in schema])
        self.partition_by(*partition_by)

    def __str__(self) -> str:
        return self.uri

    def uri_of(self, path: Path) -> str:
        return f"{self.uri}/{path.relative_to(self.path)}"

    def new_path(self, directory: str, name: str) -> Path:
        return self.path / directory / f"{next(self._file_numbers):05}-{name}"

    @property
    def metadata_path(self) -> Path:
        return self.path / "metadata" / f"v{self._metadata_version}.metadata.json"

    def save(self) -> None:
        metadata = {**self.metadata, "format-version": self.version, "last-updated-ms": commit_time_ms(self._commits)}
        if self.version == 1:
            del metadata["last-sequence-number"]
            spec = metadata["partition-specs"][self.spec.id]["fields"]
            metadata |= {"schema": metadata["schemas"][-1], "partition-spec": spec}
        if self.version >= 3:
            metadata.setdefault("next-row-id", 0)
        self._metadata_version += 1
        self.metadata_path.write_text(json.dumps(metadata))
        (self.path / "metadata" / "version-hint.text").write_text(str(self._metadata_version))

    def upgrade(self, version: int) -> None:
        self.version = version
        self.save()

    def partition_by(self, *terms: str) -> None:
        """Makes a spec current. A term is `region`, `day(placed_at)`, `bucket[4](id)` or the like."""
        known = {(part.transform, fields.id_of(part.source)): part for spec in self.specs for part in spec.parts}
        parts = []
        for transform, column in map(partitions.parse, terms):
            source = fields.find(self.schema, column)
            part = known.get((transform, fields.id_of(source)))
            if part is None:
                self.metadata["last-partition-id"] += 1
                part = PartitionField(self.metadata["last-partition-id"], transform, source)
            parts.append(part)
        self.spec = self._spec_of(tuple(parts))
        self.metadata["default-spec-id"] = self.spec.id
        self.save()

    def _spec_of(self, parts: tuple[PartitionField, ...]) -> Spec:
        spec = next((spec for spec in self.specs if spec.parts == parts), None)
        if spec is None:
            self.specs.append(spec := Spec(len(self.specs), parts))
            self.metadata["partition-specs"].append({"spec-id": spec.id, "fields": [part.to_json() for part in parts]})
        return spec

    def add_column(self, path: str, type: pa.DataType, default: Any = None) -> None:
        field = fields.numbered(pa.field(path.rpartition(".")[2], type), self._field_ids)
        if default is not None:
            self._defaults[fields.id_of(field)] = default
        self._edit(path, lambda siblings, _: [*siblings, field])

    def drop_column(self, path: str) -> None:
        self._edit(path, lambda siblings, name: [field for field in siblings if field.name != name])

    def rename_column(self, path: str, new_name: str) -> None:
        self._edit(path, lambda siblings, name: [f.with_name(new_name) if f.name == name else f for f in siblings])

    def promote_column(self, path: str, type: pa.DataType) -> None:
        self._edit(path, lambda siblings, name: [f.with_type(type) if f.name == name else f for f in siblings])
        promoted = fields.find(self.schema, path)
        parts = [part.widened(promoted) for part in self.spec.parts]
        self.spec = self.specs[self.spec.id] = Spec(self.spec.id, tuple(parts))

    def _edit(self, path: str, change: Callable[[list[pa.Field], str], list[pa.Field]]) -> None:
        def edited(siblings: list[pa.Field], name: str, *rest: str) -> list[pa.Field]:
            if not rest:
                return change(siblings, name)
            return [f.with_type(pa.struct(edited(list(f.type), *rest))) if f.name == name else f for f in siblings]

        self._use_schema(edited(list(self.schema), *path.split(".")))
        self.save()

    def _use_schema(self, columns: list[pa.Field]) -> None:
        self.schema, schemas = pa.schema(columns), self.metadata["schemas"]
        self.metadata |= {"current-schema-id": len(schemas), "last-column-id": next(self._field_ids)}
        schemas.append({"schema-id": len(schemas), **fields.to_json(pa.struct(columns), self._defaults)})

    def head(self, ref: str = "main") -> Snapshot:
        return self.snapshots[self.metadata["refs"][ref]["snapshot-id"]]

    def set_ref(self, name: str, snapshot: int | None = None, type: str = "branch") -> None:
        """Points a branch or tag at a snapshot, by default the current one. Moving `main` is a rollback."""
        snapshot = snapshot or self.head().id
        self.metadata["refs"][name] = {"snapshot-id": snapshot, "type": type}
        if name == "main":
            self.metadata["current-snapshot-id"] = snapshot
            entry = {"snapshot-id": snapshot, "timestamp-ms": commit_time_ms(self._commits)}
            self.metadata["snapshot-log"].append(entry)
        self._commits += 1
        self.save()

    def expire(self, *snapshots: int) -> None:
        for name in ("snapshots", "snapshot-log"):
            self.metadata[name] = [item for item in self.metadata[name] if item["snapshot-id"] not in snapshots]
        for snapshot in snapshots:
            self.snapshots.pop(snapshot).manifest_list.unlink()
        self.save()

    def commit(
        self,
        *added: File,
        remove: Iterable[File] = (),
        operation: str | None = None,
        branch: str = "main",
        data_sequence: int | None = None,
    ) -> int:
        """Returns the new snapshot's id. `data_sequence` backdates the added files, as a compaction may."""
        id, removed = self._random.getrandbits(63), set(remove)
        parent = self.head(branch) if branch in self.metadata["refs"] else None
        sequence = self.metadata["last-sequence-number"] = self.metadata["last-sequence-number"] + (self.version > 1)
        new = defaultdict(list)
        for file in added:
            new[file.content == DATA, file.spec.id].append(Entry(file, ADDED, id, data_sequence or sequence, sequence))
        listed = [self._manifest(entries, id, sequence) for entries in new.values()]
        for manifest in parent.manifests if parent else []:
            live = manifest.live()
            if any(entry.file in removed for entry in live):
                gone = [replace(entry, status=DELETED, snapshot_id=id) for entry in live if entry.file in removed]
                kept = [replace(entry, status=EXISTING) for entry in live if entry.file not in removed]
                listed.append(self._manifest(gone + kept, id, sequence))
            elif live:
                listed.append(manifest)

        path, timestamp = self.new_path("metadata", "snap.avro"), commit_time_ms(self._commits)
        described = {
            "snapshot-id": id,
            "timestamp-ms": timestamp,
            "manifest-list": self.uri_of(path),
            "schema-id": self.metadata["current-schema-id"],
            "summary": {"operation": operation or _operation(added, removed), **_totals(listed)},
            **({"parent-snapshot-id": parent.id} if parent else {}),
            **({"sequence-number": sequence} if self.version > 1 else {}),
        }
        if self.version >= 3:
            first = self.metadata.setdefault("next-row-id", 0)
            listed = [self._with_row_ids(manifest) for manifest in listed]
            described |= {"first-row-id": first, "added-rows": self.metadata["next-row-id"] - first}
        manifests.write_manifest_list(path, listed, self.version)
        self.metadata["snapshots"].append(described)
        parent_id = parent.id if parent else None
        self.snapshots[id] = Snapshot(id, parent_id, timestamp, self.schema, path, listed, self._defaults)
        self.set_ref(branch, id)
        return id

    def _manifest(self, entries: list[Entry], snapshot_id: int, sequence: int) -> Manifest:
        path = self.new_path("metadata", "manifest.avro")
        record = manifests.write_manifest(path, entries, self.version, self.metadata["schemas"][-1])
        record |= {"manifest_path": self.uri_of(path), "added_snapshot_id": snapshot_id, "sequence_number": sequence}
        return Manifest(path, tuple(entries), record)

    def _with_row_ids(self, manifest: Manifest) -> Manifest:
        if manifest.record["content"] != DATA or manifest.first_row_id is not None:
            return manifest
        first = self.metadata["next-row-id"]
        self.metadata["next-row-id"] += manifest.record["added_rows_count"] + manifest.record["existing_rows_count"]
        return replace(manifest, first_row_id=first)


def _operation(added: Sequence[File], removed: set[File]) -> str:
    adds_data = [file.content == DATA for file in added]
    return "append" if all(adds_data) and not removed else "overwrite" if any(adds_data) else "delete"


def _totals(listed: list[Manifest]) -> dict[str, str]:
    files = {"total-data-files": 0, "total-delete-files": 0}
    for record in (manifest.record for manifest in listed):
        kind = "total-data-files" if record["content"] == DATA else "total-delete-files"
        files[kind] += record["added_files_count"] + record["existing_files_count"]
    return {name: str(count) for name, count in files.items()}

"""A minimal Delta Lake writer: just what the benchmark tables need."""

from __future__ import annotations

import base64
import json
import string
from pathlib import Path

import numpy as np
import pyarrow as pa

from bench.tables.files import BASE_COLUMNS, EPOCH_MS, Writer, deletion_vector, extremes, numbered, write_parquet
from bench.workload import Array, Json

TYPES = {"id": "long", "ts": "timestamp", "amount": "double", "category": "string", "name": "string"}


class DeltaWriter(Writer):
    """Write `data` files, then `close` with the positions to delete from each."""

    def __init__(self, root: Path, uri: str, seed: int) -> None:
        super().__init__(root, uri, seed)
        self.stats: dict[str, Json] = {}
        (root / "_delta_log").mkdir(parents=True)

    def data(self, rows: pa.Table) -> str:
        name = f"part-{len(self.stats):05}-{self.new_uuid()}-c000.snappy.parquet"
        write_parquet(self.root / name, rows, numbered(BASE_COLUMNS), "snappy")
        bounds = {column: extremes(rows[column]) for column in TYPES}
        low, high = (f"{np.datetime64(us // 1000, 'ms')}Z" for us in bounds["ts"])
        bounds["ts"] = low, high
        self.stats[name] = {
            "numRecords": len(rows),
            "minValues": {column: pair[0] for column, pair in bounds.items()},
            "maxValues": {column: pair[1] for column, pair in bounds.items()},
            "nullCount": dict.fromkeys(TYPES, 0),
        }
        return name

    def close(self, deleted: dict[str, Array], commits: int = 1) -> None:
        """Add the files in so many commits; then one more gives them deletion vectors, all in one file."""
        features = ["deletionVectors"]
        fields = [{"name": n, "type": t, "nullable": True, "metadata": {}} for n, t in TYPES.items()]
        protocol = {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": features,
            "writerFeatures": features,
        }
        metadata = {
            "id": str(self.new_uuid()),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": [],
            "configuration": {"delta.enableDeletionVectors": "true"},
            "createdTime": EPOCH_MS,
        }
        adds = [{"add": self._add(name, tight=True)} for name in self.stats]
        self._log(0, "WRITE", [{"protocol": protocol}, {"metaData": metadata}, *adds[::commits]])
        for version in range(1, commits):
            self._log(version, "WRITE", adds[version::commits])

        file_id, content = self.new_uuid(), bytearray(b"\x01")
        actions: list[Json] = []
        for name, positions in deleted.items():
            blob = deletion_vector(positions)
            vector = {
                "storageType": "u",
                "pathOrInlineDv": _z85(file_id.bytes),
                "offset": len(content),
                "sizeInBytes": len(blob) - 8,
                "cardinality": len(positions),
            }
            content += blob
            actions.append({"remove": {"path": name, "deletionTimestamp": EPOCH_MS, "dataChange": True}})
            actions.append({"add": self._add(name, tight=False) | {"deletionVector": vector}})
        (self.root / f"deletion_vector_{file_id}.bin").write_bytes(content)
        self._log(commits, "DELETE", actions)

    def _add(self, name: str, tight: bool) -> Json:
        return {
            "path": name,
            "partitionValues": {},
            "size": (self.root / name).stat().st_size,
            "modificationTime": EPOCH_MS,
            "dataChange": True,
            "stats": json.dumps(self.stats[name] | {"tightBounds": tight}),
        }

    def _log(self, version: int, operation: str, actions: list[Json]) -> None:
        info = {"commitInfo": {"timestamp": EPOCH_MS + version, "operation": operation}}
        lines = "".join(json.dumps(action) + "\n" for action in [info, *actions])
        (self.root / f"_delta_log/{version:020}.json").write_text(lines)


def _z85(data: bytes) -> str:
    """Z85 is RFC 1924 Base85 with another alphabet."""
    base85 = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
    z85 = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
    return base64.b85encode(data).decode().translate(str.maketrans(base85, z85))

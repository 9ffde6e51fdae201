"""A Ray Data datasource. `Scan.to_ray` is the short way to use it."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa
from ray.data.block import BlockMetadata
from ray.data.datasource import Datasource, ReadTask

from scanfleet._backend import empty_batch
from scanfleet._scan import Scan
from scanfleet._shard import MAX_SHARDS, Shard

__all__ = ["ScanDatasource"]


class ScanDatasource(Datasource):
    """Reads a scan with one Ray task for each stream, all from the snapshot that is pinned here."""

    def __init__(self, scan: Scan) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._scan = scan.pin()
        self._stored_bytes: int = scan.explain()["data_bytes"]

    def get_name(self) -> str:
        return "Scanfleet"

    def estimate_inmemory_data_size(self) -> int:
        """The compressed size, which is enough for Ray to choose a parallelism."""
        return self._stored_bytes

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, *_: Any, **__: Any
    ) -> list[ReadTask]:
        # Ray takes a stated number of rows as exact, and deletes and filters leave it unknown.
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        schema = self._scan.schema
        return [
            ReadTask(functools.partial(_blocks, shard, schema), unknown, schema, per_task_row_limit)
            for shard in self._scan.split(min(parallelism, MAX_SHARDS))
        ]


def _blocks(shard: Shard, schema: pa.Schema) -> Iterator[pa.Table]:
    """Reads a copy, since Ray calls this again to retry and expects the same rows from the start."""
    empty = True
    with closing(copy.copy(shard)) as attempt:
        for batch in attempt:
            empty = False
            yield pa.Table.from_batches([batch])
    if empty:  # Ray learns a result's columns from its blocks.
        yield pa.Table.from_batches([empty_batch(schema)])

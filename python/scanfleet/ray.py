"""A Ray Data datasource. `Scan.to_ray` is the short way to use it."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata
from ray.data.datasource import Datasource, ReadTask

from scanfleet._backend import empty_batch
from scanfleet._scan import Scan
from scanfleet._shard import MAX_SHARDS, Shard

__all__ = ["ScanDatasource"]

# Ray by itself cuts blocks down to 1 MiB, and then spends more on handling them than a scan spends on filling them.
_BLOCK_BYTES = 32 << 20
_MIN_BLOCKS_PER_CPU = 2


class ScanDatasource(Datasource):
    """Reads a scan with one Ray task for each stream, all from the snapshot that is pinned here."""

    def __init__(self, scan: Scan) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._scan = scan.pin()
        # The size of the files says nothing about a limited result, which Ray would cut into slivers to match it.
        self._stored_bytes: int = 0 if "limit" in scan._request else scan.explain()["data_bytes"]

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


def _dataset(scan: Scan, options: dict[str, Any]) -> ray.data.Dataset:
    source = ScanDatasource(scan)
    if not ray.is_initialized():
        ray.init()
    by_cpus = _MIN_BLOCKS_PER_CPU * int(ray.cluster_resources().get("CPU", 1))
    by_size = min(source.estimate_inmemory_data_size() // _BLOCK_BYTES, MAX_SHARDS)
    options = {"override_num_blocks": max(by_cpus, by_size, 1)} | options
    dataset: ray.data.Dataset = ray.data.read_datasource(source, **options)
    return dataset


def _blocks(shard: Shard, schema: pa.Schema) -> Iterator[pa.Table]:
    """Reads a copy, since Ray calls this again to retry and expects the same rows from the start."""
    empty = True
    with closing(copy.copy(shard)) as attempt:
        for batch in attempt:
            empty = False
            yield pa.Table.from_batches([batch])
    if empty:  # Ray learns a result's columns from its blocks.
        yield pa.Table.from_batches([empty_batch(schema)])

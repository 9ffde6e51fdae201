"""A lazy scan, pinned to a snapshot when it is first used."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeVar, overload

from scanfleet._backend import Backend, Endpoint, batches
from scanfleet._shard import Shard
from scanfleet.errors import InvalidError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    import ray.data

    from scanfleet._native import Plan, Reader

# The keys of the protocol's ScanRequest. None means absent.
Request: TypeAlias = dict[str, Any]
_AnyScan = TypeVar("_AnyScan", bound="Scan")


class Stats(NamedTuple):
    """What one read has done so far."""

    rows: int = 0
    tasks: int = 0
    task_retries: int = 0
    delete_files_read: int = 0
    delete_bytes_read: int = 0
    data_bytes_read: int = 0


class _Pin(NamedTuple):
    token: str
    snapshot: int | None


class _Planned(NamedTuple):
    endpoints: list[Endpoint]
    tasks: int
    # The native plan stands in for its schema until it is pickled, so that streaming never imports pyarrow.
    schema: Plan | pa.Schema


class Scan:
    """Rows of one snapshot, which can be read any number of times, always in the same order.

    Any library that takes an Arrow C stream can read it. A pickled scan reads the same snapshot.
    """

    def __init__(self, backend: Backend, request: Request, *, progress: bool = False, pin: _Pin | None = None) -> None:
        self._backend = backend
        self._request = _without_none(request)
        self._progress = progress
        self._pin = pin
        self._planned: _Planned | None = None
        self._latest_reader: Reader | None = None

    def __repr__(self) -> str:
        keys = "".join(f"{key}={value!r:.200} " for key, value in self._request.items())
        return f"<scanfleet.{type(self).__name__} {keys}{self._backend!r}>"

    def __getstate__(self) -> dict[str, Any]:
        planned = self._plan()._replace(schema=self.schema)
        return vars(self) | {"_planned": planned, "_latest_reader": None}

    def pin(self: _AnyScan) -> _AnyScan:
        """Fixes the snapshot now and not at first use. Do this before forking, so that all processes share it."""
        self._plan()
        return self

    @property
    def snapshot(self) -> int | None:
        """The pinned Iceberg snapshot id or Delta version. None for plain Parquet and for an empty table."""
        return self._pinned().snapshot

    @property
    def schema(self) -> pa.Schema:
        import pyarrow as pa

        return pa.schema(self._plan().schema)

    @property
    def stats(self) -> Stats:
        """The statistics of the latest read or count, also while it runs."""
        if self._latest_reader is None:
            return Stats()
        totals = json.loads(self._latest_reader.stats())
        return Stats(*(totals[name] for name in Stats._fields))

    def count(self) -> int:
        """The number of rows, taken from metadata and deletes alone where that is possible."""
        plan = self._plan_with(count=True, streams=None, direct=None)
        return sum(batch.column(0)[0].as_py() for batch in self._read(plan.endpoints, plan.tasks))

    def explain(self) -> dict[str, Any]:
        """What pruning left, and the files, tasks and delete costs of the plan."""
        explanation: dict[str, Any] = json.loads(self._backend.session().explain(self._json(pin=self._pinned().token)))
        return explanation

    def __arrow_c_schema__(self) -> object:
        return self._plan().schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        if self._progress:
            return self.to_batches().__arrow_c_stream__(requested_schema)
        return self._open(self._plan().endpoints).__arrow_c_stream__(requested_schema)

    def to_batches(self) -> pa.RecordBatchReader:
        """Streams the rows, in bounded memory."""
        import pyarrow as pa

        plan = self._plan()
        return pa.RecordBatchReader.from_batches(self.schema, self._read(plan.endpoints, plan.tasks))

    def to_arrow(self) -> pa.Table:
        import pyarrow as pa

        plan = self._plan()
        return pa.Table.from_batches(self._read(plan.endpoints, plan.tasks), self.schema)

    def to_pandas(self, **options: Any) -> pd.DataFrame:
        """`options` are those of `pyarrow.Table.to_pandas`."""
        return self.to_arrow().to_pandas(**options)

    @overload
    def to_polars(self, *, lazy: Literal[False] = False) -> pl.DataFrame: ...
    @overload
    def to_polars(self, *, lazy: Literal[True]) -> pl.LazyFrame: ...
    def to_polars(self, *, lazy: bool = False) -> pl.DataFrame | pl.LazyFrame:
        """With `lazy`, a LazyFrame that pushes its columns, limit and filters down into the scan."""
        from scanfleet import _polars

        return _polars.lazy_frame(self) if lazy else _polars.data_frame(self.to_batches())

    def to_ray(self, **options: Any) -> ray.data.Dataset:
        """A Ray dataset whose tasks each read a stream. `options` are those of `ray.data.read_datasource`."""
        from scanfleet.ray import _dataset

        return _dataset(self, options)

    def split(self, parts: int) -> list[Shard]:
        """At most `parts` shards of similar size, which concatenate to the whole scan. A limit allows only one."""
        return [Shard(self._backend, [endpoint]) for endpoint in self._plan_with(streams=parts).endpoints]

    def shard(self, rank: int, world_size: int, cursor: str | None = None) -> Shard:
        """Part `rank` of `world_size`, which is empty if the table cannot be cut that fine.

        Args:
            cursor: A saved `Shard.cursor`. The shard goes on from there, in the snapshot that it was reading.
        """
        if not 0 <= rank < world_size:
            raise InvalidError(f"rank {rank} is outside a world of size {world_size}")
        # The snapshot and the transport are left out: the cursor has its own.
        selection = self._json(snapshot=None, as_of=None, ref=None, streams=None, direct=None)
        identity = f"{rank}/{world_size} {selection}"
        if cursor is not None:
            return Shard.resume(self._backend, cursor, identity)
        return Shard(self._backend, self._plan_with(streams=world_size).endpoints[rank : rank + 1], identity)

    def _narrowed(self, **changes: object) -> Scan:
        """Another scan of the same snapshot."""
        return Scan(self._backend, self._request | changes, progress=self._progress, pin=self._pinned())

    def _json(self, **changes: object) -> str:
        # `default` lets NumPy's integers through.
        return json.dumps(_without_none(self._request | changes), default=operator.index)

    def _pinned(self) -> _Pin:
        while self._pin is None:
            self._plan()
        return self._pin

    def _plan(self) -> _Planned:
        if self._planned is None:
            plan = self._plan_with()
            self._planned = _Planned(plan.endpoints, plan.tasks, plan)
        return self._planned

    def _plan_with(self, **changes: object) -> Plan:
        """Plans a variant of the request. The first plan of any variant pins them all."""
        known = self._pin
        plan = self._backend.session().plan(self._json(pin=known and known.token, **changes))
        found = _Pin(plan.pin, plan.snapshot)
        if self._pin is not known:  # Another thread has pinned meanwhile, perhaps to another snapshot.
            return self._plan_with(**changes)
        self._pin = known or found
        return plan

    def _open(self, endpoints: list[Endpoint]) -> Reader:
        self._latest_reader = reader = self._backend.session().open(endpoints)
        return reader

    def _read(self, endpoints: list[Endpoint], tasks: int) -> Iterator[pa.RecordBatch]:
        reader = self._open(endpoints)
        if not self._progress:
            yield from batches(reader)
            return

        from tqdm.auto import tqdm

        with tqdm(total=tasks, unit="task") as bar:
            rows = 0
            for batch in batches(reader):
                rows += batch.num_rows
                bar.set_postfix_str(f"{rows:,} rows", refresh=False)
                bar.update(reader.tasks_done - bar.n)
                yield batch
            bar.update(tasks - bar.n)


class Masks(Scan):
    """A row for each data file with masked positions: `path`, `cardinality` and `deletion_vector`."""

    def count(self) -> int:
        """The number of such files, which only computing the masks can tell."""
        return sum(batch.num_rows for batch in self.to_batches())

    def write(self, directory: str | os.PathLike[str]) -> pa.Table:
        """Writes a Puffin file or a Delta `.bin` file into a local directory. The table itself is not changed.

        Returns the descriptors that a commit on top of `snapshot` needs.
        """
        import pyarrow as pa

        request = self._json(pin=self._pinned().token)
        return pa.table(self._backend.session().write_masks(request, os.fspath(directory)))


def _without_none(request: Request) -> Request:
    return {key: value for key, value in request.items() if value is not None}

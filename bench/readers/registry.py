"""To add a reader, write a function like those in peers.py and mark it `@reader`.

The function itself is untimed set-up: imports, extensions, starting a server. It returns the
timed part, `scan(table, query, stream)`, which opens the table and gives Arrow batches, as
they are produced if `stream` is true, else from a materialised result. `s3` is the endpoint
(host:port) of the object store, or None for local tables.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from bench.workload import Result, Table

Batches = Iterable[pa.RecordBatch]
Scan = Callable[[Table, str, bool], Result]
SetUp = Callable[[str | None], Scan]

READERS: dict[str, tuple[SetUp, tuple[str, ...]]] = {}


def reader(*formats: str) -> Callable[[SetUp], SetUp]:
    """Register a reader of these table formats under its function's name."""

    def register(set_up: SetUp) -> SetUp:
        READERS[set_up.__name__] = (set_up, formats)
        return set_up

    return register


def batches_of(result: Any) -> Batches:
    batches: Batches = pa.RecordBatchReader.from_stream(result)
    return batches


def counted(rows: int) -> Batches:
    return [pa.record_batch({"count": [rows]})]

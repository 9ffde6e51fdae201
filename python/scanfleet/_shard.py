"""A part of a scan that knows how far it has been read."""

from __future__ import annotations

import json
import os
import zlib
from typing import TYPE_CHECKING, Any

from scanfleet._backend import Backend, Endpoint
from scanfleet.errors import InvalidError, UnsupportedError

if TYPE_CHECKING:
    import pyarrow as pa

    from scanfleet._native import Reader

# The protocol's limit on the streams of one plan.
MAX_SHARDS = 1024
_CURSOR_VERSION = 1


class Shard:
    """An iterator of record batches. Get one from `Scan.shard` or `Scan.split`.

    After an error, a `close`, a fork, a copy or a pickle, it goes on after the last batch that it returned.
    """

    def __init__(self, backend: Backend, endpoints: list[Endpoint], identity: str = "") -> None:
        self._backend = backend
        self._remaining = endpoints
        self._digest = zlib.crc32(identity.encode())
        self._reader: Reader | None = None
        self._reader_pid = 0

    @classmethod
    def resume(cls, backend: Backend, cursor: str, identity: str) -> Shard:
        try:
            saved = json.loads(cursor)
            if saved["version"] != _CURSOR_VERSION:
                raise UnsupportedError(f"cursor version {saved['version']} needs a newer scanfleet")
            digest, endpoints = saved["shard"], [(ticket, worker) for ticket, worker in saved["endpoints"]]
        except (ValueError, TypeError, KeyError):
            raise InvalidError("the cursor is damaged") from None
        shard = cls(backend, endpoints, identity)
        if digest != shard._digest:
            raise InvalidError("the cursor was saved with another table, columns, filter, limit, rank or world size")
        return shard

    @property
    def cursor(self) -> str:
        """Text to store with a checkpoint. `Scan.shard` takes it, and goes on after the last batch returned."""
        return json.dumps({"version": _CURSOR_VERSION, "shard": self._digest, "endpoints": self._remaining})

    def __iter__(self) -> Shard:
        return self

    def __next__(self) -> pa.RecordBatch:
        import pyarrow as pa

        if not self._remaining:
            self.close()
            raise StopIteration
        reader = self._reader  # Another thread may close the shard meanwhile.
        if reader is None or self._reader_pid != os.getpid():
            reader = self._backend.session().open(self._remaining)
            self._reader, self._reader_pid = reader, os.getpid()
        try:
            batch = reader.next_batch()
            if batch is not None:
                rows = pa.record_batch(batch)
                self._remaining = reader.remaining()
                return rows
        except BaseException:
            self.close()
            raise
        self._remaining = []
        return next(self)

    def close(self) -> None:
        """Stops reading ahead, and frees what the read holds."""
        reader, self._reader = self._reader, None
        if reader is not None and self._reader_pid == os.getpid():
            reader.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reader": None}

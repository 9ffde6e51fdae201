"""Where scans run. Backends are plain values, so they pickle; each process opens its own native session for them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from scanfleet._native import Reader, Session

if TYPE_CHECKING:
    import pyarrow as pa

# A ticket, and the worker to read it from if the scan is direct.
Endpoint: TypeAlias = tuple[str, str | None]

_SETTING_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "SCANFLEET_")


class Local(NamedTuple):
    config: str | None
    memory: str | None
    threads: int | None

    def session(self) -> Session:
        config = self.config or os.environ.get("SCANFLEET_CONFIG")
        return _cached(self, lambda: Session.local(config, self.memory, self.threads))

    def locate(self, table: str) -> str:
        """Makes a path absolute, since the scan may be read later or in another working directory."""
        may_be_in_a_catalog = "/" not in table and table.count(".") >= 2
        if may_be_in_a_catalog or os.path.isabs(table) or not os.path.exists(table):
            return table
        return os.path.abspath(table)

    def __repr__(self) -> str:
        return "in process"


class Remote(NamedTuple):
    urls: tuple[str, ...]
    token: str | None
    ca_cert: str | None

    def session(self) -> Session:
        token = self.token or os.environ.get("SCANFLEET_TOKEN")
        return _cached(self, lambda: Session.remote(list(self.urls), token, self.ca_cert))

    def locate(self, table: str) -> str:
        return table

    def __repr__(self) -> str:
        return f"on {','.join(self.urls)}"


Backend: TypeAlias = Local | Remote

# The key has the process id because a session's threads do not survive a fork.
_sessions: dict[tuple[int, Backend], tuple[dict[str, str], Session]] = {}


def _cached(backend: Backend, create: Callable[[], Session]) -> Session:
    """Sessions hold caches and connections, so they are kept until a variable that they read changes."""
    settings = {name: os.environ[name] for name in os.environ if name.startswith(_SETTING_PREFIXES)}
    key = (os.getpid(), backend)
    if key not in _sessions or _sessions[key][0] != settings:
        _sessions[key] = (settings, create())
    return _sessions[key][1]


def batches(reader: Reader) -> Iterator[pa.RecordBatch]:
    """Unlike the C stream, which turns every error into text, this raises typed errors and KeyboardInterrupt."""
    import pyarrow as pa

    try:
        while (batch := reader.next_batch()) is not None:
            yield pa.record_batch(batch)
    finally:
        reader.close()


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    """pyarrow's own `empty_table` fails on an extension type, such as a UUID, inside a struct."""
    import pyarrow as pa

    return pa.record_batch([pa.nulls(0, field.type) for field in schema], schema=schema)

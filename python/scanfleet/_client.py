"""The entry points: a client turns arguments into requests."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from scanfleet._backend import Backend, Local, Remote
from scanfleet._scan import Masks, Request, Scan
from scanfleet.errors import InvalidError

if TYPE_CHECKING:
    from datetime import date

PathLike: TypeAlias = str | os.PathLike[str]


def local(*, config: PathLike | None = None, memory: str | int | None = None, threads: int | None = None) -> Client:
    """A client that scans in this process. `scanfleet.scan` is short for `scanfleet.local().scan`.

    Args:
        config: The TOML file that names catalogs and stores. Default: `SCANFLEET_CONFIG`.
        memory: The budget for buffers and caches, in bytes or as text such as "2GiB".
        threads: How many threads decode. Default: one for each core.
    """
    return Client(Local(_absolute(config), None if memory is None else str(memory), threads))


def connect(url: str | Sequence[str], *, token: str | None = None, ca_cert: PathLike | None = None) -> Client:
    """A client that scans on a fleet, and resumes through failures. It connects when first used.

    Args:
        url: `grpc://` or `grpc+tls://` addresses of coordinators, as a list or joined by commas.
        token: A bearer token. Default: `SCANFLEET_TOKEN`.
        ca_cert: A PEM file with the authority that signed the servers' certificates.
    """
    urls = url.split(",") if isinstance(url, str) else url
    return Client(Remote(tuple(each.strip() for each in urls), token, _absolute(ca_cert)))


class Client:
    """Makes scans. Get one from `scanfleet.local` or `scanfleet.connect`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __repr__(self) -> str:
        return f"<scanfleet.Client {self._backend!r}>"

    def scan(
        self,
        table: PathLike,
        columns: Sequence[str] | None = None,
        filter: str | None = None,
        limit: int | None = None,
        *,
        snapshot: int | None = None,
        as_of: str | date | None = None,
        ref: str | None = None,
        streams: int | None = None,
        direct: bool = False,
        progress: bool = False,
    ) -> Scan:
        """The live rows of a table. Nothing is read until the scan is used.

        Args:
            table: A path or URL, or `catalog.namespace.table`.
            columns: Names, or paths such as `address.city`. Default: all.
            filter: A SQL boolean expression.
            limit: Stop after this many rows.
            snapshot: An Iceberg snapshot id or a Delta version.
            as_of: Read the table as it was at this time, in UTC unless it has an offset.
            ref: An Iceberg branch or tag.
            streams: Read over up to this many streams. The rows and their order stay the same.
            direct: Read the streams from workers, and not through a coordinator.
            progress: Show a progress bar. Needs tqdm.
        """
        request = self._request(table, snapshot, as_of, ref, streams, direct)
        request |= {"columns": _names(columns), "filter": filter, "limit": limit}
        return Scan(self._backend, request, progress=progress)

    def changes(
        self,
        table: PathLike,
        from_snapshot: int,
        to_snapshot: int | None = None,
        *,
        columns: Sequence[str] | None = None,
        filter: str | None = None,
        limit: int | None = None,
        as_of: str | date | None = None,
        ref: str | None = None,
        streams: int | None = None,
        direct: bool = False,
        progress: bool = False,
    ) -> Scan:
        """The rows inserted and deleted after `from_snapshot`, with `_change_type` and `_commit_snapshot_id`.

        They end at `to_snapshot`, `as_of` or `ref`, or else at the newest snapshot. The rest is as for `scan`.
        """
        if from_snapshot is None:  # It would quietly be a plain scan.
            raise InvalidError("changes needs the snapshot to start after")
        request = self._request(table, to_snapshot, as_of, ref, streams, direct)
        request |= {"columns": _names(columns), "filter": filter, "limit": limit, "changes_from": from_snapshot}
        return Scan(self._backend, request, progress=progress)

    def masks(
        self,
        table: PathLike,
        filter: str | None = None,
        *,
        snapshot: int | None = None,
        as_of: str | date | None = None,
        ref: str | None = None,
        streams: int | None = None,
        direct: bool = False,
        progress: bool = False,
    ) -> Masks:
        """A deletion vector for each data file that has deleted rows, or rows that match `filter`."""
        request = self._request(table, snapshot, as_of, ref, streams, direct) | {"filter": filter, "masks": True}
        return Masks(self._backend, request, progress=progress)

    def snapshots(self, table: PathLike) -> list[dict[str, Any]]:
        """The table's history, oldest first: `id`, `parent`, `timestamp_ms`, `operation`, `refs` and `current`."""
        history: list[dict[str, Any]] = json.loads(self._backend.session().snapshots(os.fspath(table)))
        return history

    def tables(self) -> list[str]:
        """The tables of the configured catalogs, each as `catalog.namespace.table`."""
        return self._backend.session().tables()

    def _request(
        self,
        table: PathLike,
        snapshot: int | None,
        as_of: str | date | None,
        ref: str | None,
        streams: int | None,
        direct: bool,
    ) -> Request:
        return {
            "table": self._backend.locate(os.fspath(table)),
            "snapshot": snapshot,
            "as_of": as_of if as_of is None or isinstance(as_of, str) else as_of.isoformat(),
            "ref": ref,
            "streams": streams,
            "direct": direct or None,
        }


def _absolute(path: PathLike | None) -> str | None:
    return None if path is None else os.path.abspath(path)


def _names(columns: Sequence[str] | None) -> list[str] | None:
    if columns is None:
        return None
    return [columns] if isinstance(columns, str) else list(columns)

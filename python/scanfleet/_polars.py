"""Polars frames over a scan."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from scanfleet._backend import empty_batch
from scanfleet._polars_filter import to_sql
from scanfleet.errors import LimitError

if TYPE_CHECKING:
    from scanfleet._scan import Scan


def data_frame(batches: pa.RecordBatchReader) -> pl.DataFrame:
    """Converts each batch as it comes, while the scan's threads decode the next ones."""
    frames = [pl.DataFrame(batch) for batch in batches]
    return pl.concat(frames, rechunk=False) if frames else _empty(batches.schema)


def lazy_frame(scan: Scan) -> pl.LazyFrame:
    def read(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_rows: int | None
    ) -> Iterator[pl.DataFrame]:
        narrowed = _push_down(scan, columns, predicate, limit)
        for batch in narrowed.to_batches():
            scan._latest_reader = narrowed._latest_reader
            frame = pl.DataFrame(batch)
            # Only a part of the predicate may have been pushed down.
            frame = frame if predicate is None else frame.filter(predicate)
            yield frame.select(frame[name] for name in columns) if columns else frame

    return register_io_source(read, schema=lambda: _empty(scan.schema).schema, is_pure=True, explain_name="scanfleet")


def _push_down(scan: Scan, columns: list[str] | None, predicate: pl.Expr | None, limit: int | None) -> Scan:
    request = scan._request
    if request.get("masks"):  # Its filter and columns are about the table's rows, not about the result's.
        return scan._narrowed()

    sources = _sources(scan)
    changes: dict[str, object] = {}
    if columns:
        # Selecting `_deleted` is what brings the deleted rows in, so it has to stay.
        needed = {*columns, *(predicate.meta.root_names() if predicate is not None else ()), "_deleted"}
        changes["columns"] = [source for name, source in sources.items() if name in needed]
    if limit is not None:
        changes["limit"] = min(limit, request.get("limit", limit))

    # A scan filters before it limits, and this predicate comes after either limit.
    if predicate is not None and limit is None and "limit" not in request:
        plain = [name for name, source in sources.items() if name == source and _is_plain(name, request)]
        if sql := to_sql(predicate, pa.schema(map(scan.schema.field, plain))):
            # The line break ends any comment in the scan's own filter.
            sql = f"({request['filter']}\n) AND {sql}" if "filter" in request else sql
            try:
                return scan._narrowed(**changes, filter=sql).pin()
            except LimitError:
                pass  # Too long or too deep for a filter, so Polars applies it alone.
    return scan._narrowed(**changes)


def _sources(scan: Scan) -> dict[str, str]:
    """For each column, the name that selects it. A scan of changes has more columns than it asked for."""
    names, requested = scan.schema.names, scan._request.get("columns", [])
    return dict(zip(names, [*requested, *names[len(requested) :]], strict=True))


def _is_plain(name: str, request: dict[str, object]) -> bool:
    """Whether the name surely means the same in a filter. A selected `a.b` may be a field of a struct."""
    return "columns" not in request or "." not in name


def _empty(schema: pa.Schema) -> pl.DataFrame:
    return pl.DataFrame(empty_batch(schema))

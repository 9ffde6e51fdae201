"""The rows that most tests use, and how results are compared."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

ORDERS = pa.schema(
    [
        ("id", pa.int64()),
        ("region", pa.string()),
        ("amount", pa.float64()),
        ("placed_at", pa.timestamp("us", "UTC")),
        ("note", pa.string()),
    ]
)
REGIONS = ("east", "north", "south", "west")
FIRST_ORDER_AT = datetime(2026, 1, 1, tzinfo=UTC)


def orders(ids: Iterable[int], revision: int = 0, region: str | None = None, note_bytes: int = 0) -> pa.Table:
    """One order an id, a minute apart. Another `revision` of an order differs only in amount and note."""
    ids = list(ids)
    columns = {
        "id": ids,
        "region": [region or REGIONS[id % len(REGIONS)] for id in ids],
        "amount": [(id * 7919 + revision * 104_729) % 10_000 / 100 for id in ids],
        "placed_at": [FIRST_ORDER_AT + timedelta(minutes=id) for id in ids],
        "note": [None if id % 7 == 3 else f"order {id} rev {revision}".ljust(note_bytes, ".") for id in ids],
    }
    return pa.table(columns, ORDERS)


def as_table(rows: Any, schema: pa.Schema) -> pa.Table:
    """An Arrow table, or a dict of columns, with the types and field ids that `schema` has for those columns."""
    names = rows.column_names if isinstance(rows, pa.Table) else list(rows)
    fields = [schema.field(name) for name in names]
    return pa.table([rows[name] for name in names], schema=pa.schema(fields))


def live_rows(files: list[pa.Table], columns: Sequence[str]) -> pa.Table:
    """Joins files' physical rows. As in a scan, selecting `_deleted` keeps the deleted ones."""
    if not files:
        return pa.table({name: [] for name in columns})
    rows = pa.concat_tables(files)
    return (rows if "_deleted" in columns else rows.filter(pc.invert(rows["_deleted"]))).select(columns)


def masks(files: dict[str, pa.Table], condition: pc.Expression | None) -> dict[str, list[int]]:
    """The positions that are deleted or meet the condition, for each file that has any."""
    wanted = pc.field("_deleted") if condition is None else pc.field("_deleted") | condition
    return {path: positions for path, rows in files.items() if (positions := rows.filter(wanted)["_pos"].to_pylist())}


def texts(rows: pa.Table) -> list[str]:
    """Comparing rows as text makes NaN equal NaN, and -0.0 differ from 0.0."""
    return list(map(str, zip(*map(_values, rows.columns), strict=True)))


def bag(rows: pa.Table) -> Counter[str]:
    return Counter(texts(rows))


def _values(column: pa.ChunkedArray) -> Any:
    # Integers are much faster to convert than datetimes, and keep nanoseconds.
    return (column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).to_pylist()


def assert_same_rows(actual: pa.Table, expected: pa.Table) -> None:
    """Compares column names and values, in any order of rows."""
    assert actual.column_names == expected.column_names, f"{actual.column_names} != {expected.column_names}"
    seen, wanted = bag(actual), bag(expected)
    extra, missing = seen - wanted, wanted - seen
    assert seen == wanted, f"{extra.total()} extra: {list(extra)[:5]}; {missing.total()} missing: {list(missing)[:5]}"


def commit_time_ms(commit: int) -> int:
    """Commits are a minute apart, from 2026-02-01T00:00:00Z."""
    return int(datetime(2026, 2, 1, tzinfo=UTC).timestamp()) * 1000 + commit * 60_000

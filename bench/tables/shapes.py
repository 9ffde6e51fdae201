"""Tables that have no target: other shapes of data, and pairs that differ tenfold in one direction."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from bench.tables.build import Build, Builder
from bench.tables.delta import DeltaWriter
from bench.tables.iceberg import IcebergWriter
from bench.tables.standard import pos_many, upserts
from bench.workload import Array

# Makes so many rows of the columns that a table has beside the usual five.
Extras = Callable[[Build, int], dict[str, pa.Array]]


def numbers(b: Build, rows: int, columns: int, nulls: float = 0) -> dict[str, pa.Array]:
    def column(i: int) -> pa.Array:
        values = b.rng.integers(0, 10 ** (1 + i % 6), rows)
        return pa.array(values / 100 if i % 2 else values, mask=b.rng.random(rows) < nulls if nulls else None)

    return {f"c{i}": column(i) for i in range(columns)}


def text(b: Build, rows: int, width: int) -> dict[str, pa.Array]:
    return {"body": b.words(rows, width * 3 // 4, width * 5 // 4)}


def nested(b: Build, rows: int) -> dict[str, pa.Array]:
    offsets = np.concatenate([[0], b.rng.integers(0, 6, rows).cumsum()]).astype(np.int32)
    items = int(offsets[-1])
    keys = pa.array(list("abcde")).take(np.arange(items) % 5)
    place = [b.words(rows, 4, 12), pa.array(b.rng.random(rows))]
    return {
        "place": pa.StructArray.from_arrays(place, ["city", "height"], mask=pa.array(b.rng.random(rows) < 0.1)),
        "tags": pa.ListArray.from_arrays(offsets, b.words(items, 3, 8)),
        "scores": pa.MapArray.from_arrays(offsets, keys, b.rng.integers(0, 1000, items)),
    }


def _extended(b: Build, rows: pa.Table, extras: dict[str, pa.Array]) -> pa.Table:
    b.columns = [*rows.column_names, *extras]
    return pa.table([*rows.columns, *extras.values()], names=b.columns)


def positions(b: Build, files: int, rows: int, extras: Extras = lambda *_: {}, run: int = 1) -> str:
    """Files that each lose a tenth of their rows, in runs of this length, to one position delete file."""
    size, run = b.scaled(rows), b.scaled(run)
    table = IcebergWriter(*b.target, columns=_extended(b, b.rows(np.arange(1), 0), extras(b, 1)).schema)
    entries, deleted = [], {}
    for i in range(files):
        content, gone = b.file(i, size, size // 10, hour=i, run=run)
        entries.append(table.data(_extended(b, content, extras(b, size))))
        deleted[entries[-1]["file_path"]] = gone
    table.commit(entries)
    table.commit([table.position_deletes(deleted)])
    return table.close()


def big_file(b: Build) -> str:
    """One data file of 2 GB, in row groups of about 128 MiB, with a deletion vector."""
    size = b.scaled(1_000_000)
    parts = [b.file(i, size, size // 10, hour=i) for i in range(72)]
    table = IcebergWriter(*b.target, version=3)
    entry = table.data(pa.concat_tables(rows for rows, _ in parts))
    table.commit([entry])
    deleted = np.concatenate([gone + i * size for i, (_, gone) in enumerate(parts)])
    table.commit(table.deletion_vectors({entry["file_path"]: deleted}))
    return table.close()


def uuid_keys(b: Build) -> str:
    """Upserts keyed by random UUIDs as text, whose bounds rule no file out."""
    ids = np.arange(8 * b.scaled(125_000))
    keys = pa.array([str(uuid.UUID(bytes=b.rng.bytes(16), version=4)) for _ in ids])
    amounts = np.empty(len(ids))

    def put(chosen: Array, hour: int) -> pa.Table:
        rows = _extended(b, b.rows(chosen, hour), {"key": keys.take(chosen)})
        amounts[chosen] = rows["amount"].to_numpy()
        return rows

    base = [put(chosen, 0) for chosen in np.split(ids, 8)]
    table = IcebergWriter(*b.target, key=["key"], columns=base[0].schema)
    table.commit([table.data(rows) for rows in base])
    for hour in range(1, 41):
        rows = put(b.rng.choice(len(ids), b.scaled(10_000), replace=False), hour)
        table.commit([table.data(rows), table.equality_deletes(rows)])
    b.live.append((ids, amounts))
    return table.close()


def delta_log(b: Build) -> None:
    """10,000 commits of one small file each, with no checkpoint."""
    table, commits = DeltaWriter(*b.target), b.scaled(10_000)
    files = (b.file(i, size=200, deletes=1, hour=i) for i in range(commits))
    table.close({table.data(rows): gone for rows, gone in files}, commits)


SHAPES: dict[str, Builder] = {
    "columns_20": partial(positions, files=4, rows=50_000, extras=partial(numbers, columns=15)),
    "columns_200": partial(positions, files=4, rows=50_000, extras=partial(numbers, columns=195)),
    "nested": partial(positions, files=8, rows=200_000, extras=nested),
    "nulls": partial(positions, files=8, rows=200_000, extras=partial(numbers, columns=20, nulls=0.95)),
    "width_100": partial(positions, files=4, rows=100_000, extras=partial(text, width=100)),
    "width_1000": partial(positions, files=4, rows=100_000, extras=partial(text, width=1000)),
    "uuid_keys": uuid_keys,
    "clustered": partial(positions, files=12, rows=500_000, run=25_000),
    "rows_400k": partial(positions, files=4, rows=400_000),
    "rows_4m": partial(positions, files=4, rows=4_000_000),
    "keys_200k": partial(upserts, file_rows=500_000, commits=10, batch=20_000, partitioned=False),
    "keys_2m": partial(upserts, file_rows=500_000, commits=10, batch=200_000, partitioned=False),
    "commits_100": partial(upserts, file_rows=125_000, commits=100, batch=1_000, partitioned=False),
    "commits_1000": partial(upserts, file_rows=125_000, commits=1000, batch=1_000, partitioned=False),
    "delta_log": delta_log,
    "files_10k": pos_many,
    "files_100k": partial(pos_many, hours=10_000),
    "big_file": big_file,
}
# Direction: (the usual size, ten times that).
GROWTH = {
    "files": ("files_10k", "files_100k"),
    "commits": ("commits_100", "commits_1000"),
    "columns": ("columns_20", "columns_200"),
    "rows a file": ("rows_400k", "rows_4m"),
    "deleted keys": ("keys_200k", "keys_2m"),
    "value width": ("width_100", "width_1000"),
}

"""The tables that have targets."""

from __future__ import annotations

from functools import partial

import numpy as np
import pyarrow as pa

from bench.tables.build import CATEGORIES, FIRST_HOUR, Build, Builder
from bench.tables.delta import DeltaWriter
from bench.tables.iceberg import IcebergWriter
from bench.workload import Array


def large_iceberg(b: Build, share: float, layout: str | None) -> str:
    table = IcebergWriter(*b.target, version=3 if layout == "puffin" else 2)
    files = []

    def write(rows: pa.Table) -> str:
        files.append(table.data(rows))
        return str(files[-1]["file_path"])

    deleted = b.large_files(write, share)
    table.commit(files)
    if layout == "shared":
        table.commit([table.position_deletes(deleted)])
    elif layout == "per_file":
        table.commit([table.position_deletes({path: positions}) for path, positions in deleted.items()])
    elif layout == "puffin":
        table.commit(table.deletion_vectors(deleted))
    return table.close()


def pos_many(b: Build, hours: int = 1000) -> str:
    """Hourly partitions, each of 10 small data files and one delete file that they share."""
    table = IcebergWriter(*b.target, partition="ts_hour")
    data, deletes = [], []
    for hour in range(b.scaled(hours)):
        deleted = {}
        for i in range(hour * 10, hour * 10 + 10):
            rows, positions = b.file(i, size=200, deletes=1, hour=hour)
            data.append(table.data(rows, FIRST_HOUR + hour))
            deleted[data[-1]["file_path"]] = positions
        deletes.append(table.position_deletes(deleted, FIRST_HOUR + hour))
    for files in (data, deletes):
        for start in range(0, len(files), 1000):
            table.commit(files[start : start + 1000])
    return table.close()


def upserts(b: Build, file_rows: int, commits: int, batch: int, partitioned: bool) -> str:
    """Eight base files, then commits that delete random keys and insert them again, as Flink does.

    Partitioned, the key is (category, id), every id occurs in all eight partitions, and
    each commit upserts `batch` keys in each of them.
    """
    file_rows, batch = b.scaled(file_rows), b.scaled(batch)
    key = ["category", "id"] if partitioned else ["id"]
    table = IcebergWriter(*b.target, partition="category" if partitioned else None, key=key)
    parts: list[str | None] = [*CATEGORIES[:8]] if partitioned else [None]
    ids = np.arange(8 * file_rows // len(parts))
    latest = {part: np.empty(len(ids)) for part in parts}

    def put(keys: Array, hour: int, part: str | None) -> pa.Table:
        rows = b.rows(keys, hour, part)
        latest[part][keys] = rows["amount"].to_numpy()
        return rows

    table.commit([table.data(put(keys, 0, p), p) for p in parts for keys in np.split(ids, 8 // len(parts))])
    for hour in range(1, commits + 1):
        files = []
        for part in parts:
            rows = put(b.rng.choice(len(ids), batch, replace=False), hour, part)
            files += [table.data(rows, part), table.equality_deletes(rows, part)]
        table.commit(files)
    b.live += [(ids, amounts) for amounts in latest.values()]
    return table.close()


def delta_dv(b: Build) -> None:
    table = DeltaWriter(*b.target)
    table.close(b.large_files(table.data, 0.1))


STANDARD: dict[str, Builder] = {
    "clean": partial(large_iceberg, share=0, layout=None),
    "pos_shared": partial(large_iceberg, share=0.5, layout="shared"),
    "pos_per_file": partial(large_iceberg, share=0.5, layout="per_file"),
    "pos_many": pos_many,
    "eq_upsert": partial(upserts, file_rows=500_000, commits=100, batch=20_000, partitioned=False),
    "eq_composite": partial(upserts, file_rows=125_000, commits=40, batch=1_000, partitioned=True),
    "dv_puffin": partial(large_iceberg, share=0.1, layout="puffin"),
    "delta_dv": delta_dv,
}
# Tiny tables that a reader scans before the clock starts, so that it has loaded all its code.
WARM_UPS = {"_warm_iceberg": STANDARD["clean"], "_warm_delta": delta_dv}
# For the cost of starting a scan: 4,320 live rows in 24 files.
TINY = WARM_UPS | {"small": partial(large_iceberg, share=0.1, layout="per_file")}

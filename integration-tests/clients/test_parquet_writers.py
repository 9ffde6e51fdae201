"""Parquet as other libraries write it, each with its own pages, runs and padding."""

from functools import partial

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

ROWS = 70_000


def with_duckdb(rows, path, options):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
        db.register("source", rows).execute(f"COPY source TO '{path}' ({options})")


def with_polars(rows, path, **options):
    pl.from_arrow(rows).write_parquet(path, **options)


WRITERS = {
    "pyarrow": pq.write_table,
    "pyarrow, indexed": partial(pq.write_table, write_page_index=True, data_page_size=4096, compression="zstd"),
    "pyarrow, version 1": partial(pq.write_table, version="1.0", dictionary_pagesize_limit=4096, compression="gzip"),
    "pyarrow, version 2": partial(pq.write_table, data_page_version="2.0", use_dictionary=False, compression="zstd"),
    "duckdb": partial(with_duckdb, options="COMPRESSION zstd"),
    "duckdb, version 2": partial(with_duckdb, options="PARQUET_VERSION v2"),
    "polars": with_polars,
    "polars, small pages": partial(with_polars, data_page_size=4096, compression="lz4"),
}


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(1)
    numbers, absent = random.integers(0, 3000, ROWS), random.random(ROWS) < 0.3
    return pa.table(
        {
            "dice": random.integers(0, 100, ROWS, dtype=np.int32),
            "real": pa.array(random.random(ROWS), mask=absent),
            "repeated": pa.array(numbers, mask=np.arange(ROWS) % 30_000 < 25_000),
            "word": pa.array([f"wörd {n}" * (n % 9) for n in numbers], mask=absent),
            "unique": [f"{n:x}" for n in random.integers(0, 2**62, ROWS)],
            "constant": ["same"] * ROWS,
            "nothing": pa.nulls(ROWS, pa.string()),
        }
    )


@pytest.mark.parametrize("writer", WRITERS)
def test_any_share_of_the_rows_is_read_as_it_was_written(tmp_path, cli, rows, writer):
    path = tmp_path / "rows.parquet"
    WRITERS[writer](rows, path)
    for below in (1, 50, 100):
        assert cli.scan(path, where=f"dice < {below}").rows == rows.filter(pc.field("dice") < below)

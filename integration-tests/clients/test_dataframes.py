"""pandas and DuckDB."""

import duckdb
import pandas as pd
import pyarrow.compute as pc
import pytest

import scanfleet
from testkit import assert_same_rows, iceberg_orders


@pytest.fixture
def database():
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        yield connection


def test_pandas(table):
    frame = scanfleet.scan(table.path).to_pandas().sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(frame, table.rows().sort_by("id").to_pandas())


def test_pandas_takes_pyarrows_options(table):
    assert scanfleet.scan(table.path).to_pandas(types_mapper=pd.ArrowDtype)["id"].dtype == "int64[pyarrow]"


@pytest.mark.parametrize("progress", [False, True])
@pytest.mark.parametrize("remote", [False, True])
def test_duckdb_queries_a_scan_again_and_again(database, table, server, remote, progress):
    client = scanfleet.connect(server.url) if remote else scanfleet.local()
    scan = client.scan(table.path, progress=progress)
    expected = table.rows(columns=["note", "id", "amount"]).filter(pc.field("amount") > 90)
    assert_same_rows(database.sql("select note, id, amount from scan where amount > 90").to_arrow_table(), expected)
    assert database.sql("select count(*) from scan a join scan b using (id)").fetchall() == [(len(table.rows()),)]
    assert [id for (id,) in database.sql("select id from scan limit 3").fetchall()] == [
        id.as_py() for id in scan.to_arrow()["id"][:3]
    ]


def test_duckdb_reports_a_corrupt_file(database, tmp_path):
    table = iceberg_orders(tmp_path / "orders")
    broken = table.files()[1].path
    broken.write_bytes(bytes(broken.stat().st_size))
    database.register("scan", scanfleet.scan(table.path))
    with pytest.raises(duckdb.Error, match=broken.name):
        database.sql("select sum(id) from scan").fetchall()

import pytest

from testkit import IcebergTable, assert_same_rows
from testkit.rows import texts
from testkit.s3 import S3Endpoint


@pytest.fixture
def table(tmp_path):
    """An empty, unpartitioned version 2 table of orders."""
    return IcebergTable(tmp_path / "orders")


@pytest.fixture
def read(cli, server):
    """Returns a scan's rows, once the command, a server and a count have agreed on them."""

    def read(table, where=None, **request):
        rows = cli.scan(table, where=where, **request).rows
        assert texts(server.do_get(table, filter=where, **request).read_all()) == texts(rows)
        if "_deleted" not in request.pop("columns", ()):
            assert server.do_get(table, filter=where, count=True, **request).read_all()[0].to_pylist() == [len(rows)]
        return rows

    return read


@pytest.fixture
def live_ids(read):
    """Returns the sorted ids that a scan gives, once its rows have matched the model's."""

    def live_ids(table, snapshot=None):
        rows = read(table, snapshot=snapshot)
        assert_same_rows(rows, table.rows(snapshot))
        return sorted(rows["id"].to_pylist())

    return live_ids


@pytest.fixture
def s3(tmp_path):
    """Serves the test's directory as s3://lake."""
    with S3Endpoint({"lake": tmp_path}) as endpoint:
        yield endpoint


@pytest.fixture
def on_s3(tmp_path):
    """The arguments that put a table in the bucket."""
    return {"path": tmp_path / "orders", "uri": "s3://lake/orders"}


@pytest.fixture
def s3_cli(cli, s3):
    return cli.using(s3.env)

"""Iceberg's own REST catalog, with tables on MinIO and temporary credentials from MinIO's STS."""

import pytest
from pyarrow import flight

from testkit import Cli, assert_same_rows, iceberg_orders
from testkit.s3 import aws_environment
from testkit.services import RestFixture

NAMES = [("sales", "orders"), ("sales", "eu", "orders"), ("sales", "eu", "north", "returns"), ("hr", "pay roll")]


def register(fixture, name, table):
    request = {"name": name[-1], "metadata-location": table.uri_of(table.metadata_path)}
    fixture.post(f"namespaces/{'%2E'.join(name[:-1])}/register", request)


@pytest.fixture(scope="module")
def tables(minio, tmp_path_factory):
    directory = tmp_path_factory.mktemp("warehouse")
    tables = {
        name: iceberg_orders(directory / str(index), files=index + 1, uri=f"s3://warehouse/{index}")
        for index, name in enumerate(NAMES)
    }
    minio.upload(directory, "warehouse")
    return tables


@pytest.fixture(scope="module")
def fixture(minio, tables, tmp_path_factory):
    with RestFixture(
        tmp_path_factory.mktemp("catalog"), minio.url, minio.temporary_credentials("warehouse")
    ) as fixture:
        for name, table in tables.items():
            fixture.post("namespaces", {"namespace": name[:-1]})
            register(fixture, name, table)
        yield fixture


@pytest.fixture
def env(minio, fixture):
    """MinIO refuses these keys, so every read needs the vended ones."""
    return aws_environment(minio.url, "unknown-key", "unknown-secret") | {"SCANFLEET_CATALOGS__REAL__URI": fixture.url}


@pytest.mark.parametrize("name", NAMES, ids=".".join)
def test_a_table_is_read_with_vended_credentials(env, tables, name):
    assert_same_rows(Cli(env).scan(".".join(["real", *name])).rows, tables[name].rows())
    assert "refused the credentials" in Cli(env).error("scan", tables[name])


def test_time_travel(env, tables):
    table = tables["sales", "orders"]
    assert [snapshot["id"] for snapshot in Cli(env).lines("snapshots", "real.sales.orders")] == list(table.snapshots)
    for snapshot in table.snapshots:
        assert_same_rows(Cli(env).scan("real.sales.orders", snapshot=snapshot).rows, table.rows(snapshot))


def test_tables_are_listed_in_process_and_by_a_server(env, serve, tables):
    expected = sorted(".".join(["real", *name]) for name in NAMES)
    server = serve(env=env, allow="s3://warehouse")
    for cli in (Cli(env), server.cli):
        assert sorted(line["table"] for line in cli.lines("tables")) == expected

    client = flight.connect(server.url)
    listed = list(client.list_flights())
    assert len(listed) == len(NAMES)
    endpoints = [client.get_flight_info(info.descriptor).endpoints[0] for info in listed]
    counts = [len(client.do_get(endpoint.ticket).read_all()) for endpoint in endpoints]
    assert sorted(counts) == sorted(len(table.rows()) for table in tables.values())


@pytest.mark.parametrize("name", ["real.sales.nothing", "real.nothing.orders"])
def test_a_missing_table_is_named(env, name):
    message = Cli(env).error("scan", name)
    assert name in message and "does not exist" in message

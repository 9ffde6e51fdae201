from collections import defaultdict
from pathlib import Path

import pyarrow.compute as pc
import pytest

import scanfleet
from testkit import ORDERS
from testkit.cli import CHECKOUT
from testkit.programs import EXAMPLES, large_orders_line, run
from testkit.warehouse import TOKEN, served_catalog

JARS = CHECKOUT / ".tools" / "jars" / "flight-sql-jdbc"


def java(source, *arguments):
    assert JARS.is_dir(), f"{JARS} is missing: run `make interop-tools`"
    options = ["--add-opens=java.base/java.nio=ALL-UNNAMED", "-XX:TieredStopAtLevel=1", "-cp", f"{JARS}/*"]
    return run("java", *options, source, *arguments)


@pytest.fixture(scope="module")
def seen(table):
    """The rows that JdbcProbe printed, by label."""
    with served_catalog(table) as server:
        output = java(Path(__file__).with_name("JdbcProbe.java"), server.url.removeprefix("grpc://"), TOKEN)
    rows = defaultdict(list)
    for label, *values in (line.split("\t") for line in output.splitlines()):
        rows[label].append(values)
    return rows


def test_statements(seen, table):
    expected = scanfleet.scan(table.path).to_arrow().to_pylist()
    assert seen["rows"] == [[str(row["id"]), row["note"] or "null"] for row in expected]
    assert len(expected) == len(table.rows())
    assert seen["count"] == [[str(len(table.rows().filter(pc.field("amount") >= 50)))]]
    assert seen["empty"] == []


def test_a_prepared_statement_runs_twice(seen):
    assert seen["prepared columns"] == [["id", "BIGINT"], ["amount", "DOUBLE"]]
    assert seen["prepared"] == [row[:1] for row in seen["rows"][:3]] * 2


def test_other_sql_is_told_what_is_supported(seen):
    [[message]] = seen["refused"]
    assert "SELECT" in message and "LIMIT" in message


def test_browsing(seen):
    assert seen["product"] == [["scanfleet", "true"]]
    assert seen["quote"] == [['"']]
    assert seen["catalogs"] == [["prod"]]
    assert seen["schemas"] == [["prod", "archive"], ["prod", "sales"]]
    assert seen["table types"] == [["TABLE"]]
    assert seen["tables"] == [["prod", "sales", "orders"]]
    assert seen["columns"] == [[name] for name in ORDERS.names]
    assert "keys" not in seen


def test_tokens(seen, table):
    assert seen["bearer"] == [[str(len(table.rows()))]]
    [[message]] = seen["wrong password"]
    assert "UNAUTHENTICATED" in message


def test_example(table, server):
    output = java(EXAMPLES / "WithJdbc.java", table, server.url.removeprefix("grpc://"))
    assert large_orders_line(table) in output.splitlines()

"""Flight SQL through the stock ADBC driver."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from adbc_driver_flightsql import dbapi

import scanfleet
from testkit import ORDERS, IcebergTable, assert_same_rows, delta_orders, iceberg_orders, orders
from testkit.warehouse import TOKEN, served_catalog


@pytest.fixture(scope="module")
def catalog_server(table):
    with served_catalog(table) as server:
        yield server


@pytest.fixture
def connection(catalog_server):
    with dbapi.connect(catalog_server.url, {"username": "anyone", "password": TOKEN}, autocommit=True) as connection:
        yield connection


@pytest.fixture
def open_connection(server):
    """To a server that has no token and no catalog."""
    with dbapi.connect(server.url, autocommit=True) as connection:
        yield connection


def query(connection, sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetch_arrow_table()


def test_select_star_gives_the_scans_rows_in_its_order(connection, table):
    rows = query(connection, "SELECT * FROM prod.sales.orders")
    assert_same_rows(rows, table.rows())
    assert rows["id"] == scanfleet.scan(table.path).to_arrow()["id"]


def test_columns_where_and_limit(connection, table):
    sql = """select note, "id" from "prod"."sales"."orders" where amount >= 50 and region in ('east', 'it''s')"""
    expected = table.rows().filter((pc.field("amount") >= 50) & (pc.field("region") == "east")).select(["note", "id"])
    rows = query(connection, sql)
    assert_same_rows(rows, expected)
    assert query(connection, f"{sql} limit 5;") == rows.slice(0, 5)
    assert query(connection, f"{sql} limit 0").column_names == ["note", "id"]


def test_a_limit_does_not_apply_to_what_is_counted(connection, table):
    for clause, count in [("", len(table.rows())), ("WHERE id < 0", 0), ("LIMIT 5", len(table.rows()))]:
        assert query(connection, f"SELECT count(*) FROM prod.sales.orders {clause}").column(0).to_pylist() == [count]


@pytest.mark.parametrize("text", ["it's", "two '' quotes", "a\\'b"])
def test_text_in_a_condition_keeps_its_quotes(open_connection, tmp_path, text):
    table = IcebergTable(tmp_path / "notes", pa.schema([("note", pa.string())]))
    table.append({"note": [text, "two ' quotes"]})
    escaped = text.replace("'", "''")
    assert query(open_connection, f"SELECT note FROM '{table}' WHERE note = '{escaped}'")["note"].to_pylist() == [text]


@pytest.mark.parametrize("quote", ["'", '"'])
def test_a_path_in_quotes(open_connection, tmp_path, quote):
    table = delta_orders(tmp_path / "orders.v2")
    assert_same_rows(query(open_connection, f"SELECT * FROM {quote}{table}{quote}"), table.rows())


def test_a_prepared_statement_reads_the_newest_snapshot_each_time(open_connection, tmp_path):
    table = iceberg_orders(tmp_path / "orders")
    sql = f'SELECT id FROM "{table}" WHERE id >= 1000'
    with open_connection.cursor() as cursor:
        cursor.adbc_prepare(sql)
        assert cursor.adbc_execute_schema(sql).names == ["id"]
        for ids in ([1000], [1000, 1001]):
            table.append(orders(ids[-1:]))
            cursor.execute(sql)
            assert sorted(id for (id,) in cursor.fetchall()) == ids


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM prod.sales.orders",
        "SELECT sum(amount) FROM prod.sales.orders",
        "SELECT count(note) FROM prod.sales.orders",
        "SELECT count(*), id FROM prod.sales.orders",
        "SELECT DISTINCT region FROM prod.sales.orders",
        "SELECT id + 1 FROM prod.sales.orders",
        "SELECT id FROM prod.sales.orders ORDER BY id",
        "SELECT id FROM prod.sales.orders LIMIT 5 OFFSET 5",
        "SELECT count(*) FROM prod.sales.orders GROUP BY region",
        "SELECT * FROM prod.sales.orders a JOIN prod.sales.orders b ON a.id = b.id",
        "SELECT id FROM prod.sales.orders UNION SELECT id FROM prod.sales.orders",
        "SELECT id FROM prod.sales.orders; SELECT id FROM prod.sales.orders",
    ],
)
def test_other_sql_is_told_what_is_supported(connection, sql):
    with pytest.raises(dbapi.Error, match=r"SELECT.*count\(\*\).*WHERE.*LIMIT"):
        query(connection, sql)


@pytest.mark.parametrize(
    ("sql", "message"),
    [("SELECT amont FROM prod.sales.orders", "did you mean"), ("SELECT * FROM prod.sales.nothing", "nothing")],
)
def test_mistakes_are_named(connection, sql, message):
    with pytest.raises(dbapi.Error, match=message):
        query(connection, sql)


def test_a_corrupt_file_fails_the_query(open_connection, tmp_path):
    table = iceberg_orders(tmp_path / "orders")
    broken = table.files()[1].path
    broken.write_bytes(bytes(broken.stat().st_size))
    with pytest.raises((dbapi.Error, OSError), match=broken.name):
        query(open_connection, f'SELECT * FROM "{table}"')


def listing(connection, **filters):
    return {
        (catalog["catalog_name"], schema["db_schema_name"], table["table_name"]): [
            column["column_name"] for column in table["table_columns"]
        ]
        for catalog in connection.adbc_get_objects(**filters).read_all().to_pylist()
        for schema in catalog["catalog_db_schemas"]
        for table in schema["db_schema_tables"]
    }


def test_browsing(connection):
    current, old = ("prod", "sales", "orders"), ("prod", "archive", "old_orders")
    assert listing(connection) == {current: ORDERS.names, old: ORDERS.names}
    assert list(listing(connection, db_schema_filter="sal%")) == [current]
    assert list(listing(connection, table_name_filter="old%")) == [old]
    assert connection.adbc_get_table_types() == ["TABLE"]
    schema = connection.adbc_get_table_schema("orders", catalog_filter="prod", db_schema_filter="sales")
    assert (schema.names, schema.types) == (ORDERS.names, ORDERS.types)
    assert connection.adbc_get_info()["vendor_name"] == "scanfleet"


def test_the_python_package_lists_the_same_tables(catalog_server):
    tables = scanfleet.connect(catalog_server.url, token=TOKEN).tables()
    assert sorted(tables) == ["prod.archive.old_orders", "prod.sales.orders"]


def test_a_bearer_token(catalog_server, table):
    options = {"adbc.flight.sql.authorization_header": f"Bearer {TOKEN}"}
    with dbapi.connect(catalog_server.url, options, autocommit=True) as connection:
        assert len(query(connection, "SELECT id FROM prod.sales.orders")) == len(table.rows())


@pytest.mark.parametrize("options", [{}, {"username": "anyone", "password": "not-the-token"}])
def test_a_missing_or_wrong_token_is_refused(catalog_server, options):
    with (
        pytest.raises(dbapi.Error, match=r"(?i)unauthenticated"),
        dbapi.connect(catalog_server.url, options, autocommit=True) as connection,
    ):
        query(connection, "SELECT id FROM prod.sales.orders")

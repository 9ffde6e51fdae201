"""What a filter may say, and how a mistake in one is reported."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from testkit import IcebergTable

COLUMNS = {
    "id": pa.array(range(4)),
    "n": pa.array([1, 2, 3, None], pa.int32()),
    "x": pa.array([-0.0, 0.1, float("nan"), None], pa.float32()),
    "price": pa.array([Decimal("0.10"), Decimal("2.50"), Decimal("-3"), None], pa.decimal128(9, 2)),
    "name": pa.array(["Ada", "it's", "50%_é", None]),
    "paid": pa.array([True, False, True, None]),
    "day": pa.array([date(1969, 12, 31), date(2026, 1, 1), date(2026, 1, 2), None]),
    "at": pa.array([*(datetime(2026, 1, 1, hour, tzinfo=UTC) for hour in (0, 10, 12)), None]),
    "opens": pa.array([time(8), time(9, 30), time(23), None]),
    "key": pa.array([*(UUID(int=n << 126).bytes for n in range(3)), None], pa.uuid()),
    "blob": pa.array([b"", b"\x00\xff", b"a", None]),
    "address": pa.array([{"city": "Oslo"}, {"city": "Rome"}, {"city": None}, None]),
    "Unit Price": pa.array([1, 2, 3, 4]),
    "Code": pa.array([1, 0, 0, 0]),
    "CODE": pa.array([0, 1, 0, 0]),
}


@pytest.fixture(scope="module", params=["one file", "a file a row", "a page a row"])
def table(request, tmp_path_factory):
    """One file leaves the work to the evaluator. In the other layouts, the pruner can decide each row."""
    rows = pa.table(COLUMNS)
    table = IcebergTable(tmp_path_factory.mktemp("filters") / "t", rows.schema)
    batches = [rows.slice(row, 1) for row in range(4)] if request.param == "a file a row" else [rows]
    table.append(*batches, page_rows=1 if request.param == "a page a row" else None)
    return table


MATCHES = {
    "n = 2": [1],
    "n <> 2": [0, 2],
    "n != 2 AND 2 < n": [2],
    "n <= 1 OR n >= 3": [0, 2],
    "NOT n = 2": [0, 2],
    "n > 1.5": [1, 2],
    "n = 1.5": [],
    "n < 99999999999": [0, 1, 2],
    "n > id": [0, 1, 2],
    "n = NULL": [],
    "NOT (n = NULL)": [],
    "n > 2 OR id = 3": [2, 3],
    "NOT (n > 2 AND id = 0)": [0, 1, 2, 3],
    "n IS NULL": [3],
    "n IS NOT NULL": [0, 1, 2],
    "n IS DISTINCT FROM 2": [0, 2, 3],
    "n IN (1, 3, 7)": [0, 2],
    "n IN (1, NULL)": [0],
    "n NOT IN (1, 3)": [1],
    "n NOT IN (1, NULL)": [],
    "n BETWEEN 2 AND 3": [1, 2],
    "n NOT BETWEEN 2 AND 3": [0],
    "x = 0": [0],
    "x = 0.1": [1],
    "x > 1000": [2],
    "x <> 0": [1, 2],
    "x = 'NaN'": [2],
    "price = 2.5": [1],
    "price < 0.101": [0, 2],
    "name = 'it''s'": [1],
    "name = 'ada'": [],
    "name > 'B'": [1],
    "name LIKE 'A%'": [0],
    "name LIKE '_t%'": [1],
    "name NOT LIKE '%s'": [0, 2],
    "name LIKE '50!%!__' ESCAPE '!'": [2],
    "name ILIKE 'a%'": [0],
    "paid": [0, 2],
    "NOT paid": [1],
    "paid IS NOT TRUE": [1, 3],
    "day < DATE '1970-01-01'": [0],
    "day = '2026-01-02'": [2],
    "day >= TIMESTAMP '2026-01-01 00:00:01'": [2],
    "at = TIMESTAMP '2026-01-01 10:00:00'": [1],
    "at = TIMESTAMP '2026-01-01 12:00:00+02:00'": [1],
    "at > '2026-01-01T10:00:00Z'": [2],
    "at > DATE '2026-01-01'": [1, 2],
    "opens = '09:30:00'": [1],
    "opens > TIME '09:00:00'": [1, 2],
    "key = '80000000-0000-0000-0000-000000000000'": [2],
    "key < '80000000-0000-0000-0000-000000000000'": [0, 1],
    "blob = X'00ff'": [1],
    "address.city = 'Oslo'": [0],
    "address.city IS NULL": [2, 3],
    "address IS NULL": [3],
    "address IS NOT NULL": [0, 1, 2],
    "ADDRESS.\"city\" <> 'Oslo'": [1],
    '"Unit Price" >= 3': [2, 3],
    "NaMe = 'Ada'": [0],
    "Code = 1": [0],
    "CODE = 1": [1],
    "1 = 1": [0, 1, 2, 3],
    "false": [],
}


@pytest.mark.parametrize("where", MATCHES)
def test_a_filter_keeps_exactly_the_rows_for_which_it_is_true(table, server, where):
    ids = server.do_get(table, filter=where, columns=["id"]).read_all()["id"].to_pylist()
    assert sorted(ids) == MATCHES[where]
    assert server.do_get(table, filter=where, count=True).read_all()[0].to_pylist() == [len(ids)]


@pytest.mark.parametrize("table", ["one file"], indirect=True)
@pytest.mark.parametrize(
    ("where", "at", "advice"),
    [
        ("n > 1 AND prise < 2", "prise", 'did you mean "price"'),
        ("address.cty = 'Oslo'", "cty", 'did you mean "city"'),
        ("code = 1", "code", "spell it exactly"),
        ('name = "Ada"', '"Ada"', "single quotes"),
        ("day = 'soon'", "'soon'", "2025-01-31"),
        ("n = 'many'", "'many'", "not a number"),
        ("n LIKE '1%'", "n LIKE", "string column"),
        ("n = 1; DROP TABLE t", ";", "expected AND or OR"),
        ("n + 1 = 2", "n + 1", "not supported"),
        ("name", "name", "not a condition"),
    ],
)
def test_a_mistake_is_pointed_at_and_explained(table, cli, where, at, advice):
    message, excerpt, caret = cli.error("scan", table, where=where).splitlines()
    assert advice in message
    assert excerpt[caret.index("^") :].startswith(at)


@pytest.mark.parametrize("table", ["one file"], indirect=True)
def test_a_misspelt_column_to_select_gets_the_nearest_name(table, cli, server):
    for each in (cli, server.cli):
        assert 'did you mean "price"' in each.error("scan", table, columns=["id", "prise"])

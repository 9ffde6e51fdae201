"""Each lazy query is compared with the same query on a frame in memory."""

import functools
import itertools
import operator
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import scanfleet
from testkit import IcebergTable, assert_same_rows, iceberg_orders, orders

NAN, INF = float("nan"), float("inf")
FLOATS = [-INF, -1.5, -0.0, 0.0, 0.1, 2.5, INF, NAN]
TEXTS = ["", "a", "A", "ab", "a%b", "a_b", "a\\b", "it's", "'", "''", "a\nb", "é", "-- x"]
VALUES = {
    "small": (pa.int32(), [-(2**31), -1, 0, 2, 3, 2**31 - 1]),
    "big": (pa.int64(), [-(2**63), 0, 2, 2**53, 2**53 + 1, 2**63 - 1]),
    "single": (pa.float32(), FLOATS),
    "double": (pa.float64(), FLOATS),
    "text": (pa.string(), TEXTS),
    'odd "name".x': (pa.string(), ["a", "b"]),
    "bytes": (pa.binary(), [b"", b"\0", b"a", b"\xff"]),
    "flag": (pa.bool_(), [False, True]),
    "price": (pa.decimal128(9, 2), [Decimal("-0.01"), Decimal("0.00"), Decimal("1.23"), Decimal("1.24")]),
    "day": (pa.date32(), [date(1, 1, 1), date(1969, 12, 31), date(2026, 1, 1)]),
    "naive": (pa.timestamp("us"), [datetime(1969, 12, 31, 23, 59, 59, 999_999), datetime(2026, 1, 1, 0, 0, 0, 1)]),
    "zoned": (pa.timestamp("us", "UTC"), [datetime(1960, 1, 1, tzinfo=UTC), datetime(2026, 1, 1, 12, tzinfo=UTC)]),
    "point": (pa.struct([("x", pa.int64())]), [{"x": None}, {"x": 1}, {"x": 2}]),
}
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge, pl.Expr.eq_missing]
col = pl.col


def comparisons(name):
    # Polars' JSON has no NaN or infinity, so those literals are pushed down only in lists.
    values = [value for value in VALUES[name][1] if not isinstance(value, float) or -INF < value < INF]
    return [compare(col(name), value) for compare, value in zip(COMPARISONS * 2, itertools.cycle(values))]


def memberships(name):
    data_type, values = VALUES[name]
    lists = [pl.Series(pa.array(chosen, data_type)).implode() for chosen in (values[::2], [*values[1::2], None])]
    return [col(name).is_in(each, nulls_equal=nulls_equal) for each in lists for nulls_equal in (False, True)]


PRIMITIVE = [name for name in VALUES if name not in ("point", "flag")]
TRANSLATED = {
    **{f"compare {name}": comparisons(name) for name in PRIMITIVE},
    **{f"is_in {name}": memberships(name) for name in PRIMITIVE},
    "nulls": [col("text").is_null(), col("point").is_not_null(), col("small").ne_missing(2)],
    "nan": [col("double").is_nan(), col("single").is_not_nan()],
    "boolean": [col("flag"), col("flag") > False, col("flag").eq_missing(True)],
    "between": [col("double").is_between(0.0, 2.5, closed) for closed in ("both", "left", "right", "none")],
    "reversed": [pl.lit(2) < col("small"), pl.lit("a") >= col("text")],
    "mixed types": [col("small") > 2.5, col("price") > Decimal("1.235"), col("price") <= 1],
    "two columns": [col("small") < col("big"), col("text").eq_missing(col('odd "name".x'))],
    "struct": [col("point").struct.field("x") > 1, col("point").struct.field("x").is_null()],
    "starts_with": [col("text").str.starts_with(text) for text in TEXTS[1:]],
    "ends_with": [col("text").str.ends_with(text) for text in TEXTS[1:]],
    "contains": [col("text").str.contains("b"), *(col("text").str.contains(text, literal=True) for text in "%_\\'")],
}
UNTRANSLATED = [
    col("small") % 2 == 0,
    col("double") > NAN,
    col("double") < INF,
    col("single").cast(pl.Float64) == 0.1,
    col("big").cast(pl.Float64) == float(2**53),
    col("big").cast(pl.Int32, strict=False).is_null(),
    col("text").str.contains("a.b"),
    col("text").str.to_uppercase() == "A",
    col("flag") ^ (col("small") > 0),
    (col("small") & 1) == 1,
    col("small").is_in([]),
    col("day") > pl.lit(5_000_000).cast(pl.Date),
    col("zoned") >= pl.lit(datetime(2026, 1, 1, 13)).dt.replace_time_zone("Europe/Paris").dt.convert_time_zone("UTC"),
]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A scan of the values on which engines disagree, and its rows."""
    chance = random.Random(1)
    columns = {name: pa.array(chance.choices([*values, None], k=200), type) for name, (type, values) in VALUES.items()}
    rows = pa.table(columns)
    table = IcebergTable(tmp_path_factory.mktemp("polars") / "awkward", rows.schema)
    (file,) = table.append(rows)
    table.delete({file: range(0, 200, 9)})
    scan = scanfleet.scan(table.path)
    return scan, scan.to_polars()


def check(scan, query, frame=None, engine="auto"):
    """The result, which must be that of the query on all of the scan's rows."""
    expected = query((scan.to_polars() if frame is None else frame).lazy()).collect()
    result = query(scan.to_polars(lazy=True)).collect(engine=engine)
    assert_frame_equal(result, expected, check_exact=True)
    return result


def check_filter(awkward, predicate):
    """The rows kept, and the rows that the scan handed to Polars."""
    scan, frame = awkward
    scan._latest_reader = None
    return len(check(scan, lambda rows: rows.filter(predicate), frame)), scan.stats.rows


def test_a_data_frame_has_the_live_rows(table):
    assert_same_rows(scanfleet.scan(table.path).to_polars().to_arrow(), table.rows())


@pytest.mark.parametrize("kind", TRANSLATED)
def test_a_filter_and_its_negation_are_pushed_down_exactly(awkward, kind):
    for predicate in TRANSLATED[kind]:
        for variant in (predicate, ~predicate):
            kept, scanned = check_filter(awkward, variant)
            assert scanned == kept, variant


def test_other_filters_are_left_to_polars(awkward):
    for predicate in UNTRANSLATED:
        check_filter(awkward, predicate)
        check_filter(awkward, ~predicate)


def test_random_combinations(awkward):
    chance, leaves = random.Random(2), [*itertools.chain(*TRANSLATED.values()), *UNTRANSLATED * 2]

    def tree(depth):
        if depth == 0:
            return chance.choice(leaves)
        combined = chance.choice([operator.and_, operator.or_])(tree(depth - 1), tree(chance.randrange(depth)))
        return ~combined if chance.random() < 0.3 else combined

    for _ in range(100):
        check_filter(awkward, tree(3))


def test_the_translatable_terms_of_a_conjunction_are_pushed_down(awkward):
    kept, scanned = check_filter(awkward, (col("small") > 0) & (col("small") % 2 == 0))
    assert kept < scanned == len(awkward[1].filter(col("small") > 0))


def test_a_filter_over_the_limits_is_left_to_polars(awkward):
    def nest(inner, level):
        return inner & (col("small") != level) if level % 2 else inner | (col("big") == level)

    kept, scanned = check_filter(awkward, functools.reduce(nest, range(81), col("flag")))
    assert kept < scanned == len(awkward[1])


def test_columns_are_pushed_down(tmp_path):
    table = IcebergTable(tmp_path / "wide")
    table.append(orders(range(2000), note_bytes=1000), compression="none")
    scan = scanfleet.scan(table.path)
    frame, everything = scan.to_polars(), scan.stats.data_bytes_read
    check(scan, lambda rows: rows.select("amount", "id"), frame)
    assert 0 < scan.stats.data_bytes_read < everything / 4


def test_a_limit_is_pushed_down(table):
    scan = scanfleet.scan(table.path)
    check(scan, lambda rows: rows.head(7))
    assert scan.stats.rows == 7


QUERIES = [
    lambda rows: rows,
    lambda rows: rows.select(pl.len()),
    lambda rows: rows.head(150).select("id"),
    lambda rows: rows.slice(20, 30),
    lambda rows: rows.head(60).filter(col("amount") > 50),
    lambda rows: rows.filter(col("amount") > 50).head(20).select("id"),
    lambda rows: rows.filter(col("id") > 200).select("amount"),
    lambda rows: rows.with_row_index().filter(col("id") > 200),
    lambda rows: pl.concat([rows.filter(col("id") < 30), rows.filter(col("id") > 300)]),
]


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize(
    "selection",
    [{}, {"limit": 100}, {"filter": "id < 50 OR id > 150 -- a comment"}, {"columns": ["AMOUNT", "id", "_deleted"]}],
    ids=str,
)
def test_a_query_applies_on_top_of_the_scans_own_selection(table, selection, engine):
    scan = scanfleet.scan(table.path, **selection)
    for query in QUERIES:
        check(scan, query, engine=engine)


def test_a_selected_field_of_a_struct(awkward):
    scan = scanfleet.scan(awkward[0].explain()["table"], columns=["point.x", "small"])
    assert len(check(scan, lambda rows: rows.filter(col(scan.schema.names[0]) > 1).select("small"))) > 0


def test_a_uuid_inside_a_struct(tmp_path):
    table = IcebergTable(
        tmp_path / "table", pa.schema([("id", pa.int64()), ("owner", pa.struct([("key", pa.uuid())]))])
    )
    scan = scanfleet.scan(table.path)
    assert check(scan, lambda rows: rows.filter(col("id") == 1)).columns == ["id", "owner"]


def test_changes_and_masks(table, server):
    client = scanfleet.connect(server.url)
    changes = client.changes(table.path, next(iter(table.snapshots)))
    inserted = check(changes, lambda rows: rows.filter(col("_change_type") == "insert", col("id") < 100).select("id"))
    assert len(inserted) == changes.stats.rows == 10
    check(changes, lambda rows: rows.select("_change_type"))
    assert len(check(client.masks(table.path), lambda rows: rows.filter(col("cardinality") > 5).select("path"))) > 0


def test_a_lazy_frame_keeps_its_snapshot(tmp_path):
    table = iceberg_orders(tmp_path / "orders")
    ids = scanfleet.scan(table.path).to_polars(lazy=True).filter(col("id") > 390).select("id")
    before = ids.collect()
    table.append(orders([1000]))
    assert_frame_equal(ids.collect(), before)


def test_a_corrupt_file_fails_the_query(tmp_path):
    table = iceberg_orders(tmp_path / "orders")
    broken = table.files()[1].path
    broken.write_bytes(bytes(broken.stat().st_size))
    with pytest.raises((scanfleet.errors.DataError, pl.exceptions.ComputeError), match=broken.name):
        scanfleet.scan(table.path).to_polars(lazy=True).collect()

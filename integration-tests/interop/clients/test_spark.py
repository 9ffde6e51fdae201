import sys
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyspark import TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

import scanfleet
from scanfleet.spark import ScanfleetDataSource, _default_streams
from testkit import IcebergTable, assert_same_rows, iceberg_orders, orders
from testkit.parquet import write_parquet
from testkit.programs import EXAMPLES, large_orders_line, pages, python_environment, run_page, run_python

SETTINGS = {
    "spark.master": "local[2,2]",  # Two threads, and two attempts for each task.
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.python.filterPushdown.enabled": "true",
}
ENVIRONMENT = {
    "PYTHONPATH": python_environment()["PYTHONPATH"],
    "PYSPARK_PYTHON": sys.executable,
    "PYSPARK_SUBMIT_ARGS": " ".join(f"--conf {name}={value}" for name, value in SETTINGS.items()) + " pyspark-shell",
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SCANFLEET_TUNING__BATCH_ROWS": "32",
}


@pytest.fixture(scope="module")
def spark():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        with SparkSession.builder.getOrCreate() as session:
            session.dataSource.register(ScanfleetDataSource)
            yield session


def load(spark, table, **options):
    return spark.read.format("scanfleet").options(**{"streams": 2, **options}).load(str(table))


def test_tasks_read_streams_that_make_up_the_scan(spark, table):
    frame = load(spark, table, streams=3)
    assert frame.rdd.getNumPartitions() == 3
    rows = frame.toArrow()
    assert_same_rows(rows, table.rows())
    assert rows["id"] == scanfleet.scan(table.path).to_arrow()["id"]


def test_options_select_rows_on_a_fleet(spark, table, serve):
    server, snapshot = serve(allow=table.path, workers=2, token="a-secret"), list(table.snapshots)[1]
    selection = {"columns": "amount, id", "filter": "amount >= 50", "snapshot": snapshot}
    frame = load(spark, table, server=server.url, token="a-secret", direct=True, **selection)
    assert_same_rows(frame.toArrow(), table.rows(snapshot, ["amount", "id"]).filter(pc.field("amount") >= 50))


def test_a_given_schema_and_the_default_partitions(spark, table):
    frame = spark.read.format("scanfleet").schema("note string, id int").load(str(table))
    assert frame.rdd.getNumPartitions() == 1
    assert_same_rows(frame.toArrow(), table.rows(columns=["note", "id"]))


@pytest.mark.parametrize(("mebibytes", "streams"), [(0, 1), (32, 1), (33, 2), (1000, 8), (2048, 16), (1 << 20, 1024)])
def test_default_partitions_follow_the_size(mebibytes, streams):
    assert _default_streams(mebibytes << 20) == streams


def test_a_limit_and_an_empty_result(spark, table):
    assert load(spark, table, limit=50).count() == 50
    assert load(spark, table, filter="id < 0").collect() == []


def test_a_filtered_query_does_not_narrow_the_next(spark, table):
    """Spark 4.1 gets this wrong for a source that takes pushed filters."""
    frame = load(spark, table)
    assert frame.filter("region = 'east'").count() == len(table.rows().filter(pc.field("region") == "east"))
    assert frame.count() == len(table.rows())


def test_tasks_that_fail_midway_are_retried_on_the_same_snapshot(spark, tmp_path):
    table = iceberg_orders(tmp_path / "orders")
    expected, frame = table.rows(), load(spark, table)
    table.upsert(orders(range(400), revision=2))

    def fail_once(batches):
        task = TaskContext.get()
        for batch in batches:
            yield batch
            if task.attemptNumber() == 0:
                (tmp_path / f"failed-{task.partitionId()}").touch()
                raise RuntimeError("injected")

    rows = frame.mapInArrow(fail_once, frame.schema).collect()
    assert sorted((row.id, row.amount) for row in rows) == sorted(
        zip(expected["id"].to_pylist(), expected["amount"].to_pylist(), strict=True)
    )
    assert len(list(tmp_path.glob("failed-*"))) == 2


def test_types(spark, tmp_path):
    identifier = uuid.UUID(int=7).bytes
    columns = {
        "price": pa.array([Decimal("1.25"), None], pa.decimal128(9, 2)),
        "day": pa.array([date(2026, 1, 2), None]),
        "naive": pa.array([datetime(2026, 1, 2, 3), None]),
        "zoned": pa.array([datetime(2026, 1, 2, 3, tzinfo=UTC), None]),
        "identifier": pa.array([identifier, None], pa.uuid()),
        "fixed": pa.array([b"ab", None], pa.binary(2)),
        "tags": pa.array([["a", None], None]),
        "sizes": pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int64())),
        "point": pa.array([{"x": 1.5}, None]),
    }
    table = IcebergTable(tmp_path / "types", pa.table(columns).schema)
    table.append(pa.table(columns))
    frame = load(spark, table)
    assert [type for _, type in frame.dtypes] == [
        *("decimal(9,2)", "date", "timestamp_ntz", "timestamp", "binary", "binary"),
        *("array<string>", "map<string,bigint>", "struct<x:double>"),
    ]
    expected = {name: values.to_pylist() for name, values in columns.items()} | {"identifier": [identifier, None]}
    assert frame.toArrow().to_pydict() == expected


def test_unsigned_integers_widen_and_times_are_refused_by_name(spark, tmp_path):
    path = tmp_path / "plain.parquet"
    write_parquet(path, pa.table({"huge": pa.array([2**64 - 1], pa.uint64()), "opens": [time(9)]}))
    assert load(spark, path, columns="huge").first().huge == 2**64 - 1
    with pytest.raises(PySparkException, match="no type for column 'opens'"):
        load(spark, path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "orders", "where": "id > 1"}, "unknown option 'where'"),
        ({"path": "orders", "token": "without-a-server"}, "unknown option 'token'"),
        ({"path": "orders", "direct": "maybe"}, "direct cannot be 'maybe'"),
        ({}, "name one table"),
    ],
)
def test_mistakes_in_options_are_named(options, message):
    with pytest.raises(scanfleet.errors.InvalidError, match=message):
        ScanfleetDataSource(options)


def test_example(table):
    assert large_orders_line(table) in run_python(EXAMPLES / "with_spark.py", table, env=ENVIRONMENT).splitlines()


def test_snippets(demo):
    assert pages("spark")
    for page in pages("spark"):
        run_page(page, demo, ENVIRONMENT)

"""Other readers of these tables, each with the fastest settings that were found for it."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import resources
from typing import Any

from bench.harness.processes import CORES, KEY, REGION, SECRET
from bench.readers import jvm
from bench.readers.registry import Batches, Scan, batches_of, counted, reader
from bench.workload import LIMIT, MIN_AMOUNT, SQL, Result, Table


def _pyiceberg_options(s3: str | None) -> dict[str, str]:
    options = {"endpoint": f"http://{s3}", "access-key-id": KEY, "secret-access-key": SECRET, "region": REGION}
    return {f"s3.{k}": v for k, v in options.items()} if s3 else {}


def _object_store_options(s3: str | None) -> dict[str, str] | None:
    options = {"endpoint_url": f"http://{s3}", "access_key_id": KEY, "secret_access_key": SECRET, "region": REGION}
    return {f"aws_{k}": v for k, v in options.items()} | {"allow_http": "true"} if s3 else None


@reader("iceberg", "delta")
def duckdb(s3: str | None) -> Scan:
    import duckdb

    db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    for name in ("httpfs", "avro", "iceberg", "delta"):
        folder = resources.files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
        db.load_extension(str(folder / f"{name}.duckdb_extension"))
    db.execute("SET preserve_insertion_order = false; SET enable_progress_bar = false")
    db.execute("SET parquet_metadata_cache = true; SET streaming_buffer_size = '64MB'")
    if s3:
        # DuckDB's I/O blocks its threads. Two per core beat one, four and eight at 20 ms a request.
        db.execute(f"SET threads = {2 * CORES}; SET enable_http_metadata_cache = true")
        db.execute(
            f"CREATE SECRET (TYPE s3, KEY_ID '{KEY}', SECRET '{SECRET}', REGION '{REGION}',"
            f" ENDPOINT '{s3}', URL_STYLE 'path', USE_SSL false)"
        )

    def scan(table: Table, query: str, stream: bool) -> Batches:
        result = db.sql(SQL[query].format(f"{table.format}_scan('{table.source}')"))
        return batches_of(result.to_arrow_reader(122_880) if stream else result.to_arrow_table(122_880))

    return scan


def polars_query(frame: Any, query: str, stream: bool) -> Batches:
    import polars as pl

    frame = {
        "full": frame,
        "narrow": frame.filter(pl.col("amount") >= MIN_AMOUNT).select("id", "amount"),
        "limit": frame.head(LIMIT),
        "count": frame.select(pl.len()),
    }[query]
    if stream:
        parts: Iterable[pl.DataFrame] = frame.collect_batches(maintain_order=False, engine="streaming")
    else:
        parts = [frame.collect(engine="streaming")]
    for part in parts:  # The newest level exports string views, without a copy.
        yield from part.to_arrow(compat_level=pl.CompatLevel.newest()).to_batches()


@reader("iceberg", "delta")
def polars(s3: str | None) -> Scan:
    import polars as pl
    import pyarrow.dataset  # noqa: F401
    import pyiceberg.io.pyarrow  # noqa: F401  (both for polars' fallback to PyIceberg)

    def scan(table: Table, query: str, stream: bool) -> Batches:
        if table.metadata:
            frame = pl.scan_iceberg(table.metadata, storage_options=_pyiceberg_options(s3) or None)
        else:
            frame = pl.scan_delta(table.uri, storage_options=_object_store_options(s3))
        return polars_query(frame, query, stream)

    return scan


@reader("iceberg")
def pyiceberg(s3: str | None) -> Scan:
    from pyiceberg.table import StaticTable

    options: dict[str, dict[str, Any]] = {
        "narrow": {"row_filter": f"amount >= {MIN_AMOUNT}", "selected_fields": ("id", "amount")},
        "limit": {"limit": LIMIT},
        "count": {"selected_fields": ("id",)},
    }

    def scan(table: Table, query: str, stream: bool) -> Batches:
        plan = StaticTable.from_metadata(str(table.metadata), _pyiceberg_options(s3)).scan(**options.get(query, {}))
        if query == "count":
            return counted(plan.count())
        return batches_of(plan.to_arrow_batch_reader() if stream else plan.to_arrow())

    return scan


@reader("delta")
def deltalake(s3: str | None) -> Scan:
    from deltalake import DeltaTable, QueryBuilder

    def scan(table: Table, query: str, stream: bool) -> Batches:
        source = DeltaTable(table.uri, storage_options=_object_store_options(s3))
        result = QueryBuilder().register("t", source).execute(SQL[query].format("t"))
        return batches_of(result if stream else result.read_all())

    return scan


@reader("iceberg", "delta")
def daft(s3: str | None) -> Scan:
    import daft
    from daft.io import IOConfig, S3Config
    from pyiceberg.table import StaticTable

    daft.set_execution_config(maintain_order=False)
    store = S3Config(endpoint_url=f"http://{s3}", key_id=KEY, access_key=SECRET, region_name=REGION, use_ssl=False)
    config = IOConfig(s3=store) if s3 else None

    def scan(table: Table, query: str, stream: bool) -> Batches:
        if table.metadata:
            source = StaticTable.from_metadata(table.metadata, _pyiceberg_options(s3))
            frame = daft.read_iceberg(source, io_config=config)
        else:
            frame = daft.read_deltalake(table.uri, io_config=config)
        if query == "count":
            return counted(frame.count_rows())
        if query == "narrow":
            frame = frame.where(daft.col("amount") >= MIN_AMOUNT).select("id", "amount")
        elif query == "limit":
            frame = frame.limit(LIMIT)
        return frame.to_arrow_iter() if stream else batches_of(frame.to_arrow())

    return scan


@reader("iceberg", "delta")
def chdb(s3: str | None) -> Scan:
    import chdb

    db = chdb.connect(":memory:")
    db.query(f"SET max_threads = {(8 if s3 else 1) * CORES}")

    def scan(table: Table, query: str, stream: bool) -> Batches:
        function = "iceberg" if table.metadata else "deltaLake"
        if s3:
            source = f"{function}S3('http://{s3}/{table.uri.removeprefix('s3://')}/', '{KEY}', '{SECRET}')"
        else:
            source = f"{function}Local('{table.uri}/')"
        sql = SQL[query].format(source)
        if not stream:
            yield from db.query_arrow_reader(sql)
            return
        handle = db.send_query_arrow(sql)  # The C data interface: faster than the "Arrow" format.
        while part := list(db.streaming_fetch_arrow(handle)):
            yield from part

    return scan


@reader("iceberg")
def spark(s3: str | None) -> Scan:
    """Iceberg's Java reader. The rows stay in the JVM, which spares it the conversion to Arrow."""
    if s3:
        raise NotImplementedError("set up for local tables only")
    session = jvm.spark_session(jvm.jar("iceberg-spark-runtime"))

    def scan(table: Table, query: str, stream: bool) -> Result:
        return jvm.spark_query(session.read.format("iceberg").load(table.uri), query)

    return scan

"""Each way of reading from scanfleet. Servers share the client's cores, and end with the probe that started them."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.harness import clients, servers
from bench.harness.processes import CORES
from bench.readers import jvm
from bench.readers.peers import polars_query
from bench.readers.registry import Batches, Scan, batches_of, counted, reader
from bench.workload import REQUESTS, SQL, Result, Table, Totals

every_format = reader("iceberg", "delta")
RUNNING = contextlib.ExitStack()


def _connected(connect: Callable[[Table], Any], scan: Callable[[Any, Table, str], Result]) -> Scan:
    """Connect on the untimed warm-up table, which says where the tables are."""
    connections: list[Any] = []

    def run(table: Table, query: str, stream: bool) -> Result:
        if not connections:
            connections.append(connect(table))
        return scan(connections[0], table, query)

    return run


def _serve(table: Table) -> str:
    return servers.Server("serve", f"--allow={table.parent}").url


def _fleet(table: Table) -> str:
    RUNNING.enter_context(servers.etcd())
    return RUNNING.enter_context(servers.Fleet(table.parent, workers=1)).url


def _flight(start: Callable[[Table], str]) -> Scan:
    from pyarrow import flight

    return _connected(
        lambda table: flight.connect(start(table)),
        lambda client, table, query: clients.do_get(client, clients.request(table, query)),
    )


def _python(source: Any, table: Table, query: str) -> Batches:
    if query == "count":
        return counted(source.scan(table.source).count())
    return batches_of(source.scan(table.source, **REQUESTS[query]))


@every_format
def scanfleet_python(s3: str | None) -> Scan:
    import scanfleet

    return lambda table, query, _: _python(scanfleet, table, query)


@every_format
def scanfleet_cli(s3: str | None) -> Scan:
    """Through a pipe, with the start of the process on the clock. Its memory is not measured."""
    return lambda table, query, _: clients.cli(table, query)


@every_format
def scanfleet_flight(s3: str | None) -> Scan:
    """Stock pyarrow against `scanfleet serve`."""
    return _flight(_serve)


@every_format
def scanfleet_relay(s3: str | None) -> Scan:
    """Stock pyarrow against a coordinator, which relays one worker's rows."""
    return _flight(_fleet)


@every_format
def scanfleet_direct(s3: str | None) -> Scan:
    """Stock pyarrow against one worker, with a coordinator's ticket."""
    from pyarrow import flight

    return _connected(
        lambda table: flight.connect(_fleet(table)),
        lambda client, table, query: clients.direct(client, table, query, 1),
    )


@every_format
def scanfleet_connect(s3: str | None) -> Scan:
    """The Python package against `scanfleet serve`."""
    import scanfleet

    return _connected(lambda table: scanfleet.connect(_serve(table)), _python)


@every_format
def scanfleet_polars(s3: str | None) -> Scan:
    import scanfleet

    return lambda table, query, stream: polars_query(scanfleet.scan(table.source).to_polars(lazy=True), query, stream)


@every_format
def scanfleet_duckdb(s3: str | None) -> Scan:
    import duckdb

    import scanfleet

    db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    db.execute("SET enable_progress_bar = false; SET streaming_buffer_size = '64MB'")

    def scan(table: Table, query: str, stream: bool) -> Batches:
        db.register("t", scanfleet.scan(table.source))
        return batches_of(db.sql(SQL[query].format("t")).to_arrow_reader(122_880))

    return scan


@every_format
def scanfleet_adbc(s3: str | None) -> Scan:
    from adbc_driver_flightsql import dbapi

    def scan(connection: Any, table: Table, query: str) -> Batches:
        with connection.cursor() as cursor:
            cursor.execute(SQL[query].format(f"'{table.source}'"))
            yield from cursor.fetch_record_batch()

    return _connected(lambda table: dbapi.connect(_serve(table), autocommit=True), scan)


@every_format
def scanfleet_jdbc(s3: str | None) -> Scan:
    """Row by row, getting every value."""

    def connect(table: Table) -> subprocess.Popen[str]:
        url = _serve(table).replace("grpc://", "jdbc:arrow-flight-sql://") + "?useEncryption=false"
        flags = ["--add-opens=java.base/java.nio=ALL-UNNAMED", "-cp", jvm.jar("flight-sql-jdbc-driver")]
        command = ["java", *flags, str(Path(__file__).with_name("JdbcScan.java")), url]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def scan(java: Any, table: Table, query: str) -> Totals:
        if query not in ("full", "narrow"):
            raise NotImplementedError("JdbcScan only sums rows")
        print(SQL[query].format(f"'{table.source}'"), file=java.stdin, flush=True)
        rows, ids, cents, *columns = java.stdout.readline().split()
        return Totals(int(rows), int(ids), int(cents) / 100, columns)

    return _connected(connect, scan)


@every_format
def scanfleet_ray(s3: str | None) -> Scan:
    """Ray's tasks scan in their own processes, and the driver reads every block."""
    import ray

    import scanfleet

    ray.init(address="local", num_cpus=CORES, include_dashboard=False, _node_ip_address="127.0.0.1")

    def scan(table: Table, query: str, stream: bool) -> Batches:
        dataset: Any = scanfleet.scan(table.source, **REQUESTS[query]).to_ray()
        for block in dataset.iter_batches(batch_format="pyarrow", batch_size=None):
            yield from block.to_batches()

    return scan


@every_format
def scanfleet_spark(s3: str | None) -> Scan:
    """Spark's Python workers scan in their own processes, and the rows stay in the JVM."""
    from scanfleet.spark import ScanfleetDataSource

    session = jvm.spark_session()
    session.dataSource.register(ScanfleetDataSource)
    return lambda table, query, _: jvm.spark_query(session.read.format("scanfleet").load(table.source), query)

"""Each way of reading from scanfleet. Servers share the client's cores, and end with the probe that started them.

A floor is what a framework costs by itself: it gets the same batches ready-made, from a mapped Arrow file.
"""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import flight

from bench.harness import clients, servers
from bench.harness.processes import CORES
from bench.readers import jvm
from bench.readers.peers import polars_query
from bench.readers.registry import Batches, Scan, batches_of, counted, reader
from bench.workload import REQUESTS, SQL, Result, Table, Totals

every_format = reader("iceberg", "delta")
RUNNING = contextlib.ExitStack()
READY_MADE = "BENCH_READY_MADE"  # The variable that names the floors' directory.


def ready_made(table: Table, query: str = "full") -> str:
    """The Arrow stream file that holds a table's live rows."""
    if READY_MADE not in os.environ or query != "full":
        raise NotImplementedError("floors run only in the interfaces suite")
    return f"{os.environ[READY_MADE]}/{table.root.name}.arrows"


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


def _java(server: str) -> subprocess.Popen[str]:
    url = server.replace("grpc://", "jdbc:arrow-flight-sql://") + "?useEncryption=false"
    flags = ["--add-opens=java.base/java.nio=ALL-UNNAMED", "-cp", jvm.jar("flight-sql-jdbc-driver")]
    command = ["java", *flags, str(Path(__file__).with_name("JdbcScan.java")), url]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _jdbc(java: Any, table: Table, query: str) -> Totals:
    if query not in ("full", "narrow"):
        raise NotImplementedError("JdbcScan only sums rows")
    print(SQL[query].format(f"'{table.source}'"), file=java.stdin, flush=True)
    rows, ids, cents, *columns = java.stdout.readline().split()
    return Totals(int(rows), int(ids), int(cents) / 100, columns)


@every_format
def scanfleet_jdbc(s3: str | None) -> Scan:
    """Row by row, getting every value."""
    return _connected(lambda table: _java(_serve(table)), _jdbc)


class _OneAnswer(flight.FlightServerBase):  # type: ignore[misc]
    """Just enough Flight SQL to answer every query with `rows`."""

    rows: pa.Table

    def do_action(self, context: object, action: flight.Action) -> list[bytes]:
        def field(number: int, value: bytes) -> bytes:  # Protobuf, for values below 16 KiB.
            return bytes([number << 3 | 2, len(value) & 127 | 128, len(value) >> 7]) + value

        kind = b"type.googleapis.com/arrow.flight.protocol.sql.ActionCreatePreparedStatementResult"
        prepared = field(1, kind) + field(2, field(2, self.rows.schema.serialize().to_pybytes()))
        return [prepared] if action.type == "CreatePreparedStatement" else []

    def get_flight_info(self, context: object, descriptor: flight.FlightDescriptor) -> flight.FlightInfo:
        return flight.FlightInfo(self.rows.schema, descriptor, [flight.FlightEndpoint(b"rows", [])])

    def do_get(self, context: object, ticket: flight.Ticket) -> flight.RecordBatchStream:
        return flight.RecordBatchStream(self.rows)


@every_format
def scanfleet_jdbc_floor(s3: str | None) -> Scan:
    server = _OneAnswer("grpc://127.0.0.1:0")
    java = _java(f"grpc://127.0.0.1:{server.port}")

    def scan(table: Table, query: str, stream: bool) -> Totals:
        server.rows = pa.ipc.open_stream(pa.memory_map(ready_made(table, query))).read_all()
        return _jdbc(java, table, query)

    return scan


def _ray(dataset: Callable[[Table, str], Any]) -> Scan:
    """Ray's tasks read in their own processes, and the driver reads every block."""
    import ray

    ray.init(address="local", num_cpus=CORES, include_dashboard=False, _node_ip_address="127.0.0.1")

    def scan(table: Table, query: str, stream: bool) -> Batches:
        for block in dataset(table, query).iter_batches(batch_format="pyarrow", batch_size=None):
            yield from block.to_batches()

    return scan


@every_format
def scanfleet_ray(s3: str | None) -> Scan:
    import scanfleet

    return _ray(lambda table, query: scanfleet.scan(table.source, **REQUESTS[query]).to_ray())


@every_format
def scanfleet_ray_floor(s3: str | None) -> Scan:
    import ray.data
    from ray.data.block import BlockMetadata

    def read(path: str, part: int, parts: int) -> Iterator[pa.Table]:
        stream = pa.ipc.open_stream(pa.memory_map(path))
        yield pa.Table.from_batches(list(stream)[part::parts], stream.schema)

    class ReadyMade(ray.data.Datasource):
        def __init__(self, path: str) -> None:
            super().__init__()  # type: ignore[no-untyped-call]
            self.path = path

        def estimate_inmemory_data_size(self) -> None:
            return None

        def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
            unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
            reads = (functools.partial(read, self.path, part, parallelism) for part in range(parallelism))
            return [ray.data.ReadTask(each, unknown) for each in reads]

    # Twice the cores is the fewest tasks that Ray chooses by itself.
    return _ray(
        lambda table, query: ray.data.read_datasource(
            ReadyMade(ready_made(table, query)), override_num_blocks=2 * CORES
        )
    )


@every_format
def scanfleet_spark(s3: str | None) -> Scan:
    """Spark's Python workers scan in their own processes, and the rows stay in the JVM."""
    from scanfleet.spark import ScanfleetDataSource

    session = jvm.spark_session()
    session.dataSource.register(ScanfleetDataSource)
    return lambda table, query, _: jvm.spark_query(session.read.format("scanfleet").load(table.source), query)


@every_format
def scanfleet_spark_floor(s3: str | None) -> Scan:
    """A Python data source with a partition for each core."""
    from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import StructType

    class Reader(DataSourceReader):
        def __init__(self, path: str) -> None:
            self.path = path

        def partitions(self) -> list[InputPartition]:
            return [InputPartition(part) for part in range(CORES)]

        def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
            yield from list(pa.ipc.open_stream(pa.memory_map(self.path)))[partition.value :: CORES]

    class ReadyMade(DataSource):
        def schema(self) -> StructType:
            return from_arrow_schema(pa.ipc.open_stream(self.options["path"]).schema)

        def reader(self, schema: StructType) -> DataSourceReader:
            return Reader(self.options["path"])

    session = jvm.spark_session()
    session.dataSource.register(ReadyMade)
    source = session.read.format(ReadyMade.name())
    return lambda table, query, _: jvm.spark_query(source.load(ready_made(table, query)), query)

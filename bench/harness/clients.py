"""Reading from scanfleet with its command line, and with stock pyarrow."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from pyarrow import flight

from bench.harness.processes import SCANFLEET
from bench.workload import REQUESTS, Answer, Json, Table, Totals


def cli(table: Table, query: str, *flags: str) -> Iterator[pa.RecordBatch]:
    if query == "count":
        yield pa.record_batch({"count": [int(subprocess.check_output([SCANFLEET, "count", table.source, *flags]))]})
        return
    command = [SCANFLEET, "scan", table.source, "--format=arrow", *flags]
    for key, value in REQUESTS[query].items():
        command.append(f"--{key.replace('filter', 'where')}={','.join(value) if key == 'columns' else value}")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        yield from pa.ipc.open_stream(child.stdout)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)


def request(table: Table, query: str) -> Json:
    return {"table": table.source, **REQUESTS[query]}


def do_get(client: flight.FlightClient, wanted: Json) -> pa.RecordBatchReader:
    return client.do_get(flight.Ticket(json.dumps(wanted))).to_reader()


def direct(client: flight.FlightClient, table: Table, query: str, streams: int) -> Totals:
    """Read so many streams side by side, each from its worker."""

    def read(endpoint: flight.FlightEndpoint) -> Answer:
        answer = Answer(query)
        with flight.connect(endpoint.locations[0]) as worker:
            answer.consume(worker.do_get(endpoint.ticket).to_reader())
        return answer

    wanted = request(table, query) | {"streams": streams, "direct": True}
    info = client.get_flight_info(flight.FlightDescriptor.for_command(json.dumps(wanted)))
    with ThreadPoolExecutor(streams) as pool:
        parts = list(pool.map(read, info.endpoints))
    rows, ids, amounts = (sum(getattr(part, name) for part in parts) for name in ("rows", "sum_id", "sum_amount"))
    return Totals(rows, ids, amounts, parts[0].columns)

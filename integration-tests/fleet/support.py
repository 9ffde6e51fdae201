"""What the fleet's tests share: tables with their ordered rows, scans that run meanwhile, and stock clients."""

import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import flight

from testkit import Result, assert_same_rows
from testkit.cli import DEADLINE_SECONDS
from testkit.services import program

# Each task is an assignment, so that small tables spread over a fleet as large ones do.
SMALL_ASSIGNMENTS = {"SCANFLEET_TUNING__ASSIGNMENT_BYTES": 1}


@dataclass
class Sample:
    table: object
    rows: pa.Table  # as a scan in process returns them
    files: list[str]  # a pattern for each data file, in the order of the scan

    @staticmethod
    def of(table, cli):
        rows = cli.scan(table).rows
        assert_same_rows(rows, table.rows())
        files = cli.scan(table, columns=["_file"]).rows["_file"].unique().to_pylist()
        return Sample(table, rows, [re.escape(file.removeprefix("s3://")) for file in files])

    @property
    def middle(self):
        return self.files[len(self.files) // 2]

    def __str__(self):
        return str(self.table)


def assert_in_order(actual, expected):
    assert actual["id"].to_pylist() == expected["id"].to_pylist()
    assert actual.equals(expected)


class Running:
    """A command whose rows the test takes at its own pace. While it takes none, the client is stalled."""

    def __init__(self, cli, *arguments, **options):
        self._directory = tempfile.TemporaryDirectory()
        self._stats = Path(self._directory.name) / "stats.json"
        self.process = cli.start(*arguments, format="arrow", stats=self._stats, **options)
        self._taken = b""

    def take_some(self):
        """Returns once rows have begun to arrive. For results that are much larger than a pipe."""
        while len(self._taken) < 1 << 20:
            more = self.process.stdout.raw.read(1 << 20)
            assert more, self.process.stderr.read().decode()
            self._taken += more
        return self

    def _end(self, code):
        rest, message = self.process.communicate(timeout=DEADLINE_SECONDS)
        assert self.process.returncode == code, f"exit {self.process.returncode}: {message.decode()}"
        return self._taken + rest, message.decode()

    def result(self):
        rows = pa.ipc.open_stream(self._end(0)[0]).read_all()
        return Result(rows, json.loads(self._stats.read_text()))

    def error(self):
        return self._end(1)[1]

    def close(self):
        self.process.kill()
        self.process.communicate()
        self._directory.cleanup()


def reader_of(s3, pattern):
    """The id of the member that first asked for this file."""
    return s3.reads(pattern)[0].access_key


def call(token=None):
    headers = [(b"authorization", f"Bearer {token}".encode())] if token else []
    return flight.FlightCallOptions(timeout=DEADLINE_SECONDS, headers=headers)


def endpoints(url, table, token=None, **request):
    descriptor = flight.FlightDescriptor.for_command(json.dumps({"table": str(table), **request}))
    with flight.connect(url) as client:
        return client.get_flight_info(descriptor, call(token)).endpoints


def fetch(location, ticket, token=None):
    """`ticket` is a Flight ticket or its JSON."""
    ticket = flight.Ticket(json.dumps(ticket)) if isinstance(ticket, dict) else ticket
    with flight.connect(location) as client:
        return client.do_get(ticket, call(token)).read_all()


def grpcurl(member, *arguments, body=None, token=None, flags=()):
    command = [program("grpcurl"), "-plaintext", "-emit-defaults", "-max-time", str(DEADLINE_SECONDS), *flags]
    command += ["-H", f"authorization: Bearer {token}"] if token else []
    command += ["-d", json.dumps(body)] if body is not None else []
    command += [member.url.removeprefix("grpc://"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def submit(cli, table, **options):
    return cli.output("jobs", "submit", table, **options).decode().strip()


def show(cli, job, **options):
    return json.loads(cli.output("jobs", "show", job, **options))

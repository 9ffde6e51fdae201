"""Time a full scan of a small and a large table through each interface, beside the scan in process.

A floor is the same framework reading the same batches ready-made, without scanfleet.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile

from bench.harness import measure, report
from bench.harness.processes import SCANFLEET
from bench.readers import READERS
from bench.readers.interfaces import READY_MADE, ready_made
from bench.workload import Json, Table

BASELINE = "scanfleet_python"
INTERFACES = [name for name in READERS if name.startswith("scanfleet") and name != BASELINE]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    parser.add_argument("--table", default="pos_per_file", help="the large table")
    parser.add_argument("--readers", nargs="+", choices=INTERFACES, default=INTERFACES)
    measure.add_arguments(parser)
    parser.set_defaults(modes=["stream"])


def run(args: argparse.Namespace) -> None:
    large = Table.load(args.tables_dir / args.table).preload()
    small = Table.load(args.tables_dir / "small").preload()
    with tempfile.TemporaryDirectory() as folder:
        os.environ[READY_MADE] = folder
        for table in (small, large, small.warm_up(), large.warm_up()):
            with open(ready_made(table), "wb") as file:
                subprocess.run([SCANFLEET, "scan", table.source, "--format=arrow"], stdout=file, check=True)
        time_readers(small, large, args)


def time_readers(small: Table, large: Table, args: argparse.Namespace) -> None:
    rows: list[Json] = []
    raw: list[Json] = []
    for reader in [BASELINE, *args.readers]:
        row: Json = {"interface": reader.removeprefix("scanfleet_")}
        for table in (small, large):
            raw += (tried := measure.attempts(reader, table, "full", None, args))
            result, column = measure.best(tried), f"{table.queries['full']['rows']:,} rows, s"
            row[column] = result["cold"]["wall"] if result["status"] == "ok" else result["status"]
        cold = result["cold"] if result["status"] == "ok" else {}
        ratio = cold["wall"] / (rows[0] if rows else row)[column] if cold else None
        again = result.get("warm", {}).get("wall")  # By then a JVM has compiled its loops.
        rows.append(row | {"times in process": ratio, "CPU s": cold.get("cpu"), "second run, s": again})
    report.publish(args, rows, raw)

"""Time a full scan of a small and a large table through each interface, beside the scan in process."""

from __future__ import annotations

import argparse

from bench.harness import measure, report
from bench.readers import READERS
from bench.workload import Json, Table

BASELINE = "scanfleet_python"
INTERFACES = [name for name in READERS if name.startswith("scanfleet") and name != BASELINE]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    parser.add_argument("--table", default="pos_per_file", help="the large table")
    parser.add_argument("--readers", nargs="+", choices=INTERFACES, default=INTERFACES)
    measure.add_arguments(parser)
    parser.set_defaults(modes=["stream"], cold_only=True)


def run(args: argparse.Namespace) -> None:
    large = Table.load(args.tables_dir / args.table).preload()
    small = Table.load(args.tables_dir / "small").preload()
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
        rows.append(row | {"times in process": ratio, "CPU s": cold.get("cpu")})
    report.publish(args, rows, raw)

"""One cold stream from a separate coordinator and worker, relayed and direct, against `scanfleet serve`."""

from __future__ import annotations

import argparse

from bench.harness import measure, report
from bench.workload import Json, Table

TARGETS = {"scanfleet_relay": 0.7, "scanfleet_direct": 0.9}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    parser.add_argument("--tables", nargs="+", default=["pos_shared", "eq_upsert"])
    measure.add_arguments(parser)
    parser.set_defaults(modes=["stream"], cold_only=True, repeat=3)


def run(args: argparse.Namespace) -> None:
    rows: list[Json] = []
    for name in args.tables:
        table = Table.load(args.tables_dir / name).preload()
        runs = {
            reader: measure.fastest(measure.attempts(reader, table, "full", None, args))
            for reader in ("scanfleet_flight", *TARGETS)
        }
        rows += [
            {
                "table": name,
                "reader": reader,
                "s": cold["wall"],
                "CPU s": cold["cpu"],
                "share of serve's rate": runs["scanfleet_flight"]["wall"] / cold["wall"],
                "target": TARGETS.get(reader),
            }
            for reader, cold in runs.items()
        ]
    report.publish(args, rows)

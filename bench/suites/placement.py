"""How many delete files a fleet reads, with placement by groups and with placement that ignores them."""

from __future__ import annotations

import argparse
import json
import tempfile

from bench.harness import clients, report, servers
from bench.workload import Json, Table, verify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    parser.add_argument("--table", default="pos_many")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--repeat", type=int, default=3, help="fresh fleets; the worst is shown")


def delete_files_read(table: Table, workers: int, ignore_groups: bool) -> int:
    fleet = servers.Fleet(table.parent, workers, SCANFLEET_TUNING__IGNORE_GROUPS=json.dumps(ignore_groups))
    with fleet, tempfile.TemporaryDirectory() as folder:
        verify(clients.cli(table, "full", f"--server={fleet.url}", f"--stats={folder}/stats"), table, "full")
        with open(f"{folder}/stats") as stats:
            return int(json.load(stats)["delete_files_read"])


def run(args: argparse.Namespace) -> None:
    table = Table.load(args.tables_dir / args.table)
    distinct = len(list(table.root.rglob("*-deletes.*")))
    rows: list[Json] = []
    with servers.etcd():
        for ignore in (False, True):
            read = max(delete_files_read(table, args.workers, ignore) for _ in range(args.repeat))
            rows.append(
                {
                    "placement": "ignores groups" if ignore else "by groups",
                    "workers": args.workers,
                    "delete files": distinct,
                    "read": read,
                    "ratio": read / distinct,
                    "at most": None if ignore else 1.05,
                }
            )
    report.publish(args, rows)

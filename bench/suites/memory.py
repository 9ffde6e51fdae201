"""Peak resident memory of a worker that has a small `--memory`, on an equality table whose keys exceed it."""

from __future__ import annotations

import argparse
import time

from pyarrow import flight

from bench.harness import clients, report, servers
from bench.harness.processes import peak_rss_mb
from bench.workload import Json, Table, verify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    parser.add_argument("--table", default="eq_upsert")
    parser.add_argument("--memory", nargs="+", default=["256MiB", "4GiB"])


def run(args: argparse.Namespace) -> None:
    table = Table.load(args.tables_dir / args.table).preload()
    rows: list[Json] = []
    with servers.etcd():
        for memory in args.memory:
            with servers.Fleet(table.parent, 1, SCANFLEET_MEMORY=memory) as fleet, flight.connect(fleet.url) as client:
                started = time.perf_counter()
                verify(clients.do_get(client, clients.request(table, "full")), table, "full")
                rows.append(
                    {
                        "--memory": memory,
                        "rows, verified": table.queries["full"]["rows"],
                        "s": time.perf_counter() - started,
                        "worker's peak MiB": peak_rss_mb(fleet.workers[0].child.pid),
                        "coordinator's peak MiB": peak_rss_mb(fleet.coordinators[0].child.pid),
                    }
                )
    report.publish(args, rows)

"""Time and peak memory of a cold full scan at the usual size and at ten times that, in each direction."""

from __future__ import annotations

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

from pyarrow import flight

from bench.harness import clients, measure, report, servers
from bench.harness.processes import peak_rss_mb
from bench.tables.shapes import GROWTH
from bench.workload import Json, Table, verify

CLIENTS = (4, 40)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    parser.add_argument("--reader", default="scanfleet_python")
    measure.add_arguments(parser)
    parser.set_defaults(modes=["stream"], cold_only=True)


def at_once(table: Table, users: int) -> Json:
    """So many clients scan one server, whose memory alone is counted."""
    with servers.Server("serve", f"--allow={table.parent}") as server, ThreadPoolExecutor(users) as pool:

        def scan(_: int) -> None:
            with flight.connect(server.url) as client:
                verify(clients.do_get(client, clients.request(table, "full")), table, "full")

        started = time.perf_counter()
        list(pool.map(scan, range(users)))
        return {"wall": time.perf_counter() - started, "rss_mb": peak_rss_mb(server.child.pid)}


def row(direction: str, sizes: tuple[object, object], usual: Json, tenfold: Json) -> Json:
    return {
        "direction": direction,
        "from": sizes[0],
        "to": sizes[1],
        "usual, s": usual["wall"],
        "tenfold, s": tenfold["wall"],
        "time grew": tenfold["wall"] / usual["wall"],
        "usual, MiB": usual["rss_mb"],
        "tenfold, MiB": tenfold["rss_mb"],
        "memory grew": tenfold["rss_mb"] / usual["rss_mb"],
    }


def run(args: argparse.Namespace) -> None:
    def cold(name: str) -> Json:
        table = Table.load(args.tables_dir / name).preload()
        return measure.fastest(measure.attempts(args.reader, table, "full", None, args))

    rows = [row(direction, names, *map(cold, names)) for direction, names in GROWTH.items()]
    table = Table.load(args.tables_dir / "rows_400k")
    rows.append(row("clients", CLIENTS, *(at_once(table, users) for users in CLIENTS)))
    report.publish(args, rows)

"""Latency of selective scans over many files on the slow store, against fetches limited to the decode slots."""

from __future__ import annotations

import argparse
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from pyarrow import flight

from bench.harness import clients, report, servers, slow_store
from bench.harness.processes import CORES
from bench.tables.build import FIRST_HOUR
from bench.workload import MIN_AMOUNT, Array, Json, Table, fingerprint

ROWS_AN_HOUR = 2000  # pos_many has ten files of 200 rows an hour, and numbers its rows in order.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    parser.add_argument("--scans", type=int, default=100, help="for each row of the table")
    parser.add_argument("--hours", type=int, default=2, help="partitions that a scan reads, of 11 files each")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 16])
    slow_store.add_arguments(parser)


def timed_scan(url: str, table: Table, hours: range, live: Array) -> float:
    start, end = (np.datetime64(FIRST_HOUR + hour, "h").astype("M8[s]") for hour in (hours.start, hours.stop))
    wanted = clients.request(table, "narrow")
    wanted["filter"] += f" AND ts >= TIMESTAMP '{start}Z' AND ts < TIMESTAMP '{end}Z'"
    with flight.connect(url) as client:
        started = time.perf_counter()
        rows = clients.do_get(client, wanted).read_all()
        seconds = time.perf_counter() - started
    low, high = live.searchsorted(fingerprint(np.array([hours.start, hours.stop]) * ROWS_AN_HOUR, np.zeros(2)))
    found = np.sort(fingerprint(rows["id"].to_numpy(), rows["amount"].to_numpy()))
    if not np.array_equal(found, live[low:high]):
        raise RuntimeError(f"wrong result for {wanted}")
    return seconds


def load(table: Table, users: int, flags: list[str], args: argparse.Namespace) -> Json:
    """Scans of different hours, so that only the table's metadata is warm."""
    live = np.load(table.root / "live.npy")
    live = live[live % 100_000 >= MIN_AMOUNT * 100]
    starts = range(0, round(1000 * table.scale) - args.hours + 1, args.hours)
    windows = [range(hour, hour + args.hours) for hour in random.Random(1).sample(starts, args.scans)]
    with servers.Server("serve", f"--allow={table.parent}", *flags) as server, flight.connect(server.url) as client:
        client.get_flight_info(flight.FlightDescriptor.for_command(f'{{"table": "{table.source}"}}'))
        cpu, started = server.cpu_seconds(), time.perf_counter()
        with ThreadPoolExecutor(users) as pool:
            seconds = list(pool.map(lambda hours: timed_scan(server.url, table, hours, live), windows))
        cpu, wall = server.cpu_seconds() - cpu, time.perf_counter() - started
    return {
        "p50, s": float(np.percentile(seconds, 50)),
        "p99, s": float(np.percentile(seconds, 99)),
        "scans a second": len(seconds) / wall,
        "server's CPU s a scan": cpu / len(seconds),
        "server's cores busy": cpu / wall,
    }


def run(args: argparse.Namespace) -> None:
    table = Table.load(args.tables_dir / "pos_many")
    rows: list[Json] = []
    with slow_store.serving([table], args):
        for users in args.clients:
            limited = load(table, users, [f"--max-fetches={CORES}"], args)
            default = load(table, users, [], args)
            gain = limited["p99, s"] / default["p99, s"]
            rows.append({"clients": users, "--max-fetches": CORES, **limited, "p99 gain (at least 3)": None})
            rows.append({"clients": users, "--max-fetches": "default", **default, "p99 gain (at least 3)": gain})
    report.publish(args, rows)

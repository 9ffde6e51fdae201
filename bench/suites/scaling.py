"""Cold throughput as workers are added, each held to the same small share of a core by a cgroup. Needs root."""

from __future__ import annotations

import argparse
import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from pyarrow import flight

from bench.harness import clients, report, servers
from bench.workload import Json, Table, verify

PERIOD_US = 100_000
# Table: (query, direct, workers, the speed-up that they should reach).
CASES = {
    "pos_many": ("full", True, 8, 6.8),
    "pos_shared": ("narrow", False, 4, 3.0),
    "eq_upsert": ("narrow", False, 4, None),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    parser.add_argument("--tables", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--share", type=float, default=0.05, help="of one core, for each worker")
    parser.add_argument("--repeat", type=int, default=1, help="fresh fleets; the best is shown")


@contextlib.contextmanager
def quota(pid: int, share: float) -> Iterator[None]:
    settings: dict[str, object]
    v1, allowed = Path("/sys/fs/cgroup/cpu"), round(share * PERIOD_US)
    if (v1 / "cpu.cfs_quota_us").exists():
        parent, settings = v1, {"cpu.cfs_period_us": PERIOD_US, "cpu.cfs_quota_us": allowed}
    else:
        parent, settings = v1.parent, {"cpu.max": f"{allowed} {PERIOD_US}"}
    group = parent / f"scanfleet-bench-{pid}"
    group.mkdir()
    try:
        for name, value in {**settings, "cgroup.procs": pid}.items():
            (group / name).write_text(str(value))
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            (parent / "cgroup.procs").write_text(str(pid))
        group.rmdir()


def cold_scan(table: Table, query: str, direct: bool, workers: int, share: float) -> tuple[float, float]:
    """Seconds on the clock, and CPU seconds in the workers."""
    with servers.Fleet(table.parent, workers, SCANFLEET_THREADS="1") as fleet, flight.connect(fleet.url) as client:

        def scan(of: Table) -> None:
            if direct:
                verify(clients.direct(client, of, query, workers), of, query)
            else:
                verify(clients.do_get(client, clients.request(of, query)), of, query)

        scan(table.warm_up())
        for worker in fleet.workers:
            fleet.enter_context(quota(worker.child.pid, share))
        cpu, started = sum(worker.cpu_seconds() for worker in fleet.workers), time.perf_counter()
        scan(table)
        return time.perf_counter() - started, sum(worker.cpu_seconds() for worker in fleet.workers) - cpu


def run(args: argparse.Namespace) -> None:
    rows: list[Json] = []
    with servers.etcd():
        for name in args.tables:
            table, (query, direct, workers, target) = Table.load(args.tables_dir / name).preload(), CASES[name]
            one, many = (
                min(cold_scan(table, query, direct, count, args.share) for _ in range(args.repeat))
                for count in (1, workers)
            )
            rows.append(
                {
                    "table": name,
                    "scan": f"{query}, {'a direct stream for each worker' if direct else 'one relayed stream'}",
                    "workers": workers,
                    "one worker, s": one[0],
                    "all, s": many[0],
                    "speed-up": one[0] / many[0],
                    "target": target,
                    "workers' CPU, all / one": many[1] / one[1],
                }
            )
    report.publish(args, rows)

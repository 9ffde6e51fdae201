"""Scan again and again while workers and coordinators are killed at random. Verify the rows and their order.

One worker and one coordinator are spared, so that their memory can be followed from the first scan to the last.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from bench.harness import clients, report, servers
from bench.workload import Json, Table, verify

PARTS = 5
STYLES = [[], ["--streams=4"], ["--streams=4", "--direct"]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    parser.add_argument("--tables", nargs="+", default=["eq_composite", "eq_upsert", "pos_shared", "delta_dv"])
    parser.add_argument("--scans", type=int, default=200)
    parser.add_argument("--kill-every", type=float, default=0.7, help="seconds, on average")
    parser.add_argument("--seed", type=int, default=1)


def ordered_digest(table: Table, query: str, *flags: str) -> int:
    digest = 0

    def digested(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        nonlocal digest
        for batch in batches:
            digest = zlib.crc32(batch["id"].to_numpy().data, digest)
            yield batch

    verify(digested(clients.cli(table, query, *flags)), table, query)
    return digest


class Killer:
    def __init__(self, victims: list[servers.Server], every: float, seed: int) -> None:
        self.victims, self.every, self.random = victims, every, random.Random(seed)
        self.kills, self.stop = 0, threading.Event()

    def run(self) -> None:
        while not self.stop.wait(self.random.uniform(0, 2 * self.every)):
            victim = self.random.choice(self.victims)
            victim.kill()
            self.kills += 1
            victim.restart()


def one_scan(fleet: servers.Fleet, killer: Killer, case: tuple[Table, str, int], flags: list[str]) -> Json:
    (table, query, expected), kills = case, killer.kills
    urls = ",".join(coordinator.url for coordinator in reversed(fleet.coordinators))  # The mortal one first.
    scan: Json = {"table": table.root.name, "query": query, "flags": flags, "retries": 0}
    with tempfile.TemporaryDirectory() as folder:
        stats = Path(folder, "stats.json")
        try:
            digest = ordered_digest(table, query, f"--server={urls}", f"--stats={stats}", *flags)
            scan["status"] = "ok" if digest == expected else "wrong"
            scan["retries"] = json.loads(stats.read_text())["task_retries"]
        except RuntimeError:
            scan["status"] = "wrong"
        except (subprocess.CalledProcessError, pa.ArrowInvalid, OSError):
            scan["status"] = "failed"
    spared = {"coordinator": fleet.coordinators[0], "worker": fleet.workers[0]}
    memory = {role: server.process.memory_info().rss / 2**20 for role, server in spared.items()}
    return scan | memory | {"kills": killer.kills - kills}


def summary(scans: list[Json], first: int) -> Json:
    return {
        "scans": f"{first + 1}-{first + len(scans)}",
        "kills during a scan": sum(scan["kills"] for scan in scans),
        "task retries": sum(scan["retries"] for scan in scans),
        **{status: sum(scan["status"] == status for scan in scans) for status in ("failed", "wrong")},
        **{f"{role}, median MiB": statistics.median(s[role] for s in scans) for role in ("coordinator", "worker")},
    }


def run(args: argparse.Namespace) -> None:
    tables = [Table.load(args.tables_dir / name) for name in args.tables]
    cases = [(table, query, ordered_digest(table, query)) for table in tables for query in ("full", "narrow")]
    choose = random.Random(args.seed).choice
    with servers.etcd(), servers.Fleet(tables[0].parent, workers=3, coordinators=2) as fleet:
        killer = Killer([*fleet.workers[1:], *fleet.coordinators[1:]], args.kill_every, args.seed)
        with ThreadPoolExecutor(1) as pool:
            killing = pool.submit(killer.run)
            try:
                scans = [one_scan(fleet, killer, choose(cases), choose(STYLES)) for _ in range(args.scans)]
            finally:
                killer.stop.set()
            killing.result()
    step = max(1, args.scans // PARTS)
    report.publish(args, [summary(scans[i : i + step], i) for i in range(0, len(scans), step)], scans)
    if any(scan["status"] == "wrong" for scan in scans):
        sys.exit("some scans returned wrong rows")

"""Time the command line from start to exit: each output format, `masks` and `changes`."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bench.harness import report
from bench.harness.processes import SCANFLEET
from bench.workload import Json, Table


def lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(1 << 20), b""))


def arrow(path: Path) -> pa.Table:
    return pa.ipc.open_stream(pa.memory_map(str(path))).read_all()


def masked(path: Path) -> int:
    return int(arrow(path)["cardinality"].to_numpy().sum())


ROWS_IN: dict[str, Callable[[Path], int]] = {
    "arrow": lambda path: len(arrow(path)),
    "parquet": lambda path: pq.read_metadata(path).num_rows,
    "csv": lambda path: lines(path) - 1,
    "jsonl": lines,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    parser.add_argument("--repeat", type=int, default=1, help="the best is shown")


def timed(repeat: int, arguments: list[str], count: Callable[[Path], int], expected: int) -> Json:
    runs = []
    for _ in range(repeat):
        with tempfile.NamedTemporaryFile() as out:
            cpu, started = sum(os.times()[2:4]), time.perf_counter()
            subprocess.run([SCANFLEET, *arguments], stdout=out, check=True)
            runs.append((time.perf_counter() - started, sum(os.times()[2:4]) - cpu))
            if (found := count(Path(out.name))) != expected:
                raise RuntimeError(f"{' '.join(arguments)} gave {found} rows, not {expected}")
            megabytes = Path(out.name).stat().st_size / 1e6
    return {"rows or positions": expected, "s": min(runs)[0], "CPU s": min(runs)[1], "output MB": megabytes}


def totals(table: Table) -> list[tuple[int, int]]:
    """Each snapshot's id, and the rows in its data files."""
    snapshots = json.loads(Path(table.source).read_text())["snapshots"]
    return [(snapshot["snapshot-id"], int(snapshot["summary"]["total-records"])) for snapshot in snapshots]


def run(args: argparse.Namespace) -> None:
    rows: list[Json] = []

    def add(label: str, table: Table, command: list[str], count: Callable[[Path], int], expected: int) -> None:
        result = timed(args.repeat, [*command, table.source], count, expected)
        rows.append({"command": label, "table": table.root.name, **result})

    small, shared, upsert = (
        Table.load(args.tables_dir / name).preload() for name in ("small", "pos_shared", "eq_upsert")
    )
    for table in (small, shared):
        for name, count in ROWS_IN.items():
            add(f"scan --format {name}", table, ["scan", f"--format={name}"], count, table.queries["full"]["rows"])
    for table in (shared, upsert):
        add("masks", table, ["masks", "--format=arrow"], masked, totals(table)[-1][1] - table.queries["full"]["rows"])
    history = totals(upsert)
    for commits in (1, 10, len(history) - 1):
        snapshot, rows_then = history[-1 - commits]
        command = ["changes", f"--from={snapshot}", "--format=arrow"]
        # Each row that an upsert inserts replaces one.
        add(f"changes, the last {commits} commits", upsert, command, ROWS_IN["arrow"], 2 * (history[-1][1] - rows_then))
    report.publish(args, rows)

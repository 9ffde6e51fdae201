"""Warm scans of an equality table, against cold ones and against its data files read as plain Parquet."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from bench.harness import measure, report
from bench.workload import Answer, Json, Table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    parser.add_argument("--table", default="eq_upsert")
    parser.add_argument("--readers", nargs="+", default=["scanfleet_python", "scanfleet_flight"])
    measure.add_arguments(parser)
    parser.set_defaults(modes=["stream"], repeat=3)


@contextlib.contextmanager
def as_plain_parquet(table: Table) -> Iterator[Table]:
    """The same data files, linked into a directory of their own. No row of them is deleted."""
    with tempfile.TemporaryDirectory(prefix="plain-", dir=table.root.parent) as folder:
        root, answer = Path(folder), Answer("full")
        (root / "data").mkdir()
        (root / "live.npy").hardlink_to(table.root / "live.npy")
        for path in table.root.rglob("*.parquet"):
            if "-deletes" not in path.name:
                (root / "data" / path.name).hardlink_to(path)
                answer.consume(pq.ParquetFile(path).iter_batches(columns=["id", "amount"]))
        totals = {"rows": answer.rows, "sum_id": answer.sum_id, "sum_amount": answer.sum_amount}
        plain = dataclasses.replace(table, root=root, uri=f"{root}/data", metadata=None, queries={"full": totals})
        described = {key: value for key, value in vars(plain).items() if key != "root"}
        (root / "expected.json").write_text(json.dumps(described))
        yield plain


def run(args: argparse.Namespace) -> None:
    table = Table.load(args.tables_dir / args.table).preload()
    rows: list[Json] = []

    def seconds(reader: str, of: Table, query: str) -> tuple[float, float]:
        results = measure.attempts(reader, of, query, None, args)
        return measure.fastest(results)["wall"], measure.fastest(results, "warm")["wall"]

    with as_plain_parquet(table) as plain:
        for reader in args.readers:
            scan_cold, scan_warm = seconds(reader, table, "full")
            plain_warm = seconds(reader, plain, "full")[1]
            count_cold, count_warm = seconds(reader, table, "count")
            rows.append(
                {
                    "reader": reader,
                    "scan cold, s": scan_cold,
                    "scan warm, s": scan_warm,
                    "plain Parquet warm, s": plain_warm,
                    "warm / plain (at most 1.2)": scan_warm / plain_warm,
                    "count cold, s": count_cold,
                    "count warm, s": count_warm,
                    "cold / warm (at least 10)": count_cold / count_warm,
                }
            )
    report.publish(args, rows)

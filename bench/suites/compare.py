"""Time readers on generated tables, and verify every answer.

A peer is stopped once it has taken twice as long as another that was correct, since only the fastest counts.
Tables generated with `--base-uri s3://...` are read from the slow store.
"""

from __future__ import annotations

import argparse
import contextlib
import math

from bench.harness import measure, report, slow_store
from bench.harness.measure import SLOW, attempts, best, cell, seconds
from bench.harness.proxy import LatencyProxy
from bench.readers import READERS
from bench.tables.generate import TABLES
from bench.workload import SQL, Json, Table

PEERS = ["chdb", "polars", "duckdb", "daft", "pyiceberg", "deltalake"]
PATIENCE = 3.0  # Seconds that any peer may take.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(parser)
    parser.add_argument("--tables", nargs="+", help="default: all that were generated")
    readers = [*PEERS, "scanfleet_python", "scanfleet_flight"]
    parser.add_argument("--readers", nargs="+", choices=READERS, default=readers)
    parser.add_argument("--queries", nargs="+", choices=SQL, default=list(SQL))
    measure.add_arguments(parser)
    slow_store.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    """Saves as it goes, so that a run that is stopped keeps what it measured."""
    names = args.tables or [name for name in TABLES if (args.tables_dir / name).is_dir()]
    tables = [Table.load(args.tables_dir / name) for name in names]
    results: list[Json] = []
    with slow_store.serving(tables, args) if tables[0].remote else contextlib.nullcontext() as proxy:
        for table in tables:
            if not proxy:
                table.preload()
            for query in args.queries:
                results += race(table, query, proxy, args)
                report.save(args, results, markdown(results))
    print(markdown(results))


def race(table: Table, query: str, proxy: LatencyProxy | None, args: argparse.Namespace) -> list[Json]:
    """Readers take turns in rounds, so that a slow minute of the machine falls on all of them."""
    results: list[Json] = []
    readers = [reader for reader in args.readers if table.format in READERS[reader][1]]
    for _ in range(args.repeat):
        for reader in readers:
            limit = min(args.timeout, max(PATIENCE, twice_the_best_peer(results))) if reader in PEERS else args.timeout
            once = argparse.Namespace(**vars(args) | {"repeat": 1, "timeout": limit})
            results += attempts(reader, table, query, proxy, once)
        close = {r["reader"] for r in results if seconds(r) < min(SLOW, twice_the_best_peer(results))}
        readers = [reader for reader in readers if reader in close or reader not in PEERS]
    return results


def twice_the_best_peer(results: list[Json]) -> float:
    return 2 * min((seconds(r) for r in results if r["reader"] in PEERS), default=math.inf)


def markdown(results: list[Json]) -> str:
    grid: dict[tuple[str, str], dict[str, list[Json]]] = {}
    for r in results:
        grid.setdefault((r["table"], r["query"]), {}).setdefault(r["reader"], []).append(r)
    readers = [name for name in READERS if any(name in row for row in grid.values())]
    lines = [
        "Seconds, cold / warm (cold CPU, cold peak RSS, s = streamed or c = collected).",
        "Remote tables add the cold run's [GETs; GETs of delete files, their bytes]. The fastest is in bold.",
        "",
        f"| table | query | {' | '.join(readers)} |",
        "|---" * (len(readers) + 2) + "|",
    ]
    problems: dict[str, list[str]] = {}
    for (table, query), row in grid.items():
        kept = {name: best(tried) for name, tried in row.items()}
        cells = {name: cell(r) for name, r in kept.items()}
        if correct := [r for r in kept.values() if r["status"] == "ok"]:
            winner = best(correct)["reader"]
            cells[winner] = f"**{cells[winner]}**"
        lines.append(f"| {table} | {query} | {' | '.join(cells.get(name, 'n/a') for name in readers)} |")
        for name, r in kept.items():
            if r["status"] != "ok":
                problems.setdefault(f"{name} on {table}: {r['status']}, {r['detail']}", []).append(query)
    return "\n".join([*lines, "", *(f"- {what} ({', '.join(queries)})" for what, queries in problems.items()), ""])

"""Time readers on generated tables, and verify every answer.

Tables generated with `--base-uri s3://...` are read from the slow store.
"""

from __future__ import annotations

import argparse
import contextlib

from bench.harness import measure, report, slow_store
from bench.harness.measure import attempts, best, cell
from bench.readers import READERS
from bench.tables.generate import TABLES
from bench.workload import SQL, Json, Table

PEERS = [name for name in READERS if not name.startswith("scanfleet")]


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
                for reader in args.readers:
                    if table.format in READERS[reader][1]:
                        results += attempts(reader, table, query, proxy, args)
                report.save(args, results, markdown(results))
    print(markdown(results))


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

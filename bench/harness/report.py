"""Every suite saves its raw results as JSON and its table as Markdown."""

from __future__ import annotations

import argparse
import functools
import json
from importlib import metadata
from pathlib import Path

from bench.harness.processes import CORES
from bench.workload import Json

PACKAGES = ("adbc", "chdb", "daft", "deltalake", "duckdb", "polars", "pyarrow", "pyiceberg", "pyspark", "ray")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tables_dir", type=lambda path: Path(path).resolve())
    parser.add_argument("--out", help="write OUT.json and OUT.md (default: bench/results/SUITE)")


@functools.cache
def versions() -> dict[str, str]:
    return {d.name: d.version for d in metadata.distributions() if d.name.startswith(PACKAGES)}


def save(args: argparse.Namespace, results: list[Json], markdown: str) -> None:
    out = Path(args.out or Path(__file__).parents[1] / "results" / args.suite)
    out.parent.mkdir(parents=True, exist_ok=True)
    report = {"versions": versions(), "cores": CORES, "options": vars(args), "results": results}
    Path(f"{out}.json").write_text(json.dumps(report, indent=1, default=str) + "\n")
    Path(f"{out}.md").write_text(markdown)


def publish(args: argparse.Namespace, rows: list[Json], raw: list[Json] | None = None) -> None:
    """Print and save a table whose columns are the rows' keys."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"
        return "" if value is None else str(value)

    lines = [list(rows[0]), ["---"] * len(rows[0]), *([text(value) for value in row.values()] for row in rows)]
    markdown = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    save(args, raw or rows, markdown)
    print(markdown)

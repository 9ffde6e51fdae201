"""Generate Iceberg and Delta Lake tables, each with the answers that a reader must give."""

from __future__ import annotations

import argparse
import shutil
import time
from pathlib import Path

from bench.tables.build import Build
from bench.tables.shapes import SHAPES
from bench.tables.standard import STANDARD, TINY

TABLES = STANDARD | SHAPES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tables_dir", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, help="default: those that have targets")
    parser.add_argument("--shapes", action="store_const", dest="tables", const=list(SHAPES), help="all the others")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0, help="scales rows a file, or the number of small files")
    parser.add_argument("--base-uri", help="where the tables will be read from (default: TABLES_DIR)")


def run(args: argparse.Namespace) -> None:
    base = (args.base_uri or str(args.tables_dir.resolve())).rstrip("/")
    for name in [*TINY, *(args.tables or STANDARD)]:
        started, root = time.perf_counter(), args.tables_dir / name
        if root.exists():
            shutil.rmtree(root)
        build = Build(root, f"{base}/{name}", args.seed, 0.0005 if name in TINY else args.scale)
        build.write_answers((TABLES | TINY)[name](build))
        print(f"{name}: {time.perf_counter() - started:.1f} s", flush=True)

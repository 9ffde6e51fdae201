"""Generate what is missing (about 11 GB), and run every suite (about an hour)."""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

HOME = Path(__file__).parents[1]
# Directory: how it is generated.
TABLES = {
    "local": "",
    "remote": "--base-uri s3://bench/tables",
    "shapes": "--shapes --seed 7",
    "x5": "--tables eq_upsert --scale 5",
}
WITH_DELETES = "pos_shared pos_per_file pos_many eq_upsert eq_composite dv_puffin"
ONE_FULL_SCAN = "--queries full --modes stream --cold-only"
STEPS = [
    "compare {data}/local --cold-only --repeat 2 --out {out}/local",
    "lead {out}/local.json scanfleet_python",
    "lead {out}/local.json scanfleet_flight",
    "chart {out}/local.json --out {out}/local.svg",
    f"compare {{data}}/local {ONE_FULL_SCAN} --tables {WITH_DELETES} --readers spark --out {{out}}/spark",
    "compare {data}/remote --queries full --cold-only --out {out}/remote",
    "lead {out}/remote.json scanfleet_python",
    "lead {out}/remote.json scanfleet_flight",
    "latency {data}/remote --out {out}/latency",
    *(
        f"{suite} {{data}}/local --out {{out}}/{suite}"
        for suite in ("placement", "scaling", "relay", "soak", "masks", "interfaces", "commands")
    ),
    f"compare {{data}}/shapes {ONE_FULL_SCAN} --timeout 15 --out {{out}}/shapes",
    "growth {data}/shapes --out {out}/growth",
    "memory {data}/x5 --out {out}/memory",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, default=HOME / "data")
    parser.add_argument("--out", type=Path, default=HOME / "results")


def run(args: argparse.Namespace) -> None:
    def bench(step: str) -> subprocess.CompletedProcess[bytes]:
        words = [word.format(data=args.data, out=args.out) for word in step.split()]
        print("\n$ python -m bench", *words, flush=True)
        return subprocess.run([sys.executable, "-m", "bench", *words])

    for name, flags in TABLES.items():
        if not (complete := args.data / name / "complete").exists():
            bench(f"tables {{data}}/{name} {flags}").check_returncode()
            complete.touch()
    if failed := [step for step in STEPS if bench(step).returncode]:
        sys.exit("\n".join(["These failed, or missed a target:", *failed]))

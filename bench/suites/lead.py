"""Hold a scanfleet reader's lead over the fastest correct peer against its targets.

A lead is the peer's cold wall time divided by scanfleet's, both from the same run of `compare`.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from bench.workload import Json

# Full scans: (in one process, over Flight from either store, in one process from the slow store).
TARGETS = {
    "clean": (1.0, 0.65, 1.2),
    "pos_shared": (2.3, 1.8, 2.3),
    "pos_per_file": (1.2, 0.9, 1.2),
    "pos_many": (4.0, 3.0, 4.0),
    "eq_upsert": (16.0, 12.0, 25.0),
    "eq_composite": (16.0, 12.0, 16.0),
    "dv_puffin": (1.4, 0.9, 1.4),
    "delta_dv": (1.15, 0.7, 1.4),
}
MEAN_TARGETS = (4.0, 3.0)  # Over every query on every table with deletes; in one process, over Flight.
TOO_QUICK = 0.05  # Seconds. Below this a single ratio is noise: scanfleet need only be as quick.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, nargs="+", help="JSON files that `compare` saved")
    parser.add_argument("reader")


def run(args: argparse.Namespace) -> None:
    runs = [run for path in args.results for run in json.loads(path.read_text())["results"]]
    sys.exit(0 if holds([run for run in runs if run["table"] in TARGETS], args.reader) else 1)


def holds(runs: list[Json], reader: str) -> bool:
    cells: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for run in runs:
        cell = cells[run["table"], run["query"]]
        if run["status"] == "ok":
            cell[run["reader"]] = min(run["cold"]["wall"], cell.get(run["reader"], float("inf")))
    broken = {(r["table"], r["query"]) for r in runs if r["reader"] == reader and r["status"] != "ok"}
    remote = any("traffic" in run.get("cold", {}) for run in runs)
    piped = reader != "scanfleet_python"  # A pipe, like Flight, copies the rows to another process.

    leads, short = [], []
    for (table, query), cell in cells.items():
        peers = {name: wall for name, wall in cell.items() if not name.startswith("scanfleet")}
        if reader not in cell or not peers or (table, query) in broken:
            short.append(f"{table}/{query} has no correct result to compare")
            continue
        peer = min(peers, key=peers.__getitem__)
        lead = peers[peer] / cell[reader]
        target = TARGETS[table][1 if piped else 2 if remote else 0] if query == "full" else 0.9 if piped else 1.0
        print(f"{table:13} {query:7} {cell[reader]:7.3f} s {lead:6.2f}x {peer} (target {target:g}x)")
        if table != "clean":
            leads.append(lead)
        if lead < target and cell[reader] > TOO_QUICK:
            short.append(f"{table}/{query} {lead:.2f}x<{target:g}x")
    mean = geometric_mean(leads) if leads else 0.0
    if len(cells) < 4 * len(TARGETS):
        print("The mean is not held to its target: that needs every table and query.")
    elif mean < MEAN_TARGETS[piped]:
        short.insert(0, f"mean<{MEAN_TARGETS[piped]:g}x")
    print(f"{reader}: mean lead {mean:.2f}x; short: {', '.join(short) or 'none'}")
    return bool(cells) and not short

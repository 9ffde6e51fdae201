"""Draw cold full scans, scanfleet's beside the fastest correct peer's, as SVG."""

from __future__ import annotations

import argparse
import json
from collections import defaultdict
from pathlib import Path

OURS = {
    "scanfleet_python": ("scanfleet in process", "#0b6bcb"),
    "scanfleet_flight": ("scanfleet over Flight", "#6cb2f0"),
}
PEER = ("fastest correct peer", "#9aa0a6")
LEFT, TOP, LONGEST, BAR, GAP, WIDTH = 120, 64, 440, 15, 14, 720


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, nargs="+", help="JSON files that `compare` saved")
    parser.add_argument("--out", type=Path, default=Path("docs/benchmarks.svg"))


def cold_scans(paths: list[Path]) -> dict[str, dict[str, float]]:
    tables: dict[str, dict[str, float]] = defaultdict(dict)
    for path in paths:
        for result in json.loads(path.read_text())["results"]:
            if result["query"] == "full" and result["status"] == "ok":
                times = tables[result["table"]]
                times[result["reader"]] = min(result["cold"]["wall"], times.get(result["reader"], float("inf")))
    return tables


def bars(times: dict[str, float]) -> list[tuple[float, str, str]]:
    """Seconds, colour and label."""
    peers = [(wall, name) for name, wall in times.items() if not name.startswith("scanfleet")]
    found = []
    for reader, (_, colour) in OURS.items():
        if reader in times:
            lead = f" ({min(peers)[0] / times[reader]:.1f}x)" if peers else ""
            found.append((times[reader], colour, f"{times[reader]:.2f} s{lead}"))
    return found + [(wall, PEER[1], f"{wall:.2f} s, {name}") for wall, name in sorted(peers)[:1]]


def run(args: argparse.Namespace) -> None:
    title = "Cold full scans. Shorter is better; each table has its own scale."
    shapes = [f'<text x="12" y="22" font-size="14" font-weight="bold">{title}</text>']
    for i, (name, colour) in enumerate([*OURS.values(), PEER]):
        shapes.append(f'<rect x="{LEFT + 170 * i}" y="35" width="12" height="12" fill="{colour}"/>')
        shapes.append(f'<text x="{LEFT + 170 * i + 18}" y="45">{name}</text>')
    y = TOP
    for table, times in cold_scans(args.results).items():
        group = bars(times)
        shapes.append(f'<text x="{LEFT - 10}" y="{y + BAR * len(group) // 2 + 3}" text-anchor="end">{table}</text>')
        for seconds, colour, label in group:
            width = round(LONGEST * seconds / max(group)[0])
            shapes.append(f'<rect x="{LEFT}" y="{y}" width="{width}" height="{BAR - 2}" fill="{colour}"/>')
            shapes.append(f'<text x="{LEFT + width + 6}" y="{y + BAR - 4}">{label}</text>')
            y += BAR
        y += GAP
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" font-family="sans-serif" font-size="12">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    args.out.write_text("\n".join([head, f"<title>{title}</title>", background, *shapes, "</svg>\n"]))

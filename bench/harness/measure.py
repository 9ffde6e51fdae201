"""Time one reader on one query, each attempt in a fresh process."""

from __future__ import annotations

import argparse
import json
import math
import os
import select
import subprocess
import sys
import tempfile
import time

import psutil

from bench.harness.processes import process
from bench.harness.proxy import LatencyProxy
from bench.harness.slow_store import traffic
from bench.workload import Json, Table

MODES = ["stream", "collect"]
SLOW = 10.0  # Seconds. A run slower than this is neither repeated nor tried in the other mode.
SET_UP_TIMEOUT = 120.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, help="for full and narrow")
    parser.add_argument("--repeat", type=int, default=1, help="fresh processes per mode; the best is shown")
    parser.add_argument("--cold-only", action="store_true", help="leave out the second, warm run")
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("--max-rss-gb", type=float, default=8)
    parser.add_argument("--verbose", action="store_true", help="show what the readers print")


def reply(probe: subprocess.Popen[bytes], timeout: float, max_rss_gb: float) -> Json:
    """Wait for the probe's next line, within the limits on time and memory."""
    assert probe.stdout
    watched = psutil.Process(probe.pid)
    deadline, cpu = time.monotonic() + timeout, sum(watched.cpu_times()[:2])
    output = select.poll()  # The slow store's connections push descriptors past what `select` takes.
    output.register(probe.stdout)
    while not output.poll(250):
        if time.monotonic() > deadline:
            cpu = sum(watched.cpu_times()[:2]) - cpu
            return {"status": "timeout", "detail": f"over {timeout:.3g} s, {cpu:.0f} s of CPU"}
        if watched.memory_info().rss > max_rss_gb * 2**30:
            return {"status": "memory", "detail": f"over {max_rss_gb:g} GiB"}
    line = probe.stdout.readline()
    return dict(json.loads(line)) if line else {"status": "crash", "detail": f"exit status {probe.wait()}"}


def measure(
    reader: str, table: Table, query: str, mode: str, proxy: LatencyProxy | None, args: argparse.Namespace
) -> Json:
    """A cold run and a warm one, in a fresh process."""
    result: Json = {"table": table.root.name, "query": query, "reader": reader, "mode": mode}
    command = [sys.executable, "-m", "bench.readers.probe", reader, str(table.root), query, mode]
    command += [proxy.endpoint] if proxy else []
    stderr = None if args.verbose else subprocess.DEVNULL
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr, "bufsize": 0}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,  # A probe is killed, and tidies nothing.
        process(command, env=os.environ | {"TMPDIR": scratch}, **pipes) as probe,
    ):
        assert probe.stdin
        run = reply(probe, max(args.timeout, SET_UP_TIMEOUT), args.max_rss_gb)
        if proxy:
            traffic(proxy)  # Drop the warm-up's.
        for phase in ("cold",) if args.cold_only else ("cold", "warm"):
            if run["status"] != "ok" or run.get("wall", 0) > SLOW:
                break
            probe.stdin.write(b"\n")
            run = reply(probe, args.timeout, args.max_rss_gb)
            result[phase] = run | ({"traffic": traffic(proxy)} if proxy else {})
    return result | {"status": run["status"], "detail": run.get("detail")}


def attempts(reader: str, table: Table, query: str, proxy: LatencyProxy | None, args: argparse.Namespace) -> list[Json]:
    results = []
    for mode in (args.modes if query in ("full", "narrow") else ["collect"]) * args.repeat:
        results.append(result := measure(reader, table, query, mode, proxy, args))
        print(result["table"], query, reader, mode, cell(result), result["detail"] or "", file=sys.stderr)
        if result["status"] != "ok" or result["cold"]["wall"] > SLOW:
            break
    return results


def seconds(result: Json) -> float:
    return float(result["cold"]["wall"]) if result["status"] == "ok" else math.inf


def best(results: list[Json]) -> Json:
    """The fastest cold run, unless any attempt gave a wrong answer."""
    return min(results, key=lambda r: (r["status"] != "WRONG", seconds(r)))


def cell(result: Json) -> str:
    if result["status"] != "ok":
        return str(result["status"])
    cold, warm = result["cold"], result.get("warm")
    text = f"{cold['wall']:.3f} / {format(warm['wall'], '.3f') if warm else '-'}"
    text += f" ({cold['cpu']:.2f} s, {cold['rss_mb']:.0f} MB, {result['mode'][0]})"
    if kinds := cold.get("traffic"):
        gets, deletes = sum(kind.get("GET", 0) for kind in kinds.values()), kinds["deletes"]
        text += f" [{gets}; {deletes.get('GET', 0)}, {deletes.get('bytes', 0) / 1e6:.1f} MB]"
    return text


def fastest(results: list[Json], phase: str = "cold") -> Json:
    """The fastest run of a phase, for a suite that cannot go on without it."""
    for result in results:
        if result["status"] != "ok":
            raise RuntimeError(f"{result['reader']} on {result['table']}: {result['status']}, {result['detail']}")
    runs: list[Json] = [result[phase] for result in results]
    return min(runs, key=lambda run: run["wall"])

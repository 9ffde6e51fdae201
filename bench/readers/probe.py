"""One measurement in a process of its own: `probe.py READER TABLE_DIR QUERY MODE [S3_ENDPOINT]`.

It prints a line of JSON when it is set up, then scans and prints another for each line of input.
CPU and memory include child processes, so a server that a reader starts is counted.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from bench.harness.processes import peak_rss_mb
from bench.readers import READERS
from bench.workload import Answer, Table


def cpu_seconds(children: list[psutil.Process]) -> float:
    ended = sum(os.times()[2:4])
    return time.process_time() + ended + sum(sum(child.cpu_times()[:2]) for child in children if child.is_running())


def runs(reader: str, folder: str, query: str, mode: str, s3: str | None = None) -> Iterator[dict[str, Any]]:
    table, stream = Table.load(Path(folder)), mode == "stream"
    scan = READERS[reader][0](s3)
    Answer(query).consume(scan(table.warm_up(), query, stream))
    children = psutil.Process().children(recursive=True)
    pids = [os.getpid(), *(child.pid for child in children)]
    yield {"status": "ok"}
    for _ in sys.stdin:
        for pid in filter(psutil.pid_exists, pids):
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # Restart the peak RSS from the current RSS.
        answer = Answer(query)
        cpu, wall = cpu_seconds(children), time.perf_counter()
        answer.consume(scan(table, query, stream))
        wall, cpu = time.perf_counter() - wall, cpu_seconds(children) - cpu
        rss, mistake = sum(map(peak_rss_mb, filter(psutil.pid_exists, pids))), answer.mistake(table)
        yield {"status": "WRONG" if mistake else "ok", "detail": mistake, "wall": wall, "cpu": cpu, "rss_mb": rss}


def main() -> None:
    out = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Whatever a reader prints must not mix with the results.
    try:
        for result in runs(*sys.argv[1:]):
            print(json.dumps(result), file=out)
    except Exception as error:
        detail = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        print(json.dumps({"status": "n/a", "detail": detail}), file=out)


if __name__ == "__main__":
    main()

"""MinIO behind a proxy that adds latency. What was uploaded stays beside the tables, for the next run."""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.fs

from bench.harness.processes import KEY, REGION, SECRET, listening, process, wait_until
from bench.harness.proxy import LatencyProxy
from bench.workload import Table

MINIO_PORT = 9000  # Always free: the network namespace is this run's own.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--minio", default="minio", help="the MinIO server program")
    parser.add_argument("--latency-ms", type=float, default=20)


@contextlib.contextmanager
def serving(tables: list[Table], args: argparse.Namespace) -> Iterator[LatencyProxy]:
    address, folder = f"127.0.0.1:{MINIO_PORT}", tables[0].root.with_name("_minio")
    command = [
        args.minio,
        "server",
        "--quiet",
        "--address",
        address,
        "--certs-dir",
        f"{folder}/certs",
        f"{folder}/data",
    ]
    with process(command, stdout=subprocess.DEVNULL):
        wait_until(lambda: listening(MINIO_PORT), "MinIO")
        s3 = pyarrow.fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region=REGION,
            endpoint_override=f"http://{address}",
            allow_bucket_creation=True,
            retry_strategy=pyarrow.fs.AwsDefaultS3RetryStrategy(10),
        )
        for table in [*tables, *(table.warm_up() for table in tables)]:
            _upload(s3, table)
        os.sync()
        with LatencyProxy(MINIO_PORT, args.latency_ms / 1000) as proxy:
            os.environ["AWS_ENDPOINT_URL"] = f"http://{proxy.endpoint}"
            yield proxy
            proxy.shutdown()


def _upload(s3: pyarrow.fs.S3FileSystem, table: Table) -> None:
    prefix, receipt = table.uri.removeprefix("s3://"), table.root / "uploaded"
    stored = table.root.with_name("_minio") / "data" / prefix
    s3.create_dir(prefix.partition("/")[0])

    def put(path: Path) -> None:
        with s3.open_output_stream(f"{prefix}/{path.relative_to(table.root)}") as out:
            out.write(path.read_bytes())

    if not (receipt.exists() and stored.exists()):  # Generating a table again removes its receipt.
        s3.delete_dir_contents(prefix, missing_dir_ok=True)
        files = [path for path in table.root.rglob("*.*") if path.name not in ("expected.json", "live.npy")]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put, files))
        receipt.touch()
    for path in stored.rglob("*.*"):
        if path.is_file():
            path.read_bytes()  # Every reader finds the objects in MinIO's page cache.


def traffic(proxy: LatencyProxy) -> dict[str, Counter[str]]:
    """GETs, HEADs and bytes since the last call, by kind of file."""
    time.sleep(2 * proxy.delay)  # Let requests that are under way be counted.
    kinds: dict[str, Counter[str]] = {"data": Counter(), "deletes": Counter(), "metadata": Counter()}
    for path, counts in proxy.take().items():
        deletes = "-deletes." in path or "deletion_vector_" in path
        kinds["deletes" if deletes else "data" if path.endswith(".parquet") else "metadata"] += counts
    return kinds

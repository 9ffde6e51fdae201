"""Writes histories and their answers for compare_histories.py. From integration-tests/:

python -m interop.write_histories /tmp/histories spark:0-150 java:0-50 delta:0-50
"""

import argparse
import itertools
import shutil
import time
from pathlib import Path

from interop.reference.delta import DeltaHistory
from interop.reference.iceberg import JavaHistory, SparkHistory
from interop.reference.session import spark_session

KINDS = {"spark": SparkHistory, "java": JavaHistory, "delta": DeltaHistory}


def write_history(spark, warehouse, name):
    """`name` is a kind and a seed, such as delta_7."""
    return KINDS[name.split("_")[0]](spark, warehouse, name).write()


def names(text):
    kind, seeds = text.split(":")
    return [f"{kind}_{seed}" for seed in range(*map(int, seeds.split("-")))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=lambda text: Path(text).resolve())
    parser.add_argument("ranges", nargs="+", type=names, metavar="KIND:FROM-TO")
    arguments = parser.parse_args()
    warehouse = arguments.directory
    with spark_session(warehouse) as spark:
        for name in filter(None, itertools.chain(*itertools.zip_longest(*arguments.ranges))):
            if (warehouse / f"{name}.json").exists():
                continue
            for unfinished in (name, f"{name} source"):
                shutil.rmtree(warehouse / unfinished, ignore_errors=True)
            start = time.monotonic()
            write_history(spark, warehouse, name)
            print(f"{name} {time.monotonic() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main()

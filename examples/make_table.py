"""Writes a small Iceberg table of orders with position deletes, equality deletes and deletion vectors."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "integration-tests"))

from testkit import iceberg_orders


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="where to write the table; it must be new or empty")
    parser.add_argument("--uri", help="where the table will be read from, if it is to be uploaded")
    arguments = parser.parse_args()
    if arguments.directory.exists() and any(arguments.directory.iterdir()):
        parser.error(f"{arguments.directory} is not empty")

    table = iceberg_orders(arguments.directory, files=2, file_rows=500, partition_by=["region"], uri=arguments.uri)
    stored, live = sum(len(file.rows) for file in table.files()), len(table.rows())
    print(f"{arguments.directory}: {stored} rows in {len(table.files())} data files, of which {live} are live")


if __name__ == "__main__":
    main()

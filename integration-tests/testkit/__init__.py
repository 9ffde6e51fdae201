"""Writes small tables whose right rows are known, and runs scanfleet on them.

table = IcebergTable(tmp_path / "orders", partition_by=["region"])
first, *_ = table.append(orders(range(100)))
table.commit(table.position_deletes({first: [0, 3]}))
table.upsert(orders([7, 8], revision=1), keys=["id"])
assert_same_rows(Cli().scan(table).rows, table.rows())
"""

from testkit.cli import Cli, Result, binary, clean_environment
from testkit.delta import DeltaTable
from testkit.iceberg import IcebergTable
from testkit.rows import ORDERS, assert_same_rows, orders
from testkit.samples import delta_orders, iceberg_orders
from testkit.server import Server, wait_until

__all__ = [
    "ORDERS",
    "Cli",
    "DeltaTable",
    "IcebergTable",
    "Result",
    "Server",
    "assert_same_rows",
    "binary",
    "clean_environment",
    "delta_orders",
    "iceberg_orders",
    "orders",
    "wait_until",
]

"""Read Iceberg and Delta Lake tables, with their deletes applied, as ordered Arrow streams.

    scanfleet.scan("s3://lake/orders", filter="amount > 10").to_arrow()    # in this process
    scanfleet.connect("grpc://fleet:8815").scan("prod.sales.orders")       # on a fleet

pyarrow and the optional libraries are imported when they are first needed.
"""

from scanfleet import errors
from scanfleet._client import Client, connect, local
from scanfleet._native import __version__
from scanfleet._scan import Masks, Scan, Stats
from scanfleet._shard import Shard
from scanfleet.errors import ScanfleetError

__all__ = [
    "Client",
    "Masks",
    "Scan",
    "ScanfleetError",
    "Shard",
    "Stats",
    "__version__",
    "changes",
    "connect",
    "errors",
    "local",
    "masks",
    "scan",
    "snapshots",
    "tables",
]

_in_process = local()
scan = _in_process.scan
masks = _in_process.masks
changes = _in_process.changes
snapshots = _in_process.snapshots
tables = _in_process.tables

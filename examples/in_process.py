"""Reads a table in this process, into Arrow and pandas. Usage: python in_process.py TABLE"""

import sys

import scanfleet

scan = scanfleet.scan(sys.argv[1], columns=["region", "amount"], filter="amount >= 50")
print(f"{scan.to_arrow().num_rows} large orders in snapshot {scan.snapshot}")
print(scan.stats)
print(scan.to_pandas().groupby("region").mean())

"""Streams a table from a fleet's workers, resuming through failures. Usage: python on_a_fleet.py TABLE URL"""

import sys

import scanfleet

table, url = sys.argv[1:]
scan = scanfleet.connect(url).scan(table, filter="amount >= 50", streams=4, direct=True, progress=True)
print(f"{sum(batch.num_rows for batch in scan.to_batches())} large orders")

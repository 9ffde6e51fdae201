"""SQL over a scan, which DuckDB finds by its variable's name. Usage: python with_duckdb.py TABLE"""

import sys

import duckdb

import scanfleet

large = scanfleet.scan(sys.argv[1], columns=["region", "amount"], filter="amount >= 50")
[(count,)] = duckdb.execute("select count(*) from large").fetchall()
print(f"{count} large orders")
print(duckdb.sql("select region, avg(amount) from large group by all order by all"))

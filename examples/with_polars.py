"""A Polars query whose columns and filter are pushed down. Usage: python with_polars.py TABLE"""

import sys

import polars as pl

import scanfleet

orders = scanfleet.scan(sys.argv[1]).to_polars(lazy=True)
by_region = orders.filter(pl.col("amount") >= 50).group_by("region").len().sort("region").collect()
print(f"{by_region['len'].sum()} large orders")
print(by_region)

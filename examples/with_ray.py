"""A Ray dataset with a task for each stream. Usage: python with_ray.py TABLE"""

import sys

import ray

import scanfleet

ray.init(include_dashboard=False)
large = scanfleet.scan(sys.argv[1], filter="amount >= 50").to_ray()
print(f"{large.count()} large orders")

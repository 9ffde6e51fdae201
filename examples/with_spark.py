"""A Spark DataFrame with a task for each stream. Usage: python with_spark.py TABLE"""

import sys

from pyspark.sql import SparkSession

from scanfleet.spark import ScanfleetDataSource

spark = SparkSession.builder.getOrCreate()
spark.dataSource.register(ScanfleetDataSource)
large = spark.read.format("scanfleet").options(filter="amount >= 50", streams=2).load(sys.argv[1])
print(f"{large.count()} large orders")

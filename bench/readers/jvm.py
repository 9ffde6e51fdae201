"""What the readers that run on a JVM share."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.harness.processes import CORES
from bench.readers.registry import batches_of, counted
from bench.workload import LIMIT, MIN_AMOUNT, Result, Totals

JARS = Path(__file__).parents[2] / ".tools" / "jars"


def jar(name: str) -> str:
    if found := sorted(JARS.rglob(f"*{name}*.jar")):
        return str(found[-1])
    raise FileNotFoundError(f"no {name} jar in {JARS}: `make bench` fetches it")


def spark_session(*jars: str) -> Any:
    from pyspark.sql import SparkSession

    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings: dict[str, Any] = {
        "spark.driver.extraClassPath": ":".join(jars),
        "spark.driver.memory": "6g",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.warehouse.dir": tempfile.gettempdir(),
        "spark.sql.catalog.default_iceberg": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.default_iceberg.type": "hadoop",
        "spark.sql.catalog.default_iceberg.warehouse": tempfile.gettempdir(),
    }
    return SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate()


def spark_query(frame: Any, query: str) -> Result:
    from pyspark.sql import Observation, functions

    if query == "count":
        return counted(frame.count())
    if query == "limit":
        return batches_of(frame.limit(LIMIT).toArrow())
    if query == "narrow":
        frame = frame.where(f"amount >= {MIN_AMOUNT}").select("id", "amount")
    # Writing to no place reads every column, and the observation sums what goes by.
    seen = Observation()
    sums = map(functions.expr, ["count(1) AS n", "sum(id) AS ids", "sum(CAST(amount * 100 + 0.5 AS LONG)) AS cents"])
    frame.observe(seen, *sums).write.format("noop").mode("overwrite").save()
    return Totals(seen.get["n"], seen.get["ids"] or 0, (seen.get["cents"] or 0) / 100, frame.columns)

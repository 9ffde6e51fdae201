"""One Spark session, tuned for tables of a few dozen rows, where planning and start-up are all of the cost."""

import contextlib
import logging
import os
import sys
import tempfile
from pathlib import Path

from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from interop.reference import jars

SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "2g",
    "spark.driver.extraJavaOptions": (
        "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC -Xms1g -Duser.timezone=UTC"
    ),
    "spark.log.level": "OFF",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",
    "spark.hadoop.fs.file.impl": "interop.QuickFileSystem",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.maxPlanStringLength": "100",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.extensions": (
        "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions,io.delta.sql.DeltaSparkSessionExtension"
    ),
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.delta.logStore.file.impl": "io.delta.storage.LocalLogStore",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.sql.catalog.iceberg": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.iceberg.type": "hadoop",
    # The Java API commits behind Spark's back.
    "spark.sql.catalog.iceberg.cache-enabled": "false",
    "spark.sql.iceberg.executor-cache.enabled": "false",
}


@contextlib.contextmanager
def spark_session(warehouse):
    """The Iceberg table `iceberg.NAME` is the directory NAME in `warehouse`."""
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    PySparkLogger.getLogger("SQLQueryContextLogger").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as scratch:
        settings = SETTINGS | {
            "spark.driver.extraClassPath": jars.class_path(Path(scratch) / "classes"),
            "spark.sql.warehouse.dir": f"{scratch}/warehouse",
            "spark.sql.catalog.iceberg.warehouse": str(warehouse),
        }
        spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        try:
            yield spark
        finally:
            spark.stop()

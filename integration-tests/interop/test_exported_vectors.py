"""Vectors from `masks --write`, committed to a copy of a table by the format's own library, and read by Spark."""

import json
import shutil

import pytest

ROWS = 200_000
# A few positions, every other one, and a long range: Roaring's three kinds of container.
DELETED_BEFORE = "id % 5000 = 1"
EXPORTED = "id IN (7, 8, 199999) OR (id BETWEEN 70000 AND 100000 AND odd) OR id BETWEEN 140000 AND 180000"
REGIONS = "CASE WHEN id < 190000 THEN 'north' WHEN id < 195000 THEN 'a b%20/é' END"
SOURCE = f"SELECT id, id % 2 = 1 AS odd, {REGIONS} AS region FROM range({ROWS})"


def survives(key):
    exported = key in (7, 8, 199_999) or (70_000 <= key <= 100_000 and key % 2) or 140_000 <= key <= 180_000
    return not exported and key % 5000 != 1


def keys_from_spark(spark, table):
    return sorted(spark.sql(f"SELECT id FROM {table}").toArrow()["id"].to_pylist())


def keys_from_scanfleet(cli, directory):
    return sorted(cli.scan(directory, columns=["id"]).rows["id"].to_pylist())


@pytest.mark.parametrize("version", [2, 3])
def test_iceberg_reads_exported_vectors(reference_spark, warehouse, cli, tmp_path, version):
    spark, name = reference_spark, f"exported_v{version}"
    java, conf = spark._jvm.interop, spark._jsc.hadoopConfiguration()
    spark.sql(
        f"CREATE TABLE iceberg.{name} USING iceberg PARTITIONED BY (region) "
        f"TBLPROPERTIES ('format-version' = '{version}', 'write.delete.mode' = 'merge-on-read') AS {SOURCE}"
    )
    spark.sql(f"DELETE FROM iceberg.{name} WHERE {DELETED_BEFORE}")
    by_key = [{"id": 20, "region": "north"}, {"id": 199_000, "region": None}]
    commit = java.IcebergTable(conf, str(warehouse / name)).newCommit("main", "parquet")
    commit.deleteKeys(json.dumps(by_key), "[1]", -1, False).commit()
    copy = shutil.copytree(warehouse / name, warehouse / f"{name}_copy")

    vectors = cli.read("masks", copy, where=EXPORTED, write=tmp_path).rows.to_pylist()
    java.ExportedVectors.commitToIceberg(conf, str(copy), json.dumps(vectors))

    expected = [key for key in range(ROWS) if survives(key) and key not in (20, 199_000)]
    assert keys_from_spark(spark, f"iceberg.{copy.name}") == expected
    assert keys_from_scanfleet(cli, copy) == expected
    (puffin,) = {vector["file_path"] for vector in vectors}
    delete_files = spark.sql(f"SELECT file_path FROM iceberg.{copy.name}.delete_files").collect()
    assert [file.file_path for file in delete_files] == [puffin] * 3, "the vectors alone must hide the rows"
    assert json.loads(java.ExportedVectors.puffinBlobs(conf, puffin)) == [
        {
            "type": "deletion-vector-v1",
            "snapshot-id": -1,
            "sequence-number": -1,
            "compression-codec": None,
            "offset": vector["content_offset"],
            "length": vector["content_size_in_bytes"],
            "referenced-data-file": vector["referenced_data_file"],
            "cardinality": str(vector["record_count"]),
        }
        for vector in vectors
    ]


def test_delta_reads_exported_vectors(reference_spark, cli, tmp_path):
    spark, table = reference_spark, tmp_path / "table"
    spark.sql(
        f"CREATE TABLE delta.`{table}` USING delta PARTITIONED BY (region) "
        f"TBLPROPERTIES ('delta.enableDeletionVectors' = 'true') AS {SOURCE}"
    )
    spark.sql(f"DELETE FROM delta.`{table}` WHERE {DELETED_BEFORE}")
    assert list(table.glob("deletion_vector_*.bin"))
    copy = shutil.copytree(table, tmp_path / "copy")
    directory = tmp_path / "new vectors 100%"
    directory.mkdir()

    vectors = cli.read("masks", copy, where=EXPORTED, write=directory).rows.to_pylist()
    spark._jvm.interop.ExportedVectors.commitToDelta(spark._jsparkSession, str(copy), json.dumps(vectors))
    for replaced in copy.glob("deletion_vector_*.bin"):
        replaced.unlink()

    expected = [key for key in range(ROWS) if survives(key)]
    assert keys_from_spark(spark, f"delta.`{copy}`") == expected
    assert spark.sql(f"SELECT count(*) FROM delta.`{copy}`").first()[0] == len(expected)
    assert keys_from_scanfleet(cli, copy) == expected

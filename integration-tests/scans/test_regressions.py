"""Each case is a way in which scanfleet once differed from Spark, Iceberg's Java library or a specification.

The tables of integration-tests/interop, which found most of them, need a JVM. These do not.
"""

import io
import json
import uuid

import fastavro
import pyarrow as pa
import pytest

from testkit import IcebergTable, fields


def values(cli, table, column, **options):
    return cli.scan(table, columns=[column], **options).rows[column].to_pylist()


@pytest.mark.parametrize(("type", "bits"), [(pa.int32(), 32), (pa.int64(), 64)])
def test_a_truncated_partition_value_that_wrapped_around_prunes_nothing(cli, tmp_path, type, bits):
    least = -(2 ** (bits - 1))
    table = IcebergTable(tmp_path / "t", pa.schema([("n", type)]), partition_by=["truncate[10](n)"])
    file = table.data_file({"n": [least]})
    file.partition = (file.partition[0] + 2**bits,)  # Java's arithmetic overflows.
    table.commit(file, table.data_file({"n": [5]}))

    assert values(cli, table, "n", where="n < 0") == [least]
    assert values(cli, table, "n", where="n > 0") == [5]


def test_uuid_bounds_that_were_merged_as_signed_prune_nothing(cli, tmp_path):
    low, middle, high = (uuid.UUID(int=first << 120) for first in (0x00, 0x7F, 0x80))
    table = IcebergTable(tmp_path / "t", pa.schema([("key", pa.uuid())]))
    file = table.data_file({"key": [low.bytes, high.bytes, middle.bytes]}, row_group_size=2)
    # Java takes each row group's unsigned maximum, and then the signed maximum of those.
    file.record["upper_bounds"][fields.id_of(table.schema.field("key"))] = middle.bytes
    table.commit(file)
    assert values(cli, table, "key", where=f"key = '{high}'") == [high]

    table.commit(table.equality_deletes({"key": [high.bytes]}))
    assert values(cli, table, "key") == [low, middle]


def test_a_field_added_to_a_struct_that_starts_with_a_map(cli, tmp_path):
    nested = pa.struct([("tags", pa.map_(pa.string(), pa.int32()))])
    table = IcebergTable(tmp_path / "t", pa.schema([("s", nested)]), version=3)
    table.append({"s": [{"tags": [("a", 1)]}, None]})
    table.add_column("s.added", pa.int32(), default=7)

    assert values(cli, table, "s.added") == [7, None]


def test_a_uuid_partition_value_is_a_uuid(cli, tmp_path):
    key = uuid.UUID(int=7)
    table = IcebergTable(tmp_path / "t", pa.schema([("key", pa.uuid())]), partition_by=["key"])
    table.append({"key": [key.bytes]})

    assert values(cli, table, "_partition") == [{"key": key}]


def prefix_fixed_values_with_their_length(manifest):
    """Iceberg's Java library writes a `fixed` partition value as Avro's `bytes`, under a schema that says `fixed`."""
    with manifest.open("rb") as file:
        reader = fastavro.reader(file)
        entries = list(reader)
    declared = reader.metadata["avro.schema"].encode()
    as_bytes = declared.replace(b'"fixed"', b'"bytes"')
    assert as_bytes != declared
    block = io.BytesIO()
    for entry in entries:
        fastavro.schemaless_writer(block, json.loads(as_bytes), entry)

    metadata = {key: text.encode() for key, text in reader.metadata.items()} | {"avro.codec": b"null"}
    sync = bytes(16)
    with manifest.open("wb") as file:
        file.write(b"Obj\x01")
        fastavro.schemaless_writer(file, {"type": "map", "values": "bytes"}, metadata)
        file.write(sync)
        fastavro.schemaless_writer(file, "long", len(entries))
        fastavro.schemaless_writer(file, "bytes", block.getvalue())
        file.write(sync)


@pytest.mark.parametrize("prefixed", [False, True])
def test_a_fixed_partition_value_is_read_with_or_without_javas_length_prefix(cli, tmp_path, prefixed):
    codes = [b"\x00\x01\x02", b"\x06\x00\x00", b"\xff\xff\xff"]  # The second starts as a length of 3 does.
    table = IcebergTable(tmp_path / "t", pa.schema([("code", pa.binary(3))]), partition_by=["code"])
    table.append({"code": codes})
    if prefixed:
        prefix_fixed_values_with_their_length(table.head().manifests[0].path)

    assert values(cli, table, "_partition") == [{"code": code} for code in codes]
    assert values(cli, table, "code", where="code = X'ffffff'") == codes[2:]

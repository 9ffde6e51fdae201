"""Iceberg's columns: every type, and each way in which a file can differ from the table's schema."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from testkit import IcebergTable, assert_same_rows, fields, orders
from testkit.parquet import write_parquet

VALUES = {
    "boolean": (pa.bool_(), True),
    "int": (pa.int32(), -7),
    "long": (pa.int64(), 2**62),
    "float": (pa.float32(), 1.5),
    "double": (pa.float64(), -2.25),
    "small_decimal": (pa.decimal128(9, 2), Decimal("-12.34")),
    "large_decimal": (pa.decimal128(38, 10), Decimal("12345678901234567.0123456789")),
    "date": (pa.date32(), date(1969, 7, 20)),
    "time": (pa.time64("us"), time(23, 59, 59, 999_999)),
    "timestamp": (pa.timestamp("us"), datetime(9999, 12, 31, 1, 2, 3, 4)),
    "timestamptz": (pa.timestamp("us", "UTC"), datetime(1900, 1, 1, tzinfo=UTC)),
    "timestamp_ns": (pa.timestamp("ns"), 1_700_000_000_123_456_789),
    "timestamptz_ns": (pa.timestamp("ns", "UTC"), -1),
    "string": (pa.string(), "naïve 🙂"),
    "binary": (pa.binary(), b"\x00\xff"),
    "fixed": (pa.binary(3), b"abc"),
    "uuid": (pa.uuid(), UUID(int=2**127 + 1).bytes),
}
POINT = pa.struct([("x", pa.int32()), ("y", pa.string())])
NESTED = {
    "struct": (pa.struct([("point", POINT)]), {"point": {"x": 1, "y": None}}),
    "list": (pa.list_(POINT), [{"x": 1, "y": "a"}, None]),
    "map": (pa.map_(pa.string(), pa.list_(pa.int64())), [("a", [1, None]), ("b", None)]),
}


def table_of(path, values, **table):
    """A table with these columns, and for it a row of the values and a row of nulls."""
    schema = pa.schema([(name, type) for name, (type, _) in values.items()])
    rows = {name: [value, None] for name, (_, value) in values.items()}
    return IcebergTable(path / "t", schema, version=3, **table), rows


def edit_columns(table):
    """The current schema's JSON, for changes that the kit has no method for."""
    return table.metadata["schemas"][-1]["fields"]


@pytest.mark.parametrize("format", ["parquet", "avro"])
def test_every_type_comes_back_as_it_was_written(tmp_path, read, format):
    table, rows = table_of(tmp_path, VALUES | NESTED)
    table.append(rows, format=format)
    result = read(table)
    assert_same_rows(result, table.rows())
    assert result.select(list(VALUES)).schema.types == [type for type, _ in VALUES.values()]


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_every_parquet_codec_is_read(table, server, compression):
    table.append(orders(range(50)), compression=compression)
    assert_same_rows(server.do_get(table).read_all(), table.rows())


def test_an_identity_partition_value_of_any_type_fills_a_column_that_the_file_lacks(tmp_path, read):
    table, rows = table_of(tmp_path, {"id": (pa.int64(), 1), **VALUES}, partition_by=list(VALUES))
    for file in table.append(rows):
        write_parquet(file.path, file.rows.select(["id"]))
    assert_same_rows(read(table), table.rows())


def test_columns_come_in_the_order_asked_for(table, read):
    table.append(orders(range(3)))
    assert_same_rows(read(table, columns=["NOTE", "id"]), table.rows(columns=["note", "id"]))


@pytest.mark.parametrize("format", ["parquet", "avro"])
def test_columns_are_found_by_id_when_names_are_swapped_or_reused(table, read, format):
    table.append(orders([1]), format=format)
    for old, new in (("region", "spare"), ("note", "region"), ("spare", "note")):
        table.rename_column(old, new)
    table.drop_column("amount")
    table.add_column("amount", pa.float64())
    rows = read(table, "note = 'north' AND amount IS NULL", columns=["note", "region", "amount"])
    assert rows.to_pylist() == [{"note": "north", "region": "order 1 rev 0", "amount": None}]


@pytest.mark.parametrize("format", ["parquet", "avro"])
def test_struct_fields_evolve_by_id(tmp_path, read, format):
    table, rows = table_of(tmp_path, {"point": (POINT, {"x": 1, "y": "a"})})
    table.append(rows, format=format)
    table.promote_column("point.x", pa.int64())
    table.rename_column("point.x", "east")
    table.drop_column("point.y")
    table.add_column("point.y", pa.string(), default="new")
    assert read(table)["point"].to_pylist() == [{"east": 1, "y": "new"}, None]
    assert read(table, "point.y = 'new'", columns=["point.east"])[0].to_pylist() == [1]
    table.drop_column("point.east")
    assert read(table)["point"].to_pylist() == [{"y": "new"}, None]


def test_fields_inside_lists_and_maps_evolve_by_id(tmp_path, read):
    point = {"x": 1, "y": "a"}
    values = {"list": (pa.list_(POINT), [point, None]), "map": (pa.map_(pa.string(), POINT), [("k", point)])}
    table, rows = table_of(tmp_path, values)
    table.append(rows)
    for id, (column, part) in enumerate(zip(edit_columns(table), ("element", "value"), strict=True), 100):
        x, y = column["type"][part]["fields"]
        x |= {"name": "east", "type": "long"}
        y |= {"id": id}
    table.save()
    evolved = {"east": 1, "y": None}
    assert read(table).to_pylist() == [{"list": [evolved, None], "map": [("k", evolved)]}, {"list": None, "map": None}]


@pytest.mark.parametrize(
    ("old", "new", "value", "literal"),
    [
        (pa.int32(), pa.int64(), -5, "-5"),
        (pa.float32(), pa.float64(), 1.5, "1.5"),
        (pa.decimal128(5, 2), pa.decimal128(30, 2), Decimal("-1.25"), "-1.25"),
        (pa.date32(), pa.timestamp("us"), date(2020, 5, 1), "TIMESTAMP '2020-05-01 00:00:00'"),
        (pa.date32(), pa.timestamp("ns"), date(2020, 5, 1), "TIMESTAMP '2020-05-01 00:00:00'"),
    ],
    ids=str,
)
def test_a_promoted_column_is_widened_and_its_old_bounds_still_prune(tmp_path, read, cli, old, new, value, literal):
    table, rows = table_of(tmp_path, {"value": (old, value)})
    table.append(rows)
    table.promote_column("value", new)
    assert read(table, f"value = {literal}")["value"].combine_chunks() == pa.array([value], old).cast(new)
    assert cli.explain(table, where=f"value > {literal}")["tasks"] == 0


def test_a_date_too_late_for_nanoseconds_is_an_error(tmp_path, cli):
    table, rows = table_of(tmp_path, {"value": (pa.date32(), date(9999, 1, 1))})
    (data,) = table.append(rows)
    table.promote_column("value", pa.timestamp("ns"))
    assert data.uri in cli.error("scan", table)


def test_a_default_fills_older_files_before_the_filter_and_a_stored_null_stays(table, read):
    table.append(orders([0]))
    table.add_column("status", pa.string(), default="open")
    edit_columns(table)[-1]["write-default"] = "draft"
    table.append({"id": [1, 2], "status": [None, "paid"]})
    filters = ("status = 'open'", "status IS NULL", "status <> 'open'")
    assert [read(table, where)["id"].to_pylist() for where in filters] == [[0], [1], [2]]


def test_defaults_of_every_type_are_read(table, read):
    spelled = {
        "small_decimal": "-12.34",
        "large_decimal": "12345678901234567.0123456789",
        "date": "1969-07-20",
        "time": "23:59:59.999999",
        "timestamp": "9999-12-31T01:02:03.000004",
        "timestamptz": "1900-01-01T00:00:00+00:00",
        "timestamp_ns": "2023-11-14T22:13:20.123456789",
        "timestamptz_ns": "1969-12-31T23:59:59.999999999+00:00",
        "binary": "00FF",
        "fixed": "616263",
        "uuid": "80000000-0000-0000-0000-000000000001",
    }
    table.append(orders([0]))
    for name, (type, value) in VALUES.items():
        table.add_column(name, type, default=spelled.get(name, value))
    expected = pa.table({name: pa.array([value], type) for name, (type, value) in VALUES.items()})
    assert_same_rows(read(table, columns=list(VALUES)), expected)


def test_an_empty_struct_default_is_built_from_the_defaults_of_its_fields(table, read):
    table.append(orders([0]))
    table.add_column("point", POINT)
    point = edit_columns(table)[-1]
    point["initial-default"], point["type"]["fields"][0]["initial-default"] = {}, 4
    table.save()
    assert read(table, "point.x = 4")["point"].to_pylist() == [{"x": 4, "y": None}]


def test_a_name_mapping_finds_the_columns_of_a_file_without_ids(tmp_path, read):
    table, rows = table_of(tmp_path, {"id": (pa.int64(), 1), "point": (POINT, {"x": 2, "y": "a"})})
    (data,) = table.append(rows)
    point = pa.array([{"old_x": 2, "y": "unmapped"}, None])
    write_parquet(data.path, pa.table({"old.point": point, "old_id": [1, None]}))
    id, point, x = (fields.id_of(fields.find(table.schema, name)) for name in ("id", "point", "point.x"))
    mapping = [
        {"field-id": id, "names": ["id", "old_id"]},
        {"field-id": point, "names": ["old.point"], "fields": [{"field-id": x, "names": ["old_x"]}]},
    ]
    table.metadata["properties"]["schema.name-mapping.default"] = json.dumps(mapping)
    table.save()
    assert read(table).to_pylist() == [{"id": 1, "point": {"x": 2, "y": None}}, {"id": None, "point": None}]


def test_variant_and_geometry_come_as_stored_and_unknown_as_null(tmp_path, read):
    stored = {"metadata": b"\x01\x00\x00", "value": b"\x0c\x2a"}
    variant = pa.struct([pa.field(name, pa.binary(), nullable=False) for name in stored])
    table, _ = table_of(tmp_path, {"document": (pa.binary(), None), "place": (pa.binary(), None)})
    data = table.data_file({"document": [b""], "place": [b"\x01\x02"]})
    document = table.schema.field("document").with_type(variant)
    write_parquet(data.path, data.rows.set_column(0, document, pa.array([stored], variant)))
    data.record |= {"lower_bounds": None, "upper_bounds": None}
    table.add_column("later", pa.int32())
    for column, type in zip(edit_columns(table), ("variant", "geometry", "unknown"), strict=True):
        column["type"] = type
    table.commit(data)
    assert read(table).to_pylist() == [{"document": stored, "place": b"\x01\x02", "later": None}]


def test_a_file_whose_column_has_another_type_fails_the_scan(table, cli):
    (data,) = table.append(orders([1]))
    write_parquet(data.path, data.rows.set_column(0, table.schema.field("id").with_type(pa.string()), [["1"]]))
    assert data.uri in cli.error("scan", table)

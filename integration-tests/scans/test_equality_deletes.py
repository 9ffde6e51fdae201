"""Iceberg's equality delete files: their scope, and how keys are compared."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from testkit import IcebergTable, assert_same_rows, orders
from testkit.iceberg_model import EQUALITY_DELETES
from testkit.parquet import write_parquet

NAN = float("nan")


def keyed(path, key_type, keys, **table):
    """A table whose row `id` has the key `keys[id]`."""
    table = IcebergTable(path / "t", pa.schema([("id", pa.int64()), ("key", key_type)]), **table)
    table.append({"id": range(len(keys)), "key": keys})
    return table


@pytest.mark.parametrize("format", ["parquet", "avro"])
def test_deletes_reach_older_data_only(table, live_ids, format):
    table.append(orders([1, 2]))
    table.commit(table.data_file(orders([3, 4])), table.equality_deletes({"id": [1, 3, 5]}, format=format))
    table.append(orders([5]))
    assert live_ids(table) == [2, 3, 4, 5]


def test_one_key_deletes_every_row_that_has_it(table, live_ids):
    table.append(orders(range(8)))
    table.commit(table.equality_deletes({"region": ["east", "west"]}))
    assert live_ids(table) == [1, 2, 5, 6]


def test_a_rewritten_file_keeps_its_older_data_sequence_number(table, live_ids):
    (old,) = table.append(orders(range(3)))
    table.commit(table.equality_deletes({"id": [1]}))
    table.commit(table.data_file(orders(range(3))), remove=[old], operation="replace", data_sequence=1)
    assert live_ids(table) == [0, 2]


def test_data_from_version_1_is_older_than_every_delete(tmp_path, live_ids):
    table = IcebergTable(tmp_path / "t", version=1)
    table.append(orders(range(3)))
    table.upgrade(2)
    table.commit(table.equality_deletes({"id": [1]}))
    assert live_ids(table) == [0, 2]


def test_a_partitions_deletes_leave_the_same_key_in_other_partitions(tmp_path, live_ids):
    table = IcebergTable(tmp_path / "t", partition_by=["region"])
    east, _ = table.append(orders([1, 2], region="east"), orders([1, 2], region="west"))
    table.commit(table.equality_deletes({"id": [1]}, beside=east))
    assert live_ids(table) == [1, 2, 2]


def test_equal_tuples_of_different_specs_are_different_partitions(tmp_path, live_ids):
    table = IcebergTable(tmp_path / "t", partition_by=["region"])
    (old,) = table.append(orders([1, 2], region="east"))
    table.partition_by("truncate[4](region)")
    (new,) = table.append(orders([1, 3], region="east"))
    assert old.partition == new.partition
    table.commit(table.equality_deletes({"id": [1, 2]}, beside=new))
    assert live_ids(table) == [1, 2, 3]


@pytest.mark.parametrize("spec", [[], ["void(region)"]], ids=["no fields", "void fields"])
def test_deletes_of_an_unpartitioned_spec_are_global_and_survive_a_partition_filter(tmp_path, read, live_ids, spec):
    table = IcebergTable(tmp_path / "t", partition_by=["region"])
    table.append(orders(range(8)))
    table.partition_by(*spec)
    table.commit(table.equality_deletes({"id": [0, 1]}, beside=table.data_file(orders([0]))))
    assert live_ids(table) == [2, 3, 4, 5, 6, 7]
    assert read(table, "region = 'east'")["id"].to_pylist() == [4]


def test_float_partitions_compare_by_bits_and_null_equals_null(tmp_path, live_ids):
    table = keyed(tmp_path, pa.float64(), [NAN, 0.0, -0.0, None], partition_by=["key"])
    nan, _, negative_zero, null = table.files()
    table.commit(*(table.equality_deletes({"id": range(4)}, beside=file) for file in (nan, negative_zero, null)))
    assert live_ids(table) == [1]


def test_a_partition_is_the_same_after_its_column_is_promoted(tmp_path, live_ids):
    table = keyed(tmp_path, pa.int32(), [7, 7, 8], partition_by=["key"])
    table.promote_column("key", pa.int64())
    table.commit(table.equality_deletes({"id": [0, 2]}, beside=table.data_file({"id": [0], "key": [7]})))
    assert live_ids(table) == [1, 2]


@pytest.mark.parametrize(("key_type", "zero", "other"), [(pa.int64(), 0, 1), (pa.string(), "", "a")], ids=str)
def test_null_matches_null_and_nothing_else(tmp_path, live_ids, key_type, zero, other):
    table = keyed(tmp_path, key_type, [None, zero, other])
    without_null = table.commit(table.equality_deletes({"key": [zero]}))
    table.commit(table.equality_deletes({"key": [None]}), remove=table.files(EQUALITY_DELETES))
    assert (live_ids(table, without_null), live_ids(table)) == ([0, 2], [1, 2])


def test_a_null_key_is_found_although_the_bounds_are_disjoint(tmp_path, live_ids):
    table = keyed(tmp_path, pa.int64(), [1, None, 2])
    deletes = table.equality_deletes({"key": [100, None]})
    deletes.record["null_value_counts"] = None
    table.commit(deletes)
    assert live_ids(table) == [0, 2]


def test_a_composite_key_matches_only_as_a_whole(tmp_path, live_ids):
    table = IcebergTable(tmp_path / "t", pa.schema([("id", pa.int64()), ("a", pa.string()), ("b", pa.string())]))
    table.append({"id": range(5), "a": ["ab", "a", "ab", None, "x"], "b": ["c", "bc", "y", "x", None]})
    table.commit(table.equality_deletes({"a": ["ab", None, "z"], "b": ["c", "x", "y"]}))
    assert live_ids(table) == [1, 2, 4]


@pytest.mark.parametrize("format", ["parquet", "avro"])
@pytest.mark.parametrize(
    ("key_type", "keys"),
    [
        (pa.bool_(), [True, False]),
        (pa.int32(), [-(2**31), 2**31 - 1]),
        (pa.int64(), [-1, 2**32 - 1]),
        (pa.float32(), [NAN, 1.5]),
        (pa.float64(), [-0.0, 0.0]),
        (pa.decimal128(9, 2), [Decimal("-1.50"), Decimal("1.50")]),
        (pa.decimal128(38, 0), [Decimal(2**64 + 1), Decimal(1)]),
        (pa.date32(), [date(1969, 12, 31), date(1970, 1, 1)]),
        (pa.time64("us"), [time(1, 2, 3, 4), time(1, 2, 3, 5)]),
        (pa.timestamp("us", "UTC"), [datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 1, 0, 0, 0, 1, UTC)]),
        (pa.timestamp("ns"), [1, 2]),
        (pa.string(), ["a long key that differs at its end: 1", "a long key that differs at its end: 2"]),
        (pa.binary(), [b"\0", b"\0\0"]),
        (pa.binary(3), [b"abc", b"abd"]),
        (pa.uuid(), [b"\xff" * 16, b"\xff" * 15 + b"\0"]),
    ],
    ids=lambda value: str(value) if isinstance(value, pa.DataType) else "",
)
def test_every_primitive_type_can_be_a_key(tmp_path, server, key_type, keys, format):
    table = keyed(tmp_path, key_type, [*keys, None], version=3)
    table.commit(table.equality_deletes({"key": keys[:1]}, format=format))
    assert server.do_get(table).read_all()["id"].to_pylist() == [1, 2]


def test_files_with_different_key_sets_all_apply(table, live_ids):
    table.append(orders(range(8)))
    table.commit(table.equality_deletes({"id": [0]}), table.equality_deletes({"region": ["west"]}))
    table.commit(table.equality_deletes({"id": [1], "region": ["north"]}))
    table.commit(table.equality_deletes({"region": ["south", "south"], "id": [2, 4]}))
    assert live_ids(table) == [4, 5, 6]


def test_cached_deletes_do_not_depend_on_the_projection_of_the_scan_that_loaded_them(table, server):
    table.append(orders(range(8)))
    table.commit(table.equality_deletes({"region": ["east", "north"], "id": [0, 1]}))
    for columns in (["region", "id"], ["id", "region"], ["amount"], ["note", "id"]):
        assert_same_rows(server.do_get(table, columns=columns).read_all(), table.rows(columns=columns))


def test_a_filter_on_another_column_does_not_prune_a_delete_file_that_stores_the_new_row(table, read):
    old, new = orders([1]), orders([1], revision=1)
    table.append(old)
    table.commit(table.data_file(new), table.equality_deletes(new, keys=["id"]))
    assert len(read(table, f"amount = {old['amount'][0]}")) == 0
    assert len(read(table, f"amount = {new['amount'][0]}")) == 1


@pytest.mark.parametrize(
    "where", ["id = 5 OR region = 'north'", "NOT (id = 2 AND region = 'south')", "note IS NOT NULL"]
)
def test_a_filter_that_mixes_keys_with_other_columns_keeps_the_deletes(table, read, where):
    table.append(orders([1, 5]))
    table.commit(table.equality_deletes({"id": [1]}))
    assert read(table, where)["id"].to_pylist() == [5]


def test_promoted_keys_are_widened_and_never_narrowed(tmp_path, live_ids):
    table = keyed(tmp_path, pa.int32(), [0, 1, 2, None])
    narrow = table.commit(table.equality_deletes({"key": [1, None]}))
    assert live_ids(table, narrow) == [0, 2]
    table.promote_column("key", pa.int64())
    table.commit(table.data_file({"id": [4, 5], "key": [2**32, 2**32 + 1]}), data_sequence=1)
    table.commit(table.equality_deletes({"key": [2**32 + 2]}))
    assert live_ids(table) == [0, 2, 4, 5]


def test_a_dropped_key_column_still_deletes_and_a_new_one_of_its_name_is_unrelated(table, live_ids):
    table.append(orders(range(4)))
    table.commit(table.equality_deletes({"region": ["east"]}))
    table.drop_column("region")
    assert live_ids(table) == [1, 2, 3]
    table.add_column("region", pa.string())
    table.commit(table.equality_deletes({"region": ["north"]}))
    assert live_ids(table) == [1, 2, 3]


@pytest.mark.parametrize("default", [None, 7])
def test_a_file_older_than_its_key_column_has_the_default_as_its_key(tmp_path, live_ids, default):
    table = IcebergTable(tmp_path / "t", version=3)
    table.append(orders([0]))
    table.add_column("key", pa.int32(), default)
    table.append({"id": [1], "key": [8]})
    missed = table.commit(table.equality_deletes({"key": [7 if default is None else None]}))
    table.commit(table.equality_deletes({"key": [default]}))
    assert (live_ids(table, missed), live_ids(table)) == ([0, 1], [1])


def test_a_key_that_the_file_does_not_store_is_its_partition_value(tmp_path, live_ids):
    table = IcebergTable(tmp_path / "t", partition_by=["region"])
    for file in table.append(orders(range(4))):
        write_parquet(file.path, file.rows.drop_columns("region"))
    table.commit(table.equality_deletes({"region": ["north", None]}))
    assert live_ids(table) == [0, 2, 3]


def test_a_nested_key_may_also_be_selected_and_filtered_and_a_null_parent_makes_it_null(tmp_path, read, live_ids):
    keys = [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}, {"a": None, "b": "z"}, None, {"a": 0, "b": "w"}]
    table = keyed(tmp_path, pa.struct([("a", pa.int32()), ("b", pa.string())]), keys)
    table.commit(table.equality_deletes({"key": [{"a": 1, "b": "other"}, {"a": None}]}, keys=["key.a"]))
    assert live_ids(table) == [1, 4]
    assert read(table, "key.a > 0", columns=["key"]).to_pylist() == [{"key": keys[1]}]
    assert read(table, "key.b <> 'y'", columns=["id"]).to_pylist() == [{"id": 4}]


def test_a_delete_file_that_lacks_a_key_column_fails_the_scan(table, cli):
    table.append(orders(range(8)))
    deletes = table.equality_deletes({"id": [3], "note": [None]})
    write_parquet(deletes.path, deletes.rows.drop_columns("note"))
    table.commit(deletes)
    assert f"equality delete file {deletes.uri}" in cli.error("scan", table)


def test_a_delete_file_much_longer_than_a_batch_leaves_exactly_the_other_rows(tmp_path, read):
    table, kept = keyed(tmp_path, pa.int64(), range(50_000)), [0, 8191, 8192, 30_000, 49_999]
    table.commit(table.equality_deletes({"key": [key for key in range(50_000) if key not in kept]}))
    assert read(table)["id"].to_pylist() == kept


def test_hundreds_of_upserts_leave_the_newest_revision_and_read_each_delete_file_once(tmp_path, cli):
    table, newest = keyed(tmp_path, pa.int64(), [0] * 500), dict.fromkeys(range(500), 0)
    for revision in range(1, 201):
        ids = [(revision * 37 + step * 11) % 500 for step in range(40)]
        table.upsert({"id": ids, "key": [revision] * 40})
        newest |= dict.fromkeys(ids, revision)

    result = cli.scan(table)

    assert sorted(zip(*result.rows.to_pydict().values(), strict=True)) == sorted(newest.items())
    assert result.stats["delete_files_read"] == 200
    assert result.stats["delete_bytes_read"] <= sum(file.path.stat().st_size for file in table.files(EQUALITY_DELETES))

"""Iceberg's position delete files: which data files they reach, and which rows."""

import pyarrow as pa
import pytest

from testkit import IcebergTable, assert_same_rows, orders
from testkit.iceberg import POSITIONS
from testkit.parquet import write_parquet

FILE_PATH = 2147483546


@pytest.mark.parametrize("data_format", ["parquet", "avro"])
@pytest.mark.parametrize("delete_format", ["parquet", "avro"])
def test_a_shared_file_deletes_only_each_data_files_own_positions(table, live_ids, data_format, delete_format):
    a, b, c = table.append(orders(range(4)), orders(range(10, 14)), orders(range(20, 24)), format=data_format)
    table.commit(table.position_deletes({a: [0], b: [1, 2], c: [3]}, format=delete_format))
    assert live_ids(table) == [1, 2, 3, 10, 13, 20, 21, 22]


def test_repeated_and_unordered_positions_do_no_harm(table, live_ids):
    (data,) = table.append(orders(range(6)))
    table.commit(table.position_deletes({data: [4, 1, 4, 1]}), table.position_deletes({data: [1, 0]}))
    assert live_ids(table) == [2, 3, 5]


@pytest.mark.parametrize("layout", [{}, {"row_group_size": 2}, {"page_rows": 2}], ids=str)
def test_paths_need_not_be_sorted(table, live_ids, layout):
    a, b = table.append(orders(range(4)), orders(range(10, 14)))
    deletes = table.position_deletes({a: [0, 1, 2], b: [1, 2, 3]})
    write_parquet(deletes.path, deletes.rows.take([5, 0, 3, 1, 4, 2]), **layout)
    deletes.record["file_size_in_bytes"] = deletes.path.stat().st_size
    table.commit(deletes)
    assert live_ids(table) == [3, 10]


def test_deletes_reach_data_of_the_same_commit_but_not_of_a_later_one(table, live_ids):
    same, later = table.data_file(orders(range(3))), table.data_file(orders(range(10, 13)))
    table.commit(same, table.position_deletes({same: [0], later: [0]}))
    table.commit(later)
    assert live_ids(table) == [1, 2, 10, 11, 12]


def test_a_file_listed_for_one_partition_does_not_reach_another_that_it_mentions(tmp_path, live_ids):
    table = IcebergTable(tmp_path / "t", partition_by=["region"])
    east, west = table.append(orders(range(3), region="east"), orders(range(10, 13), region="west"))
    table.commit(table.position_deletes({east: [0], west: [0]}))
    assert live_ids(table) == [1, 2, 10, 11, 12]


def test_a_referenced_data_file_limits_what_a_file_reaches(table, read):
    a, b = table.append(orders(range(3)), orders(range(10, 13)))
    deletes = table.position_deletes({a: [0], b: [0]})
    deletes.record["referenced_data_file"] = a.uri
    table.commit(deletes)
    assert sorted(read(table)["id"].to_pylist()) == [1, 2, 10, 11, 12]


def test_deletes_of_a_data_file_that_is_gone_are_harmless(table, live_ids):
    a, b = table.append(orders(range(3)), orders(range(10, 13)))
    table.delete({a: [0], b: [1]})
    table.commit(remove=[a])
    assert live_ids(table) == [10, 12]


def test_a_removed_delete_file_no_longer_applies(table, live_ids):
    (data,) = table.append(orders(range(3)))
    first, second = table.position_deletes({data: [0]}), table.position_deletes({data: [1]})
    before = table.commit(first, second)
    table.commit(remove=[first])
    assert (live_ids(table, before), live_ids(table)) == ([2], [0, 2])


def test_a_file_may_lose_every_row(table, live_ids):
    a, _ = table.append(orders(range(3)), orders([10]))
    table.delete({a: range(3)})
    assert live_ids(table) == [10]


@pytest.mark.parametrize(
    "bounds",
    [
        pytest.param(lambda lower, upper: (upper, lower), id="inverted"),
        pytest.param(lambda lower, upper: (None, None), id="missing"),
        pytest.param(lambda lower, upper: (lower, None), id="lower only"),
        pytest.param(lambda lower, upper: (lower[:3], upper[:2] + bytes([upper[2] + 1])), id="shortened"),
    ],
)
def test_doubtful_path_bounds_do_not_hide_a_delete_file(table, live_ids, bounds):
    a, b = table.append(orders(range(3)), orders(range(10, 13)))
    deletes = table.position_deletes({a: [0], b: [1]})
    for name, bound in zip(("lower_bounds", "upper_bounds"), bounds(a.uri.encode(), b.uri.encode()), strict=True):
        deletes.record[name] = {FILE_PATH: bound} if bound else None
    table.commit(deletes)
    assert live_ids(table) == [1, 2, 10, 12]


@pytest.mark.parametrize("error", [-100, 100, 10**9])
def test_a_stale_file_size_is_corrected(table, live_ids, error):
    data = table.data_file(orders(range(3)))
    deletes = table.position_deletes({data: [1]})
    for file in (data, deletes):
        file.record["file_size_in_bytes"] += error
    table.commit(data, deletes)
    assert live_ids(table) == [0, 2]


@pytest.mark.parametrize("prefix", ["file:", "file://"])
def test_a_path_with_a_scheme_names_the_same_file_as_one_without(table, read, prefix):
    (data,) = table.append(orders(range(2)))
    data.uri = prefix + data.uri
    table.commit(table.position_deletes({data: [0]}))
    assert read(table)["id"].to_pylist() == [1]


def test_the_same_key_in_another_bucket_is_another_file(on_s3, s3_cli):
    table = IcebergTable(**on_s3)
    (data,) = table.append(orders(range(2)))
    data.uri = data.uri.replace("s3://lake/", "s3://pond/")
    table.commit(table.position_deletes({data: [0]}))
    assert s3_cli.scan(table).rows["id"].to_pylist() == [0, 1]


@pytest.mark.parametrize("where", [None, "id >= 750", "id BETWEEN 230 AND 260 OR id > 900", "region = 'west'"])
@pytest.mark.parametrize("version", [2, 3])
def test_positions_stay_physical_under_splits_skipped_row_groups_and_small_batches(tmp_path, cli, version, where):
    table = IcebergTable(tmp_path / "t", version=version)
    (data,) = table.append(orders(range(1000)), row_group_size=100, page_rows=25)
    table.delete({data: range(0, 1000, 3)})
    wanted = {
        None: range(1000),
        "id >= 750": range(750, 1000),
        "id BETWEEN 230 AND 260 OR id > 900": [*range(230, 261), *range(901, 1000)],
        "region = 'west'": range(3, 1000, 4),
    }[where]

    result = cli.tuned(task_bytes=8000, batch_rows=16).scan(table, where=where, columns=["id", "_pos"])

    assert result.rows["id"].to_pylist() == result.rows["_pos"].to_pylist() == [id for id in wanted if id % 3]
    assert where or result.stats["tasks"] > 2


def test_deletes_stay_with_their_file_when_a_filter_prunes_another(table, read):
    _, b, _ = table.append(orders(range(3)), orders(range(10, 13)), orders(range(20, 23)))
    table.delete({b: [0]})
    assert sorted(read(table, "id >= 10")["id"].to_pylist()) == [11, 12, 20, 21, 22]


def test_small_files_share_a_batch_and_keep_their_own_deletes_and_partition_values(tmp_path, cli):
    table = IcebergTable(tmp_path / "t", partition_by=["region"])
    files = table.append(*(orders(range(start, start + 20)) for start in range(0, 200, 20)))
    for file in files:
        write_parquet(file.path, file.rows.drop_columns("region"))
    table.delete({file: [index % 5] for index, file in enumerate(files)})

    rows = cli.scan(table).rows

    assert_same_rows(rows, table.rows())
    assert len(rows.to_batches()) < len(files) / 2


@pytest.mark.parametrize(
    "rows", [{"pos": [-1]}, {"pos": [None]}, {"file_path": [None]}], ids=["negative", "null position", "null path"]
)
def test_a_row_that_names_no_position_fails_the_scan(table, cli, rows):
    (data,) = table.append(orders(range(3)))
    deletes = table.position_deletes({data: [0]})
    ((name, values),) = rows.items()
    field = POSITIONS.field(name).with_nullable(True)
    write_parquet(
        deletes.path, deletes.rows.set_column(POSITIONS.get_field_index(name), field, pa.array(values, field.type))
    )
    table.commit(deletes)
    assert f"position delete file {deletes.uri}" in cli.error("scan", table)

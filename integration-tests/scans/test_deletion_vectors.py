"""Iceberg's deletion vectors, alone and beside the older kinds of delete."""

import pytest

from testkit import IcebergTable, iceberg_orders, orders, vectors


@pytest.fixture
def table(tmp_path):
    return IcebergTable(tmp_path / "orders", version=3)


def test_vectors_that_share_a_puffin_file_each_reach_their_own_data_file(table, live_ids):
    a, b, c = table.append(orders(range(3)), orders(range(10, 13)), orders(range(20, 23)))
    table.delete({a: [0], b: [1], c: [2]})
    assert live_ids(table) == [1, 2, 10, 12, 20, 21]


def test_a_replaced_vector_still_serves_its_own_snapshot(table, live_ids):
    a, b = table.append(orders(range(3)), orders(range(10, 13)))
    first = table.delete({a: [0], b: [0]})
    table.delete({a: [2]})
    assert (live_ids(table), live_ids(table, first)) == ([1, 11, 12], [1, 2, 11, 12])


def test_a_vector_reaches_data_of_the_same_commit(table, live_ids):
    data = table.data_file(orders(range(3)))
    table.commit(data, *table.vectors({data: [1]}))
    assert live_ids(table) == [0, 2]


def test_a_vector_replaces_position_files_for_its_own_data_file_only(tmp_path, live_ids):
    table = IcebergTable(tmp_path / "t")
    a, b = table.append(orders(range(4)), orders(range(10, 14)))
    table.delete({a: [0], b: [0]})
    table.commit(table.equality_deletes({"id": [3, 13]}))
    table.upgrade(3)
    table.commit(*table.vectors({a: [1]}))
    assert live_ids(table) == [0, 2, 11, 12]


@pytest.mark.parametrize("partition_by", [[], ["region"], ["bucket[3](id)", "hour(placed_at)"]], ids=str)
def test_all_three_kinds_apply_together_at_every_snapshot(tmp_path, live_ids, partition_by):
    table = iceberg_orders(tmp_path / "t", partition_by=partition_by)
    assert [len(live_ids(table, snapshot)) for snapshot in table.snapshots] == [400, 360, 360, 340]


def test_array_bitmap_and_run_containers_are_read_and_rows_past_the_last_bit_are_live(table, cli):
    (data,) = table.append({"id": range(200_000)})
    deleted = {5, *range(65_536, 90_000, 2), *range(131_072, 190_000)}
    table.delete({data: deleted})
    ids = cli.scan(table, columns=["id"]).rows["id"].to_pylist()
    assert ids == [id for id in range(200_000) if id not in deleted]


def test_a_bare_vector_needs_no_puffin_container(table, live_ids):
    (data,) = table.append(orders(range(3)))
    (vector,) = table.vectors({data: [1]})
    size = vector.path.write_bytes(vectors.encode([1]))
    vector.record |= {"content_offset": 0, "file_size_in_bytes": size}
    table.commit(vector)
    assert live_ids(table) == [0, 2]


def test_two_vectors_for_one_data_file_fail_the_scan(table, cli):
    (data,) = table.append(orders(range(3)))
    table.commit(*table.vectors({data: [0]}), *table.vectors({data: [1]}))
    assert data.uri in cli.error("scan", table)


def test_a_vector_older_than_its_data_file_fails_the_scan(table, cli):
    data = table.data_file(orders(range(3)))
    table.commit(*table.vectors({data: [0]}))
    table.commit(data)
    assert data.uri in cli.error("scan", table)


def test_a_vector_in_another_partition_than_its_data_file_fails_the_scan(tmp_path, cli):
    table = IcebergTable(tmp_path / "t", version=3, partition_by=["region"])
    east, north = table.append(orders([0, 1]))
    (vector,) = table.vectors({east: [0]})
    vector.partition = north.partition
    table.commit(vector)
    assert east.uri in cli.error("scan", table)


@pytest.mark.parametrize(
    ("positions", "claim"),
    [
        pytest.param([3], {}, id="position past the end"),
        pytest.param([2**32], {}, id="position of 33 bits"),
        pytest.param([0], {"record_count": 2}, id="wrong cardinality"),
        pytest.param([0], {"content_offset": 5}, id="wrong offset"),
        pytest.param([0], {"content_offset": -1}, id="negative offset"),
        pytest.param([0], {"content_size_in_bytes": 2**62}, id="huge length"),
        pytest.param([0], {"content_size_in_bytes": None}, id="no length"),
        pytest.param([0], {"referenced_data_file": None}, id="no data file"),
    ],
)
def test_a_vector_that_contradicts_the_table_fails_the_scan(table, cli, positions, claim):
    (data,) = table.append(orders(range(3)))
    (vector,) = table.vectors({data: positions})
    vector.record |= claim
    table.commit(vector)
    assert vector.uri in cli.error("scan", table)

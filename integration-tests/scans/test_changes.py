"""`scanfleet changes`: the rows that each commit inserted and deleted."""

import json

import pyarrow as pa
import pytest

from testkit import DeltaTable, IcebergTable, orders
from testkit.iceberg_model import EQUALITY_DELETES, POSITION_DELETES

KINDS = {
    "positions": IcebergTable,
    "vectors": lambda **location: IcebergTable(version=3, **location),
    "delta": DeltaTable,
}


def head(table):
    return len(table.versions) - 1 if isinstance(table, DeltaTable) else table.head().id


@pytest.fixture(params=KINDS)
def any_table(request, tmp_path):
    return KINDS[request.param](path=tmp_path / "t")


@pytest.fixture
def changes(cli, server):
    """Returns (commit, change type, id) for each row, in order."""

    def changes(table, start, **flags):
        rows = cli.read("changes", table, from_=start, **flags).rows
        assert server.cli.read("changes", table, from_=start, **flags).rows == rows
        assert rows.column_names[-2:] == ["_change_type", "_commit_snapshot_id"]
        return [(row["_commit_snapshot_id"], row["_change_type"], row["id"]) for row in rows.to_pylist()]

    return changes


def test_each_commit_yields_its_own_rows_in_order(any_table, changes):
    table = any_table
    (old,) = table.append(orders(range(5)))
    start, first = head(table), table.delete({old: [0]})
    (new,) = table.append(orders([10, 11]))
    appended, second = head(table), table.delete({old: [0, 3]})
    dropped = table.commit(remove=[new])
    expected = [
        (first, "delete", 0),
        (appended, "insert", 10),
        (appended, "insert", 11),
        (second, "delete", 3),
        (dropped, "delete", 10),
        (dropped, "delete", 11),
    ]
    assert changes(table, start) == expected
    assert changes(table, first, to=second) == expected[1:4]
    assert changes(table, dropped) == []


def test_a_removed_file_yields_only_the_rows_that_were_live(any_table, changes):
    (data,) = any_table.append(orders(range(3)))
    start = any_table.delete({data: [1]})
    dropped = any_table.commit(remove=[data])
    assert changes(any_table, start) == [(dropped, "delete", 0), (dropped, "delete", 2)]


def test_a_compaction_yields_nothing_and_later_deletes_find_the_moved_rows(any_table, changes):
    a, _ = any_table.append(orders([0, 1]), orders([2]))
    start = any_table.delete({a: [0]})
    any_table.compact()
    assert changes(any_table, start) == []
    (compacted,) = any_table.files()
    deleted = any_table.delete({compacted: [compacted.rows["id"].to_pylist().index(1)]})
    assert changes(any_table, start) == [(deleted, "delete", 1)]


def test_rows_past_the_end_of_a_mask_are_not_changes(any_table, cli):
    (data,) = any_table.append(orders(range(300)), row_group_size=100)
    start = head(any_table)
    any_table.delete({data: [3, 120]})
    for batch_rows in (1, 7, 100):
        rows = cli.tuned(batch_rows=batch_rows, task_bytes=4000).read("changes", any_table, from_=start).rows
        assert rows["id"].to_pylist() == [3, 120]


def test_an_upsert_deletes_the_old_row_and_then_inserts_the_new(table, cli):
    table.append(orders(range(3)))
    start = table.upsert(orders([1], revision=1))
    table.upsert(orders([1, 5], revision=2))
    rows = cli.read("changes", table, from_=start, columns=["note"]).rows
    assert list(zip(*rows.select([1, 0]).to_pydict().values(), strict=True)) == [
        ("delete", "order 1 rev 1"),
        ("insert", "order 1 rev 2"),
        ("insert", "order 5 rev 2"),
    ]


def test_a_row_inserted_and_deleted_by_one_commit_is_no_change(table, changes):
    table.append(orders([0]))
    start, data = table.head().id, table.data_file(orders([1, 2]))
    commit = table.commit(data, table.position_deletes({data: [0]}))
    assert changes(table, start) == [(commit, "insert", 2)]


def test_turning_other_deletes_into_a_vector_is_no_change(table, changes):
    (data,) = table.append(orders(range(4)))
    table.delete({data: [0]})
    start = table.commit(table.equality_deletes({"id": [1]}))
    table.upgrade(3)
    commit = table.commit(*table.vectors({data: [0, 1, 2]}), remove=table.files(EQUALITY_DELETES))
    assert changes(table, start) == [(commit, "delete", 2)]


def test_a_delete_that_is_taken_back_inserts_its_rows_again(any_table, changes):
    table = any_table
    (data,) = table.append(orders(range(3)))
    start = table.delete({data: [1]})
    if isinstance(table, DeltaTable):
        restored = table.commit(data, remove=[data], operation="RESTORE")
    else:
        restored = table.commit(remove=table.files(POSITION_DELETES), operation="overwrite")
    assert changes(table, start) == [(restored, "insert", 1)]


def test_columns_a_filter_and_a_limit_apply_as_in_a_scan(table, changes, server):
    table.append(orders(range(10)))
    start = table.head().id
    commit = table.upsert(orders(range(10), revision=1))
    assert changes(table, start, where="id > 7", columns=["id"], limit=3) == [
        (commit, "delete", 8),
        (commit, "delete", 9),
        (commit, "insert", 8),
    ]
    assert changes(table, start, where="_change_type = 'insert' AND id = 2") == [(commit, "insert", 2)]
    assert server.do_get(table, changes_from=start, count=True).read_all()[0].to_pylist() == [20]


def test_all_commits_come_in_the_last_ones_schema(table, cli):
    table.append(orders([0]))
    start = table.head().id
    table.append(orders([1]))
    table.rename_column("note", "comment")
    table.add_column("extra", pa.int32())
    table.append({"id": [2], "extra": [7]})
    rows = cli.read("changes", table, from_=start).rows
    assert rows.select(["comment", "extra"]).to_pydict() == {"comment": ["order 1 rev 0", None], "extra": [None, 7]}


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_files_that_a_commit_touched_are_read(on_s3, s3, s3_cli, kind):
    table = KINDS[kind](**on_s3)
    files = table.append(*(orders([id, id + 1]) for id in range(0, 20, 2)))
    start = table.delete({file: [0] for file in files[:5]})
    table.delete({files[7]: [1]})
    (new,) = table.append(orders([50]))

    assert s3_cli.read("changes", table, from_=start).rows["id"].to_pylist() == [15, 50]
    assert s3.paths(r"data\.parquet|part-") == {file.uri.removeprefix("s3://") for file in (files[7], new)}


def test_an_upsert_reads_only_the_files_whose_keys_it_can_reach(on_s3, s3, s3_cli):
    table = IcebergTable(**on_s3)
    files = table.append(*(orders([id, id + 1]) for id in range(0, 20, 2)))
    start = table.head().id
    table.commit(table.equality_deletes({"id": [5]}))
    assert s3_cli.read("changes", table, from_=start).rows["id"].to_pylist() == [5]
    assert s3.paths(r"data\.parquet") == {files[2].uri.removeprefix("s3://")}


def test_an_append_reads_no_older_manifest(on_s3, s3, s3_cli):
    table = IcebergTable(**on_s3)
    for id in range(5):
        table.append(orders([id]))
    assert s3_cli.read("changes", table, from_=table.head().parent).rows["id"].to_pylist() == [4]
    assert len(s3.paths("manifest.avro")) == 1


def test_an_expired_unrelated_or_later_start_is_refused(table, cli):
    first, second, third = (table.commit(table.data_file(orders([id]))) for id in range(3))
    table.set_ref("audit", second)
    branched = table.commit(table.data_file(orders([9])), branch="audit")
    assert "ancestor" in cli.error("changes", table, from_=branched)
    assert "ancestor" in cli.error("changes", table, from_=third, to=first)
    table.expire(second)
    assert "expired" in cli.error("changes", table, from_=first)
    assert str(second) in cli.error("changes", table, from_=second)


def test_a_delta_version_whose_log_is_gone_is_refused(tmp_path, cli):
    table = DeltaTable(tmp_path / "t")
    for id in range(3):
        table.append(orders([id]))
    table.checkpoint()
    for version in range(3):
        table.log_path(version).unlink()
    assert "version" in cli.error("changes", table, from_=1)
    cli.error("changes", table, from_=4)


def test_changes_across_new_partition_columns_are_refused(tmp_path, cli):
    table = DeltaTable(tmp_path / "t")
    table.append(orders(range(3)))
    commits = sorted((tmp_path / "t" / "_delta_log").glob("*.json"))
    actions = [json.loads(line) for commit in commits for line in commit.read_text().splitlines()]
    metadata = next(action["metaData"] for action in actions if "metaData" in action) | {"partitionColumns": ["id"]}
    removed = [{"remove": action["add"]} for action in actions if "add" in action]
    overwrite = commits[0].with_name(f"{len(commits):020}.json")
    overwrite.write_text("\n".join(map(json.dumps, [{"metaData": metadata}, *removed])))
    assert "changes the table's partition columns" in cli.error("changes", table, f"--from={len(commits) - 1}")

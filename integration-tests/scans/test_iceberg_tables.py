"""Finding an Iceberg table's metadata and snapshots, and refusing what cannot be read."""

import gzip
import json
import shutil
from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
import pytest

from testkit import IcebergTable, assert_same_rows, iceberg_orders, orders


def time_of(snapshot, plus_ms=0, zone=UTC):
    return (datetime.fromtimestamp(snapshot.timestamp_ms // 1000, zone) + timedelta(milliseconds=plus_ms)).isoformat()


@pytest.fixture
def history(table):
    """Three snapshots, of one, two and three rows."""
    for id in range(3):
        table.append(orders([id]))
    return list(table.snapshots.values())


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_format_version_is_read_and_removed_files_are_not(tmp_path, live_ids, version):
    table = IcebergTable(tmp_path / "t", version=version, partition_by=["region"])
    east, *_ = table.append(orders(range(8)))
    table.commit(remove=[east])
    assert live_ids(table) == [1, 2, 3, 5, 6, 7]


@pytest.mark.parametrize("current", [{}, {"current-snapshot-id": -1}, {"current-snapshot-id": None}], ids=str)
def test_a_table_without_a_snapshot_has_its_columns_and_no_rows(table, read, current):
    table.metadata |= current
    table.save()
    rows = read(table)
    assert (rows.column_names, len(rows)) == (table.schema.names, 0)


def test_a_table_is_named_by_directory_url_or_metadata_file(table, read):
    table.append(orders([0]))
    older = table.metadata_path
    table.append(orders([1]))
    names = [table.path, f"{table.path}/", table.path.as_uri(), f"file:{table.path}", table.metadata_path, older]
    assert [len(read(name)) for name in names] == [2, 2, 2, 2, 2, 1]


@pytest.mark.parametrize("hint", ["{number}\n", "v{number}", None], ids=["newline", "file stem", "absent"])
def test_the_version_hint_may_take_several_forms(table, read, hint):
    table.append(orders([0]))
    path = table.path / "metadata" / "version-hint.text"
    path.write_text(hint.format(number=path.read_text())) if hint else path.unlink()
    assert len(read(table)) == 1


def test_without_a_hint_two_newest_metadata_files_are_listed_and_neither_is_guessed(table, cli):
    metadata = table.path / "metadata"
    (metadata / "version-hint.text").unlink()
    shutil.copy(table.metadata_path, metadata / "00007-aaaa.metadata.json")
    shutil.copy(table.metadata_path, metadata / "00007-bbbb.metadata.json")
    message = cli.error("scan", table)
    assert "00007-aaaa.metadata.json" in message and "00007-bbbb.metadata.json" in message


def test_compressed_metadata_is_read(table, read):
    table.append(orders([0]))
    path = table.path / "metadata" / "00009-a.gz.metadata.json"
    path.write_bytes(gzip.compress(table.metadata_path.read_bytes()))
    assert len(read(path)) == 1


def test_a_moved_table_is_read_where_it_is_now_with_all_its_deletes(tmp_path, read):
    table = iceberg_orders(tmp_path / "before")
    assert_same_rows(read(table.path.rename(tmp_path / "after")), table.rows())


def test_percent_escapes_and_spaces_in_paths_are_literal(tmp_path, live_ids):
    assert len(live_ids(iceberg_orders(tmp_path / "a%20b c#?é"))) == 340


def test_old_metadata_with_one_schema_and_inline_manifests_is_read(tmp_path, live_ids):
    table = IcebergTable(tmp_path / "t", version=1, partition_by=["region"])
    table.append(orders(range(4)))
    metadata = json.loads(table.metadata_path.read_text())
    for key in ("schemas", "current-schema-id", "partition-specs", "default-spec-id", "last-partition-id", "refs"):
        del metadata[key]
    (snapshot,) = metadata["snapshots"]
    del metadata["partition-spec"][0]["field-id"], snapshot["manifest-list"], snapshot["schema-id"]
    snapshot["manifests"] = [table.uri_of(manifest.path) for manifest in table.head().manifests]
    table.metadata_path.write_text(json.dumps(metadata))
    assert live_ids(table) == [0, 1, 2, 3]


def test_a_data_file_listed_twice_fails_the_scan(table, cli):
    (data,) = table.append(orders([0]))
    table.commit(data)
    assert data.uri in cli.error("scan", table)


def test_a_delete_file_listed_twice_is_loaded_once(table, cli):
    (data,) = table.append(orders(range(3)))
    deletes = table.position_deletes({data: [0]})
    table.commit(deletes)
    table.commit(deletes)
    result = cli.scan(table)
    assert result.rows["id"].to_pylist() == [1, 2]
    assert (result.stats["delete_files_read"], result.stats["delete_bytes_read"]) == (1, deletes.path.stat().st_size)


@pytest.mark.parametrize("kind", ["data", "positions", "keys"])
@pytest.mark.parametrize(("claim", "name"), [({"file_format": "ORC"}, "ORC"), ({"key_metadata": b"k"}, "encrypted")])
def test_orc_and_encrypted_files_are_refused_by_name(table, cli, kind, claim, name):
    data = table.data_file(orders(range(3)))
    files = {
        "data": data,
        "positions": table.position_deletes({data: [0]}),
        "keys": table.equality_deletes({"id": [1]}),
    }
    files[kind].record |= claim
    table.commit(data)
    table.commit(files["positions"], files["keys"])
    message = cli.error("scan", table)
    assert name in message.replace(str(table), "") and files[kind].uri in message


def test_format_version_4_is_refused_by_name(table, cli):
    table.upgrade(4)
    assert "version 4" in cli.error("scan", table)


def test_what_is_not_a_table_is_named(tmp_path, cli):
    (tmp_path / "empty").mkdir()
    for path in (tmp_path / "empty", tmp_path / "missing"):
        assert str(path) in cli.error("scan", path)


def test_as_of_reads_the_snapshot_that_was_current_then(table, history, read, cli):
    first, second, _ = history
    east = timezone(timedelta(hours=9))
    times = [time_of(second, -1), time_of(second), time_of(second, zone=east), time_of(second)[:19], "2030-01-01"]
    assert [len(read(table, as_of=time)) for time in times] == [1, 2, 2, 2, 3]
    assert "snapshot" in cli.error("scan", table, as_of=time_of(first, -1))
    assert "yesterday" in cli.error("scan", table, as_of="yesterday")


def test_as_of_follows_the_snapshot_log_through_a_rollback(table, history, read):
    table.set_ref("main", history[0].id)
    assert [len(read(table, as_of=time)) for time in (time_of(history[2]), "2030-01-01")] == [3, 1]


def test_a_branch_has_the_current_schema_and_a_tag_that_of_its_snapshot(table, history, read):
    table.set_ref("v1", history[0].id, "tag")
    table.set_ref("audit", history[1].id)
    table.append(orders([7, 8]), branch="audit")
    table.add_column("extra", pa.int32())
    tag, branch, main = (read(table, ref=name) for name in ("v1", "audit", "main"))
    assert [sorted(rows["id"].to_pylist()) for rows in (tag, branch, main)] == [[0], [0, 1, 7, 8], [0, 1, 2]]
    assert "extra" in branch.column_names and "extra" not in tag.column_names


def test_an_older_snapshot_is_read_with_the_schema_of_its_time(table, history, read):
    table.rename_column("note", "comment")
    table.append(orders([3]).drop_columns("note"))
    assert read(table, snapshot=history[0].id).column_names[-1] == "note"
    assert read(table).column_names[-1] == "comment"


def test_an_unknown_snapshot_or_ref_is_named(table, history, cli):
    table.expire(history[0].id)
    assert str(history[0].id) in cli.error("scan", table, snapshot=history[0].id)
    assert "nightly" in cli.error("scan", table, ref="nightly")


def test_snapshots_lists_the_history_oldest_first(table, history, cli, server):
    table.set_ref("v1", history[0].id, "tag")
    listed = cli.lines("snapshots", table)
    assert [(int(line["id"]), line["operation"]) for line in listed] == [(each.id, "append") for each in history]
    assert [line["current"] for line in listed] == [False, False, True]
    assert "v1" in listed[0]["refs"] and "main" in listed[2]["refs"]
    assert server.cli.lines("snapshots", table) == listed


def test_schema_lists_the_columns_of_the_chosen_snapshot(table, history, cli, server):
    table.drop_column("note")
    assert [line["name"] for line in cli.lines("schema", table)] == table.schema.names
    assert server.cli.lines("schema", table, snapshot=history[0].id)[-1]["name"] == "note"

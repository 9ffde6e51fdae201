"""Delta tables."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from testkit import DeltaTable, assert_same_rows, delta_orders, orders
from testkit.delta import LogicalFile
from testkit.rows import commit_time_ms


@pytest.fixture
def table(tmp_path):
    return DeltaTable(tmp_path / "orders")


@pytest.mark.parametrize(("storage", "prefix"), [("u", ""), ("u", "ab"), ("p", ""), ("i", "")])
def test_vectors_are_applied_however_they_are_stored(tmp_path, live_ids, storage, prefix):
    table = DeltaTable(tmp_path / "my orders")
    a, b, _ = table.append(orders(range(4)), orders(range(10, 14)), orders([20]))
    table.delete({a: [0], b: [1, 2]}, storage, prefix)
    assert live_ids(table) == [1, 2, 3, 10, 13, 20]


def test_vectors_are_applied_whatever_the_table_property_says(table, live_ids):
    (data,) = table.append(orders(range(3)))
    table.delete({data: [1]})
    table.commit(actions=[{"metaData": table.metadata | {"configuration": {"delta.enableDeletionVectors": "false"}}}])
    assert live_ids(table) == [0, 2]


def test_a_vector_without_an_offset_is_the_first_of_its_file(table, live_ids):
    (data,) = table.append(orders(range(3)))
    log = table.log_path(table.delete({data: [1]}))
    assert '"offset": 1' in log.read_text()
    log.write_text(log.read_text().replace(', "offset": 1', ""))
    assert live_ids(table) == [0, 2]


@pytest.mark.parametrize("options", [{}, {"partition_by": ["region"], "column_mapping": True}], ids=str)
def test_each_version_has_its_own_vectors(tmp_path, live_ids, options):
    table = delta_orders(tmp_path / "t", **options)
    table.compact(table.files()[:2])
    assert [len(live_ids(table, version)) for version in range(5)] == [0, 400, 360, 340, 340]


def test_a_restore_brings_deleted_rows_back(table, live_ids):
    (data,) = table.append(orders(range(3)))
    table.delete({data: [1]})
    table.commit(LogicalFile(data), remove=[data], operation="RESTORE")
    assert live_ids(table) == [0, 1, 2]


def test_a_checkpoint_stands_in_for_the_log_before_it(tmp_path, live_ids):
    table = delta_orders(tmp_path / "t", partition_by=["region"])
    table.checkpoint()
    for version in range(len(table.versions) - 1):
        table.log_path(version).unlink()
    table.delete({table.files()[0]: [0]})
    assert len(live_ids(table)) == 339


def test_as_of_reads_the_version_that_was_current_then(tmp_path, read, cli):
    table = delta_orders(tmp_path / "t")
    times = [datetime.fromtimestamp(commit_time_ms(2) / 1000 + seconds, UTC).isoformat() for seconds in (-1, 0, 30)]
    assert [len(read(table, as_of=time)) for time in [*times, "2030-01-01"]] == [400, 360, 360, 340]
    cli.error("scan", table, as_of="2020-01-01")


def test_an_unknown_version_and_a_ref_are_refused(table, cli):
    assert "99" in cli.error("scan", table, snapshot=99).replace(str(table), "")
    assert "Delta" in cli.error("scan", table, ref="audit")


def test_snapshots_lists_the_versions(tmp_path, cli):
    listed = cli.lines("snapshots", delta_orders(tmp_path / "t"))
    assert [(int(line["id"]), line["current"]) for line in listed] == [(0, False), (1, False), (2, False), (3, True)]


def test_partition_values_of_any_type_are_parsed_and_paths_are_decoded(tmp_path, read):
    values = {
        "id": (pa.int64(), 1),
        "name": (pa.string(), "a b/c%20:é"),
        "day": (pa.date32(), date(2026, 1, 2)),
        "price": (pa.decimal128(5, 2), Decimal("-1.50")),
        "size": (pa.int32(), -3),
        "ratio": (pa.float64(), 0.25),
    }
    schema = pa.schema([(name, type) for name, (type, _) in values.items()])
    table = DeltaTable(tmp_path / "t", schema, partition_by=schema.names[1:])
    table.append({name: [value, None] for name, (_, value) in values.items()})
    assert_same_rows(read(table), table.rows())
    assert read(table, "day = '2026-01-02' AND price < 0")["id"].to_pylist() == [1]
    assert read(table, "name IS NULL")["id"].to_pylist() == [None]


def test_a_mapped_column_keeps_its_values_when_renamed(tmp_path, read):
    table = DeltaTable(tmp_path / "t", column_mapping=True)
    table.append(orders([1]), orders([2]))
    schema = table.metadata["schemaString"].replace('"note"', '"comment"')
    table.commit(actions=[{"metaData": table.metadata | {"schemaString": schema}}])
    assert read(table, "comment = 'order 1 rev 0'")["id"].to_pylist() == [1]


@pytest.mark.parametrize(
    ("old", "names", "value", "widened"),
    [
        (pa.int32(), ("integer", "long"), 5, pa.array([5], pa.int64())),
        (pa.int32(), ("integer", "double"), 5, pa.array([5.0])),
        (pa.int64(), ("long", "decimal(22,2)"), 5, pa.array([Decimal(5)], pa.decimal128(22, 2))),
        (pa.decimal128(4, 1), ("decimal(4,1)", "decimal(8,3)"), Decimal(5), pa.array([5], pa.decimal128(8, 3))),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, tuple) else "",
)
def test_a_widened_column_is_read_and_filtered_as_its_new_type(tmp_path, read, old, names, value, widened):
    table = DeltaTable(tmp_path / "t", pa.schema([("value", old)]))
    table.append({"value": [value]})
    changes = {"delta.typeChanges": [dict(zip(("fromType", "toType"), names, strict=True))]}
    schema = {"type": "struct", "fields": [{"name": "value", "type": names[1], "nullable": True, "metadata": changes}]}
    table.add_feature("typeWidening", {"metaData": table.metadata | {"schemaString": json.dumps(schema)}})
    assert read(table, "value = 5")["value"].combine_chunks() == widened


def test_an_unknown_reader_feature_is_refused_by_name(table, cli):
    table.add_feature("teleportation")
    assert "teleportation" in cli.error("scan", table)


def test_a_timestamp_maximum_cut_to_milliseconds_does_not_hide_a_row(table, read):
    rows = orders([1]).set_column(3, "placed_at", [[datetime(2026, 1, 1, 0, 0, 0, 999, UTC)]])
    (data,) = table.append(rows)
    assert json.loads(data.action["stats"])["maxValues"]["placed_at"] == "2026-01-01T00:00:00.000Z"
    assert len(read(table, "placed_at > TIMESTAMP '2026-01-01 00:00:00.000500'")) == 1
    assert len(read(table, "placed_at <= TIMESTAMP '2026-01-01 00:00:00.000500'")) == 0


def test_a_string_maximum_cut_to_a_prefix_does_not_hide_a_row(table, read):
    (data,) = table.data_files(orders([1]))
    data.action["stats"] = data.action["stats"].replace("order 1 rev 0", "order")
    table.commit(data)
    assert len(read(table, "note = 'order 1 rev 0'")) == 1
    assert len(read(table, "note = 'order'")) == 0


def test_a_file_without_statistics_is_counted_and_filtered(table, read):
    (data,) = table.data_files(orders(range(5)))
    del data.action["stats"]
    table.commit(data)
    assert (len(read(table)), len(read(table, "id > 2"))) == (5, 2)


def test_a_filter_a_limit_and_a_split_do_not_move_the_mask(table, cli):
    (data,) = table.append(orders(range(1000)), row_group_size=100, page_rows=25)
    table.delete({data: range(0, 700, 2)})
    rows = cli.tuned(task_bytes=8000, batch_rows=16).scan(table, where="id >= 650", limit=40).rows
    assert rows["id"].to_pylist() == [*range(651, 700, 2), *range(700, 715)]

from pathlib import Path
from urllib.parse import urlparse

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import scanfleet
from scanfleet import errors
from testkit import ORDERS, assert_same_rows, delta_orders, iceberg_orders, orders, vectors
from testkit.rows import bag


def local(url):
    return urlparse(url).path


def positions(masks):
    rows = masks.to_arrow().to_pylist()
    found = {local(row["path"]): vectors.decode(row["deletion_vector"]) for row in rows}
    assert [row["cardinality"] for row in rows] == list(map(len, found.values()))
    return found


@pytest.mark.parametrize("write", [iceberg_orders, delta_orders])
def test_masks_merge_the_deletes_with_the_matching_rows(client, tmp_path, write):
    table = write(tmp_path / "orders")
    masks = client.masks(table.path)
    assert positions(masks) == table.masks()
    assert masks.count() == len(table.masks())

    matching = client.masks(table.path, "amount >= 50").pin()
    table.delete_where(pc.field("amount") >= 50)
    assert positions(matching) == table.masks() != positions(masks)


def test_masks_of_an_earlier_snapshot(client, table):
    earlier = list(table.snapshots)[1]
    assert positions(client.masks(table.path, snapshot=earlier)) == table.masks(earlier)


def test_written_puffin_vectors_belong_to_the_pinned_snapshot(client, own_table, tmp_path):
    masks, expected = client.masks(own_table.path).pin(), own_table.masks()
    own_table.delete_where(pc.field("id") == 0)
    written = {}
    for row in masks.write(tmp_path / "out").to_pylist():
        content = Path(local(row["file_path"])).read_bytes()[row["content_offset"] :][: row["content_size_in_bytes"]]
        written[local(row["referenced_data_file"])] = vectors.decode(content)
    assert written == expected


def test_written_delta_vectors(client, tmp_path):
    table, written = delta_orders(tmp_path / "orders"), {}
    for row in client.masks(table.path).write(tmp_path / "out").to_pylist():
        content = Path(local(row["pathOrInlineDv"])).read_bytes()[row["offset"] :][: row["sizeInBytes"] + 8]
        written[row["path"]] = vectors.decode(content)
    assert written == table.masks()


@pytest.mark.parametrize("write", [iceberg_orders, delta_orders])
def test_changes_lead_from_one_snapshot_to_another(client, tmp_path, write):
    table = write(tmp_path / "orders")
    table.append(orders(range(1000, 1010)))
    history = [snapshot["id"] for snapshot in client.snapshots(table.path)]
    for start, end in [(history[0], None), (history[1], history[2])]:
        changes = client.changes(table.path, start, end)
        rows = changes.to_arrow()
        assert rows.column_names == [*ORDERS.names, "_change_type", "_commit_snapshot_id"]
        inserts, deletes = (
            bag(rows.filter(pc.field("_change_type") == kind).select(ORDERS.names)) for kind in ("insert", "delete")
        )
        assert bag(table.rows(start)) + inserts == bag(table.rows(end)) + deletes
        assert changes.count() == len(rows) > 0


def test_changes_take_a_scans_arguments_and_stay_pinned(client, own_table):
    start = own_table.head().id
    commit = own_table.upsert(orders([0, 3, 4], revision=2))
    changes = client.changes(own_table.path, start, columns=["id"], filter="id > 0").pin()
    own_table.append(orders([1000]))
    expected = {"id": [3, 4] * 2, "_change_type": ["delete"] * 2 + ["insert"] * 2, "_commit_snapshot_id": [commit] * 4}
    assert changes.to_arrow().to_pydict() == expected
    assert_same_rows(pa.Table.from_batches(batch for shard in changes.split(2) for batch in shard), pa.table(expected))
    assert client.changes(own_table.path, start, limit=2).count() == 2


def test_changes_need_a_known_start(table):
    with pytest.raises(errors.InvalidError, match="snapshot to start after"):
        scanfleet.changes(table.path, None)
    with pytest.raises(errors.NotFoundError, match="12345"):
        scanfleet.changes(table.path, 12345).to_arrow()

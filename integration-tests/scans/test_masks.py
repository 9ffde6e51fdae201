"""`scanfleet masks`: each data file's deleted positions as one deletion vector."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow.compute as pc
import pytest

from testkit import assert_same_rows, delta_orders, iceberg_orders, orders, vectors
from testkit.delta import LogicalFile
from testkit.iceberg_model import EQUALITY_DELETES, POSITION_DELETES


@pytest.fixture(params=[iceberg_orders, delta_orders])
def sample(request, tmp_path):
    return request.param(tmp_path / "t", partition_by=["region"])


def files_of(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_deletes_of_every_kind_are_merged_into_one_vector_for_each_file_that_has_any(sample, cli, server):
    rows = cli.read("masks", sample).rows
    assert vectors.by_path(rows) == sample.masks()
    assert 0 < len(rows) < len(sample.files())
    assert server.cli.read("masks", sample).rows == rows
    assert server.do_get(sample, masks=True).read_all() == rows


@pytest.mark.parametrize(
    ("where", "condition"),
    [
        ("amount > 90", pc.field("amount") > 90),
        ("region = 'east'", pc.field("region") == "east"),
        ("id < 0", pc.field("id") < 0),
    ],
    ids=["some rows", "whole files", "no rows"],
)
def test_a_filter_adds_its_rows_to_the_deletes_that_exist(sample, cli, where, condition):
    assert vectors.by_path(cli.read("masks", sample, where=where).rows) == sample.masks(condition=condition)


def test_a_file_of_many_row_groups_has_one_vector_whatever_the_task_size(table, cli):
    (data,) = table.append(orders(range(1000)), row_group_size=100)
    table.commit(table.equality_deletes({"id": [5, 995]}))
    rows = cli.tuned(task_bytes=8000).read("masks", table, where="id = 500").rows
    assert vectors.by_path(rows) == {data.uri: [5, 500, 995]}


def test_a_position_past_the_end_of_a_file_is_not_exported_or_counted(table, cli):
    (data,) = table.append(orders(range(3)))
    table.delete({data: [1, 3, 2**40]})
    assert vectors.by_path(cli.read("masks", table).rows) == {data.uri: [1]}
    assert cli.count(table) == 2


def test_an_older_snapshot_has_its_own_masks(tmp_path, cli):
    table = iceberg_orders(tmp_path / "t")
    for snapshot in table.snapshots:
        assert vectors.by_path(cli.read("masks", table, snapshot=snapshot).rows) == table.masks(snapshot)


@pytest.mark.parametrize("remote", [False, True], ids=["in process", "through a server"])
def test_a_written_puffin_file_can_replace_every_delete_file(tmp_path, cli, server, read, remote):
    table = iceberg_orders(tmp_path / "t", partition_by=["region"])
    before, expected = files_of(table.path), table.rows().filter(pc.field("amount") <= 90)

    client = server.cli if remote else cli
    descriptors = client.read("masks", table, where="amount > 90", write=tmp_path / "out").rows.to_pylist()

    assert files_of(table.path) == before
    (content,) = files_of(tmp_path / "out").values()
    data, added = {file.uri: file for file in table.files()}, []
    for descriptor, blob in zip(descriptors, vectors.puffin_blobs(content), strict=True):
        path, cardinality = descriptor["referenced_data_file"], descriptor["record_count"]
        assert blob["properties"] == {"referenced-data-file": path, "cardinality": str(cardinality)}
        assert (blob["offset"], blob["length"]) == (descriptor["content_offset"], descriptor["content_size_in_bytes"])
        assert (blob["type"], descriptor["file_size_in_bytes"]) == ("deletion-vector-v1", len(content))
        (vector,) = table.vectors({data[path]: []})
        vector.record |= descriptor
        added.append(vector)
    table.commit(*added, remove=table.files(POSITION_DELETES) + table.files(EQUALITY_DELETES))
    assert_same_rows(read(table), expected)


def test_a_written_delta_file_can_be_committed(tmp_path, cli, read):
    table = delta_orders(tmp_path / "t", partition_by=["placed_at"], files=1, file_rows=20)
    expected = table.rows().filter(pc.field("amount") <= 50)

    descriptors = cli.read("masks", table, where="amount > 50", write=tmp_path / "my vectors").rows.to_pylist()

    written = Path(unquote(urlsplit(descriptors[0]["pathOrInlineDv"]).path))
    assert written.parent == tmp_path / "my vectors" and written.read_bytes()[0] == 1
    data = {file.action["path"]: file for file in table.files()}
    added = [LogicalFile(data[descriptor.pop("path")], vector=descriptor) for descriptor in descriptors]
    table.commit(*added, remove=[logical.file for logical in added], operation="DELETE")
    assert_same_rows(read(table), expected)


def test_a_failed_export_leaves_no_file(tmp_path, cli):
    table = iceberg_orders(tmp_path / "t")
    table.files(EQUALITY_DELETES)[0].path.unlink()
    cli.error("masks", table, write=tmp_path / "out")
    assert files_of(tmp_path / "out") == {}

"""The metadata columns, selected and filtered."""

import pyarrow.compute as pc
import pytest

from testkit import IcebergTable, assert_same_rows, delta_orders, iceberg_orders, orders

IDENTITY = ["id", "_file", "_pos", "_row_id", "_last_updated_sequence_number"]


@pytest.fixture(scope="module", params=["iceberg", "delta"])
def sample(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("identity") / "t"
    if request.param == "delta":
        return delta_orders(path, partition_by=["region"], row_tracking=True)
    return iceberg_orders(path, partition_by=["region"])


@pytest.mark.parametrize(
    ("where", "condition"),
    [
        ("true", pc.scalar(True)),
        ("amount > 50", pc.field("amount") > 50),
        ("_pos BETWEEN 3 AND 5", pc.field("_pos").isin([3, 4, 5])),
        ("_row_id >= 120 AND amount < 50", (pc.field("_row_id") >= 120) & (pc.field("amount") < 50)),
        ("_last_updated_sequence_number = 1", pc.field("_last_updated_sequence_number") == 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_row_has_the_same_identity_under_any_filter(sample, read, where, condition):
    expected = sample.rows(columns=[*IDENTITY, "amount"]).filter(condition).select(IDENTITY)
    assert len(expected) > 0
    assert_same_rows(read(sample, where, columns=IDENTITY), expected)


def test_a_limit_takes_the_first_live_rows_with_their_positions(sample, read):
    columns = ["_file", "_pos"]
    assert read(sample, columns=columns, limit=37) == read(sample, columns=columns).slice(0, 37)


def test_a_filter_on_the_file_prunes_the_others(sample, read, cli):
    uri = sample.files()[2].uri
    expected = sample.rows(columns=IDENTITY).filter(pc.field("_file") == uri)
    assert_same_rows(read(sample, f"_file = '{uri}'", columns=IDENTITY), expected)
    assert cli.explain(sample, where=f"_file = '{uri}'")["data_files"] == 1


def test_selecting_deleted_keeps_the_deleted_rows_and_flags_them(sample, read):
    columns = ["id", "_pos", "_deleted"]
    everything = sample.rows(columns=columns)
    assert_same_rows(read(sample, columns=columns), everything)
    assert_same_rows(read(sample, "_deleted", columns=columns), everything.filter(pc.field("_deleted")))


def test_the_partition_has_the_fields_of_every_spec(tmp_path, read):
    table = IcebergTable(tmp_path / "t", partition_by=["region"])
    table.append(orders([1]))
    table.partition_by("truncate[10](id)")
    table.append(orders([25]))
    assert read(table, columns=["id", "_spec_id", "_partition"]).sort_by("id").to_pylist() == [
        {"id": 1, "_spec_id": 0, "_partition": {"region": "north", "id_truncate": None}},
        {"id": 25, "_spec_id": 1, "_partition": {"region": None, "id_truncate": 20}},
    ]
    for where in ("_spec_id = 1", "_partition.id_truncate = 20", "_partition.region IS NULL"):
        assert read(table, where)["id"].to_pylist() == [25]


def test_row_ids_do_not_shift_when_a_filter_prunes_earlier_files_of_the_manifest(tmp_path, read):
    table = IcebergTable(tmp_path / "t", version=3)
    table.append(orders(range(10)), orders(range(10, 20)), orders(range(20, 30)))
    assert read(table, "id >= 28", columns=["_row_id"])[0].to_pylist() == [28, 29]


def test_stored_lineage_wins_row_by_row_and_a_filter_sees_the_inherited_values(tmp_path, read):
    table = IcebergTable(tmp_path / "t", version=3)
    (old,) = table.append(orders(range(10)))
    rewritten = {"id": [4, 5, 20], "_row_id": [4, 5, None], "_last_updated_sequence_number": [1, None, None]}
    table.commit(table.data_file(rewritten), remove=[old])
    lineage = read(table, columns=IDENTITY[3:])
    assert lineage.to_pydict() == {"_row_id": [4, 5, 12], "_last_updated_sequence_number": [1, 2, 2]}
    assert read(table, "_row_id > 10")["id"].to_pylist() == [20]
    assert read(table, "_last_updated_sequence_number = 2")["id"].to_pylist() == [5, 20]
    assert len(read(table, "_row_id IS NULL")) == 0


def test_a_snapshot_from_before_version_3_has_null_lineage(table, read):
    table.append(orders([7]))
    before = table.head().id
    table.upgrade(3)
    table.append(orders([8]))
    assert_same_rows(read(table, columns=IDENTITY), table.rows(columns=IDENTITY))
    assert read(table, columns=IDENTITY[3:], snapshot=before).to_pylist() == [dict.fromkeys(IDENTITY[3:])]

"""`scanfleet explain`."""

import pytest

from testkit import IcebergTable, orders
from testkit.iceberg_model import POSITION_DELETES


@pytest.fixture
def table(tmp_path):
    """Four regions, each of two files in two commits. The west has the most deletes, and the east has none."""
    table = IcebergTable(tmp_path / "t", partition_by=["region"])
    files = table.append(orders(range(400))) + table.append(orders(range(400, 800)))
    deleted = {"north": 1, "south": 10, "west": 90}
    table.delete({file: range(deleted[file.partition[0]]) for file in files if file.partition != ("east",)})
    return table


def test_the_totals_are_those_of_the_snapshot(table, cli, server):
    plan = cli.explain(table)
    assert (plan["format"], int(plan["snapshot"])) == ("iceberg", table.head().id)
    assert plan["source"] == str(table.metadata_path)
    for kind, files in (("data", table.files()), ("delete", table.files(POSITION_DELETES))):
        assert plan[f"{kind}_files"] == len(files)
        assert plan[f"{kind}_bytes"] == sum(file.path.stat().st_size for file in files)
    assert server.cli.explain(table) == plan


def test_each_stage_says_what_it_pruned(table, cli):
    plan = cli.explain(table, where="region = 'west' AND id < 100")
    assert (plan["data_files"], plan["delete_files"]) == (1, 1)
    assert [(stage["stage"], stage["before"], stage["after"]) for stage in plan["pruning"]][:3] == [
        ("manifests", 3, 3),
        ("data files, by partition", 8, 2),
        ("data files, by column bounds", 2, 1),
    ]


def test_groups_and_partitions_are_ranked_by_their_deletes(table, cli):
    plan = cli.explain(table)
    west = next(file for file in table.files(POSITION_DELETES) if file.partition == ("west",))
    assert [cost["partition"] for cost in plan["partitions"][:3]] == ["region=west", "region=south", "region=north"]
    worst = plan["groups"][0]
    assert (worst["data_files"], worst["delete_records"], worst["largest_delete_files"]) == (2, 180, [west.uri])


def test_the_text_names_the_snapshot_and_the_costliest_partition_first(table, cli):
    text = cli.output("explain", table).decode()
    assert str(table.head().id) in text
    assert text.index("region=west") < text.index("region=north")

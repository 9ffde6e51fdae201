"""Plain Parquet files and directories of them."""

import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import flight

from testkit import assert_same_rows, orders
from testkit.parquet import write_parquet
from testkit.samples import delta_orders, iceberg_orders


@pytest.fixture
def directory(tmp_path):
    """Two levels of Hive-style partitions, among the files that jobs leave behind."""
    partitions = ["year=2025/city=New%20York", "year=2026/city=Oslo", "year=2026/city=__HIVE_DEFAULT_PARTITION__"]
    for id, partition in enumerate(partitions):
        write_parquet(tmp_path / "t" / partition / "part-0.parquet", pa.table({"id": [id]}))
    write_parquet(tmp_path / "t" / "_temporary" / "part-0.parquet", pa.table({"id": [99]}))
    (tmp_path / "t" / "_SUCCESS").touch()
    (tmp_path / "t" / partitions[0] / ".part-0.parquet.crc").write_text("x")
    return tmp_path / "t"


def test_one_file_is_a_table_with_positions(tmp_path, read):
    write_parquet(path := tmp_path / "orders.parquet", orders(range(100)), row_group_size=10)
    assert_same_rows(read(path), orders(range(100)))
    assert read(path, "id = 57", columns=["_file", "_pos"]).to_pylist() == [{"_file": str(path), "_pos": 57}]


def test_directory_names_become_columns_and_hidden_files_are_skipped(directory, read):
    assert read(directory).sort_by("id").to_pylist() == [
        {"id": 0, "year": 2025, "city": "New York"},
        {"id": 1, "year": 2026, "city": "Oslo"},
        {"id": 2, "year": 2026, "city": None},
    ]


def test_a_filter_on_a_partition_prunes_its_files(directory, read, cli):
    where = "year > 2025 AND city IS NOT NULL"
    assert read(directory, where)["id"].to_pylist() == [1]
    assert cli.explain(directory, where=where)["data_files"] == 1


def test_columns_are_matched_by_name_across_files(tmp_path, read):
    write_parquet(tmp_path / "a.parquet", pa.table({"id": [1], "name": ["a"]}))
    write_parquet(tmp_path / "b.parquet", pa.table({"name": ["b"], "id": [2]}))
    assert read(tmp_path).sort_by("id").to_pydict() == {"id": [1, 2], "name": ["a", "b"]}


@pytest.mark.parametrize("name", ["a", "key"])
def test_a_required_field_of_a_struct_is_null_in_a_file_that_lacks_it(tmp_path, read, name):
    both = pa.struct([pa.field(name, pa.int64(), nullable=False), pa.field("b", pa.int64())])
    write_parquet(tmp_path / "a.parquet", pa.table({"s": pa.array([{name: 1, "b": 2}], both)}))
    write_parquet(tmp_path / "b.parquet", pa.table({"s": [{"b": 3}]}))
    assert read(tmp_path)["s"].to_pylist() == [{name: 1, "b": 2}, {name: None, "b": 3}]


def test_dictionaries_views_and_large_types_arrive_as_plain_ones(tmp_path, read):
    columns = {
        "dictionary": pa.array(["a", None]).dictionary_encode(),
        "view": pa.array(["a", None], pa.string_view()),
        "large": pa.array(["a", None], pa.large_string()),
        "unsigned": pa.array([2**64 - 1, None], pa.uint64()),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    rows = read(tmp_path, "unsigned > 1 OR view IS NULL")
    assert rows.schema.types == [pa.string()] * 3 + [pa.uint64()]
    assert rows.to_pydict() == pa.table(columns).to_pydict()


def test_int96_timestamps_reach_the_year_9999(tmp_path, read):
    times = [datetime(9999, 12, 31), datetime(1500, 1, 1)]
    write_parquet(tmp_path / "a.parquet", pa.table({"at": times}), use_deprecated_int96_timestamps=True)
    assert [time.replace(tzinfo=None) for time in read(tmp_path)["at"].to_pylist()] == times


@pytest.mark.parametrize("flag", [{"snapshot": 1}, {"as_of": "2026-01-01"}, {"ref": "main"}], ids=str)
def test_there_is_no_time_travel(directory, cli, flag):
    assert "Parquet" in cli.error("scan", directory, **flag)


def test_an_overwritten_file_is_read_anew_and_fails_a_ticket_issued_before(tmp_path, server):
    write_parquet(path := tmp_path / "a.parquet", pa.table({"id": [1]}))
    client = flight.connect(server.url)
    info = client.get_flight_info(flight.FlightDescriptor.for_command(json.dumps({"table": str(path)})))
    assert client.do_get(info.endpoints[0].ticket).read_all()["id"].to_pylist() == [1]

    write_parquet(path, pa.table({"id": [2, 3]}))

    assert server.do_get(path).read_all()["id"].to_pylist() == [2, 3]
    with pytest.raises(pa.ArrowException, match="changed"):
        client.do_get(info.endpoints[0].ticket).read_all()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a": {"v": [None]}, "b": {"v": ["x"]}}, [None, "x"]),
        ({"a": {"v": [[]]}, "b": {"v": [[1]]}}, [[], [1]]),
        ({"a": {"v": [1]}, "b": {"V": [2]}}, [1, 2]),
        ({"v=1/a": {"id": [0], "v": [1]}, "v=2/a": {"id": [0]}}, [1, 2]),
        ({"v=1/a": {"id": [0]}, "z": {"id": [0], "v": [2]}}, [2, 1]),
        ({"metadata/a": {"v": [1]}, "other/a": {"v": [2]}}, [1, 2]),
    ],
    ids=["null first", "empty list first", "letter case", "key stored first", "key stored later", "named metadata"],
)
def test_files_that_differ_lose_no_value(tmp_path, cli, files, expected):
    for name, columns in files.items():
        write_parquet(tmp_path / f"{name}.parquet", pa.table(columns))
    assert cli.scan(tmp_path).rows["v"].to_pylist() == expected
    assert cli.count(tmp_path, where="v IS NOT NULL") == sum(value is not None for value in expected)


def test_times_that_are_finer_than_the_first_files_are_not_rounded(tmp_path, cli):
    write_parquet(tmp_path / "a.parquet", pa.table({"v": pa.array([1], pa.timestamp("us"))}))
    write_parquet(tmp_path / "b.parquet", pa.table({"v": pa.array([1001], pa.timestamp("ns"))}))
    assert "b.parquet: the file has times that are finer" in cli.error("scan", tmp_path)


def test_a_directory_inside_a_table_with_deletes_is_not_read_as_plain_parquet(tmp_path, cli):
    iceberg_orders(tmp_path / "iceberg")
    delta_orders(tmp_path / "delta")
    write_parquet(tmp_path / "delta" / "day=1" / "removed.parquet", orders(range(3)))
    assert "part of the Iceberg table" in cli.error("scan", tmp_path / "iceberg" / "data")
    assert "part of the Delta table" in cli.error("scan", tmp_path / "delta" / "day=1")

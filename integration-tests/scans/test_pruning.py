"""What a scan leaves unread, seen from the store."""

import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from testkit import DeltaTable, IcebergTable, delta_orders, orders
from testkit.parquet import column_chunks

GROUP_ROWS, PAGE_ROWS, PAYLOAD_BYTES = 1000, 100, 1000
# The first read of a file takes this much of its end, in the hope of getting the whole footer.
TAIL_BYTES = 64 << 10


def names_read(s3, pattern):
    return {path.rpartition("/")[2] for path in s3.paths(pattern)}


def names_of(files):
    return {file.path.name for file in files}


@pytest.fixture
def large(on_s3):
    """A table of one file with four row groups, each with a megabyte of payload in ten pages."""
    schema = pa.schema([("id", pa.int64()), ("shuffled", pa.int64()), ("payload", pa.binary())])
    table, ids = IcebergTable(schema=schema, version=3, **on_s3), range(4 * GROUP_ROWS)
    payloads = [random.Random(id).randbytes(PAYLOAD_BYTES) for id in ids]
    rows = {"id": ids, "shuffled": [id * 1237 % len(ids) for id in ids], "payload": payloads}
    table.append(rows, row_group_size=GROUP_ROWS, page_rows=PAGE_ROWS, write_statistics=["id", "shuffled"])
    return table


def payload_pages_read(s3, table):
    """The pages of which more than a sliver was fetched. The last is left out, since the footer's read reaches it."""
    (data,) = table.files()
    pages, reads = [], s3.ranges(data.path.name)
    for (_, column), chunk in column_chunks(data.path).items():
        if column == "payload":
            size = len(chunk) // (GROUP_ROWS // PAGE_ROWS)
            pages += [chunk[start : start + size] for start in range(0, len(chunk) - size + 1, size)]
    assert len(pages) == 40 and len(pages[0]) > TAIL_BYTES

    def overlap(page):
        return sum(len(range(max(page.start, read.start), min(page.stop, read.stop))) for read in reads)

    return [number for number, page in enumerate(pages[:-1]) if overlap(page) > 1000]


def test_a_full_scan_reads_every_page_and_no_byte_twice_but_for_the_tail(large, s3, s3_cli):
    result, (data,) = s3_cli.scan(large), large.files()
    assert payload_pages_read(s3, large) == list(range(39))
    assert result.stats["data_bytes_read"] == s3.bytes_read(data.path.name) <= data.path.stat().st_size + TAIL_BYTES


def test_columns_that_are_not_selected_are_not_fetched(large, s3, s3_cli):
    assert len(s3_cli.scan(large, columns=["id", "_pos"]).rows) == 4000
    assert payload_pages_read(s3, large) == []


@pytest.mark.parametrize(
    ("where", "rows", "pages"),
    [
        pytest.param("id >= 1000 AND id < 2000", 1000, list(range(10, 20)), id="row groups by their bounds"),
        pytest.param("id IN (150, 2550)", 2, [1, 25], id="pages by their bounds"),
        pytest.param("_pos = 2550", 1, [25], id="pages by position"),
        pytest.param(f"shuffled = {2550 * 1237 % 4000}", 1, [25], id="pages in which no row survives the filter"),
    ],
)
def test_a_filter_fetches_only_the_pages_that_hold_its_rows(large, s3, s3_cli, where, rows, pages):
    assert len(s3_cli.scan(large, where=where).rows) == rows
    assert payload_pages_read(s3, large) == pages


def test_a_count_reads_only_key_and_filter_columns(large, s3, s3_cli):
    large.commit(large.equality_deletes({"id": [0, 3000]}))
    assert (s3_cli.count(large), s3_cli.count(large, where="shuffled < 10")) == (3998, 9)
    assert s3.paths("data.parquet") and payload_pages_read(s3, large) == []


def test_a_count_with_vectors_alone_comes_from_metadata(on_s3, s3, s3_cli):
    table = IcebergTable(version=3, partition_by=["region"], **on_s3)
    east, *_ = table.append(orders(range(40)))
    table.delete({east: [0, 1]})
    assert (s3_cli.count(table), s3_cli.count(table, where="region = 'east'")) == (38, 8)
    assert s3.paths("/data/") == set()


def test_a_count_of_a_delta_table_comes_from_its_log(on_s3, s3, s3_cli):
    assert s3_cli.count(delta_orders(**on_s3)) == 340
    assert s3.paths(r"\.parquet|\.bin") == set()


def test_a_count_with_position_files_reads_them_and_no_data(on_s3, s3, s3_cli):
    table = IcebergTable(**on_s3)
    (data,) = table.append(orders(range(10)))
    deletes = [table.position_deletes({data: [1, 1, 2]}), table.position_deletes({data: [2, 3]})]
    table.commit(*deletes)
    assert s3_cli.count(table) == 7
    assert names_read(s3, "/data/") == names_of(deletes)


def test_manifests_of_other_partitions_are_not_read(on_s3, s3, s3_cli):
    table = IcebergTable(partition_by=["region"], **on_s3)
    for region in ("east", "north", "west"):
        (data,) = table.append(orders(range(3), region=region))
        table.delete({data: [0]})
    north = [manifest for manifest in table.head().manifests if manifest.entries[0].file.partition == ("north",)]

    assert s3_cli.scan(table, where="region = 'north'").rows["id"].to_pylist() == [1, 2]
    assert names_read(s3, "manifest.avro") == names_of(north)
    assert names_read(s3, "/data/") == names_of(manifest.entries[0].file for manifest in north)


MOMENT = datetime(1969, 12, 31, 23, 30, tzinfo=UTC)
# Old writers put a time before 1970 one partition too late, so that neighbour cannot be pruned.
STEPS = (0, 2, 3)


@pytest.mark.parametrize(
    ("transform", "type", "values"),
    [
        ("identity", pa.string(), ["a", "b", "c"]),
        ("bucket[64]", pa.int32(), [-1, 34, 35]),
        ("bucket[64]", pa.string(), ["iceberg", "é", ""]),
        ("bucket[64]", pa.decimal128(9, 2), [Decimal("14.20"), Decimal("-1.28"), Decimal("1.28")]),
        ("bucket[64]", pa.uuid(), [UUID(int=n) for n in range(3)]),
        ("bucket[64]", pa.timestamp("us", "UTC"), [MOMENT + timedelta(hours=n) for n in range(3)]),
        ("truncate[10]", pa.int64(), [-1, 0, 19]),
        ("truncate[2]", pa.string(), ["aéz", "ab", "b"]),
        ("truncate[50]", pa.decimal128(9, 2), [Decimal("-0.01"), Decimal("0.49"), Decimal("0.50")]),
        ("hour", pa.timestamp("us", "UTC"), [MOMENT + timedelta(hours=n) for n in STEPS]),
        ("day", pa.timestamp("us", "UTC"), [MOMENT + timedelta(days=n) for n in STEPS]),
        ("month", pa.date32(), [MOMENT.date() + timedelta(days=31 * n) for n in STEPS]),
        ("year", pa.date32(), [MOMENT.date() + timedelta(days=365 * n) for n in STEPS]),
    ],
    ids=lambda value: "" if isinstance(value, list) else str(value),
)
def test_partitions_are_pruned_through_their_transform(on_s3, s3, s3_cli, transform, type, values):
    table = IcebergTable(schema=pa.schema([("value", type)]), partition_by=[f"{transform}(value)"], **on_s3)
    files = table.data_files({"value": [getattr(value, "bytes", value) for value in [*values, None]]})
    for file in files:
        file.record |= dict.fromkeys(("lower_bounds", "upper_bounds", "null_value_counts"))
    table.commit(*files)

    for where, file in zip([*(f"value = '{value}'" for value in values), "value IS NULL"], files, strict=True):
        s3.clear()
        assert len(s3_cli.scan(table, where=where).rows) == 1
        assert names_read(s3, "/data/") == names_of([file])


@pytest.mark.parametrize("kind", [IcebergTable, DeltaTable])
@pytest.mark.parametrize(
    ("where", "kept"), [("id > 10", [2]), ("id IN (1, 20) AND amount >= 0", [0, 2]), ("note IS NULL", [1])]
)
def test_files_are_pruned_by_their_bounds_and_null_counts(on_s3, s3, s3_cli, kind, where, kept):
    table = kind(**on_s3)
    files = table.append(orders([0, 1]), orders([9, 10]), orders([20, 21]))
    s3_cli.scan(table, where=where)
    assert names_read(s3, r"\.parquet") == names_of(files[index] for index in kept)


def test_deletes_that_cannot_reach_the_wanted_files_are_not_read(on_s3, s3, s3_cli):
    table = IcebergTable(**on_s3)
    low, high = table.append(orders(range(10)), orders(range(100, 110)))
    needed = [table.position_deletes({low: [0]}), table.equality_deletes({"id": [1]})]
    table.commit(*needed, table.position_deletes({high: [0]}), table.equality_deletes({"id": [101]}))

    assert s3_cli.scan(table, where="placed_at < '2026-01-01 00:05:00'").rows["id"].to_pylist() == [2, 3, 4]
    assert names_read(s3, "/data/") == names_of([low, *needed])


def test_planning_opens_no_data_file_and_no_delete_file(large, s3, s3_cli):
    large.delete({large.files()[0]: [0]})
    assert s3_cli.tuned(task_bytes=1 << 20).explain(large)["tasks"] > 1
    assert s3.paths("/data/") == set()

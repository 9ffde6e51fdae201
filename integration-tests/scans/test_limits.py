"""Up to each stated limit a request works. Past it comes a clear refusal, from a server whose memory is capped."""

import io
import json
from functools import reduce
from random import Random

import fastavro
import pyarrow as pa
import pytest
from pyarrow import flight

import scanfleet
from scanfleet.errors import InvalidError, LimitError, ScanfleetError
from scans.capped import CappedServer
from testkit import IcebergTable, assert_same_rows, orders
from testkit.parquet import write_parquet


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with CappedServer(allow=tmp_path_factory.getbasetemp()) as server:
        yield server
        assert server.process.poll() is None and server.peak_mib() < 2048


@pytest.fixture
def client(capped):
    return scanfleet.connect(capped.url)


@pytest.fixture
def table(table):
    table.append(orders(range(10)))
    return table


def keys(count):
    return f"id IN ({','.join(map(str, range(5, 5 + count)))})"


WITHIN = {
    "100,000 keys": keys(100_000),
    "64 parentheses": "(" * 64 + "id >= 5" + ")" * 64,
    "64 NOTs": "NOT " * 64 + "id >= 5",
    "3,000 ORs": " OR ".join(f"id = {id}" for id in range(5, 3005)),
    "a long string": f"id >= 5 AND region <> '{'x' * 7_000_000}'",
}
BEYOND = {
    "500,001 keys": (keys(500_001), "500000 values"),
    "65 parentheses": ("(" * 65 + "id >= 5" + ")" * 65, "64 levels"),
    "a million parentheses": ("(" * 1_000_000, "64 levels"),
    "5,000 NOTs": ("NOT " * 5000 + "id >= 5", "64 levels"),
    "100,000 ORs": (" OR ".join(["id = 5"] * 100_000), "10000 names and operators"),
    "a longer string": (f"region <> '{'x' * (8 << 20)}'", f"{8 << 20} bytes"),
}


@pytest.mark.parametrize("name", WITHIN)
def test_a_large_filter_within_the_limits_works(table, client, name):
    assert client.scan(table.path, ["id"], WITHIN[name]).to_arrow()["id"].to_pylist() == [5, 6, 7, 8, 9]


@pytest.mark.parametrize("name", BEYOND)
def test_a_filter_beyond_a_limit_is_refused_with_the_limit(table, client, name):
    where, limit = BEYOND[name]
    with pytest.raises(LimitError, match=limit):
        client.scan(table.path, filter=where).count()


@pytest.mark.parametrize(
    "where",
    [
        "id" + " + 1" * 4000 + " = 1",
        "id = 1" + " = 1" * 4000,
        "id IS NULL" + " IS NULL" * 3000,
        "id = " + "- " * 4000 + "1",
        "id" + "::int" * 4000 + " = 1",
        "CASE WHEN " * 60 + "x",
        "CAST(" * 60 + "x",
        "id IN (" + "(SELECT " * 60,
    ],
    ids=lambda where: where[:16],
)
def test_a_long_chain_of_what_is_not_supported_is_refused(table, client, where):
    with pytest.raises((InvalidError, LimitError)):
        client.scan(table.path, filter=where).count()


def test_a_request_of_more_than_16_mib_is_refused(table, capped):
    ticket = flight.Ticket(json.dumps({"table": str(table), "columns": ["x" * (16 << 20)]}))
    with pytest.raises(pa.ArrowException, match="limit"):
        flight.connect(capped.url).do_get(ticket).read_all()


def test_deeply_nested_json_is_refused(capped):
    with pytest.raises(pa.ArrowInvalid, match="bad request"):
        flight.connect(capped.url).do_get(flight.Ticket('{"table": ' + "[" * 1_000_000)).read_all()


def test_streams_are_limited_to_1024(table, client):
    assert len(client.scan(table.path, streams=1024).to_arrow()) == 10
    with pytest.raises(LimitError, match="1024"):
        client.scan(table.path, streams=1025).to_arrow()


def test_jobs_are_limited_in_number_size_and_life(table, serve):
    server = serve(max_jobs=1)
    assert f"{30 * 24 * 3600} seconds" in server.cli.error("jobs", "submit", table, ttl="31days")
    # A filter this long, repeated in each stream's ticket, is kept in a job.
    where = f"note <> '{Random(0).randbytes(1_200_000).hex()}'"
    table.append(orders([11]))
    with pytest.raises(LimitError, match=str(1 << 20)):
        scanfleet.connect(server.url).scan(table.path, filter=where, streams=2).to_arrow()
    server.cli.output("jobs", "submit", table)
    assert "--max-jobs" in server.cli.error("jobs", "submit", table)


def test_a_manifest_that_decompresses_to_more_than_1_gib_is_refused(table, client):
    (manifest,), sync, content = table.head().manifests, bytes(16), io.BytesIO()
    # An Avro container with one block of 16 GiB of zeros.
    header = {"avro.schema": b'"long"', "avro.codec": b"zstandard"}
    block = pa.compress(bytes(64 << 20), "zstd", asbytes=True) * 256
    content.write(b"Obj\x01")
    fastavro.schemaless_writer(content, {"type": "map", "values": "bytes"}, header)
    content.write(sync)
    fastavro.schemaless_writer(content, "long", 1)
    fastavro.schemaless_writer(content, "bytes", block)
    manifest.path.write_bytes(content.getvalue() + sync)
    with pytest.raises(LimitError, match=f"{manifest.path.name}.*1073741824"):
        client.scan(table.path).count()


def test_a_manifest_of_more_than_1_gib_is_refused_unread(table, client):
    (manifest,) = table.head().manifests
    with manifest.path.open("r+b") as file:
        file.truncate(1 << 36)
    with pytest.raises(LimitError, match=manifest.path.name):
        client.scan(table.path).count()
    manifest.path.unlink()


def nested(levels):
    return reduce(lambda inner, _: {"a": inner}, range(levels), 1)


def test_columns_nest_32_levels_deep(tmp_path, client):
    rows = pa.table({"a": [nested(31)]})
    table = IcebergTable(tmp_path / "t", rows.schema)
    table.append(rows)
    assert_same_rows(client.scan(table.path, filter=".".join("a" * 32) + " = 1").to_arrow(), rows)


def test_deeper_columns_are_refused(tmp_path, client):
    table = IcebergTable(tmp_path / "t", pa.table({"a": [nested(34)]}).schema)
    write_parquet(tmp_path / "deep.parquet", pa.table({"a": [nested(65)]}))
    for path in (table.path, tmp_path / "deep.parquet"):
        with pytest.raises(LimitError, match="32"):
            client.scan(path).to_arrow()


@pytest.mark.parametrize("rows", [2**32, 2**62])
def test_an_impossible_row_count_is_refused_and_sizes_no_allocation(table, client, rows):
    data = table.data_file(orders([1]))
    data.record["record_count"] = rows
    table.commit(data)
    table.commit(table.equality_deletes({"id": [1]}))
    with pytest.raises(ScanfleetError, match=data.path.name):
        client.scan(table.path).to_arrow()


def test_more_deleted_keys_than_fit_in_memory_give_the_same_rows(tmp_path, cli):
    table, count = IcebergTable(tmp_path / "t"), 60_000
    notes = [f"{id:0400}" for id in range(count)]
    table.append({"id": range(count), "note": notes})
    table.commit(*(table.equality_deletes({"note": notes[part + 1 :: 10]}) for part in range(9)))
    result = cli.scan(table, columns=["id"], memory="16MiB")
    assert result.rows["id"].to_pylist() == list(range(0, count, 10))
    # Each pass reads the data file's keys again.
    assert result.stats["data_bytes_read"] > 2 * table.files()[0].path.stat().st_size

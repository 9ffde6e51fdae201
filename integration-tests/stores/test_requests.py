"""How many requests a scan makes, and which of them are in flight together."""

import os
import random

import pyarrow as pa
import pytest

from testkit import DeltaTable, IcebergTable, assert_same_rows, iceberg_orders, orders, wait_until

DATA = r"data\.parquet"
MIB = 1 << 20
RAW = {"compression": "none", "use_dictionary": False}


def batches(files, first=0, rows=20, **options):
    return [orders(range(file * rows, (file + 1) * rows), **options) for file in range(first, first + files)]


@pytest.fixture
def empty(lake):
    return IcebergTable(lake / "t", uri="s3://lake/t")


def test_a_small_file_takes_one_request(cli, s3, table):
    assert_same_rows(cli.scan(table).rows, table.rows())
    files = [request.path for request in s3.requests if request.path.endswith((".parquet", ".avro"))]
    assert len(s3.paths(DATA)) == len(table.files())
    assert sorted(files) == sorted(set(files))


@pytest.mark.parametrize("format", ["iceberg", "delta"])
def test_vectors_that_share_a_file_take_about_one_request(cli, s3, lake, format):
    options = {"uri": "s3://lake/t"}
    table = IcebergTable(lake / "t", version=3, **options) if format == "iceberg" else DeltaTable(lake / "t", **options)
    table.delete({file: [0, 7] for file in table.append(*batches(40))})
    assert_same_rows(cli.scan(table).rows, table.rows())
    assert 1 <= len(s3.reads(r"\.puffin|\.bin")) <= 2


def test_a_large_shared_delete_file_is_fetched_about_once(cli, s3, lake):
    table = IcebergTable(lake / "t", pa.schema([("id", pa.int64())]), uri="s3://lake/t")
    files = table.append(*({"id": pa.array(range(20_000))} for _ in range(16)))
    positions = {file: sorted(random.Random(0).sample(range(20_000), 15_000)) for file in files}
    table.commit(deletes := table.position_deletes(positions, use_dictionary=["file_path"], compression="none"))
    size = deletes.path.stat().st_size
    assert size > MIB

    assert len(cli.scan(table).rows) == 16 * 5_000
    assert 0.9 * size <= s3.bytes_read("positions") <= 1.2 * size


def test_a_limit_opens_few_delete_files(cli, s3, empty):
    empty.commit(*(empty.position_deletes({file: [0]}) for file in empty.append(*batches(40))))
    s3.delay(0.02)
    assert len(cli.scan(empty, limit=10).rows) == 10
    assert 1 <= len(s3.paths("positions")) <= 2


def test_nearby_column_chunks_share_a_request(cli, s3, lake):
    columns = {f"c{index}": pa.array(range(5_000)) for index in range(100)}
    table = IcebergTable(lake / "t", pa.table(columns).schema, uri="s3://lake/t")
    (file,) = table.append(columns, **RAW)
    wanted = [f"c{index}" for index in range(0, 20, 2)]

    assert cli.scan(table, columns=wanted).rows.to_pydict() == pa.table(columns).select(wanted).to_pydict()
    assert len(s3.reads(DATA)) <= 3
    assert s3.bytes_read(DATA) < file.path.stat().st_size / 2


def test_a_large_range_is_fetched_in_parts(cli, s3, lake):
    blobs = {"blob": [os.urandom(MIB // 4) for _ in range(80)]}
    table = IcebergTable(lake / "t", pa.schema([("blob", pa.binary())]), uri="s3://lake/t")
    table.append(blobs, write_statistics=False, **RAW)

    assert cli.scan(table).rows.to_pydict() == blobs
    assert s3.bytes_read(DATA) >= 20 * MIB and max(map(len, s3.ranges(DATA))) <= 8 * MIB


def test_manifests_load_side_by_side(cli, s3, empty, background):
    for rows in batches(12):
        empty.append(rows)
    held = s3.hold(r"manifest\.avro")
    scan = background(cli.scan, empty, threads=1)
    held.wait(12)
    held.release()
    assert_same_rows(scan.result().rows, empty.rows())


@pytest.mark.parametrize("kind", ["positions", "keys", "vectors"])
def test_a_task_fetches_its_data_and_its_deletes_together(cli, s3, empty, background, kind):
    (file,) = empty.append(orders(range(10)))
    if kind == "vectors":
        empty.upgrade(3)
    if kind == "keys":
        empty.commit(empty.equality_deletes({"id": [3]}))
    else:
        empty.delete({file: [3]})
    held = s3.hold("/data/")
    scan = background(cli.scan, empty, threads=1)
    held.wait(2)
    assert s3.paths(DATA) and s3.paths(kind)
    held.release()
    assert_same_rows(scan.result().rows, empty.rows())


@pytest.mark.parametrize("max_fetches", [3, 8])
def test_slow_reads_overlap_up_to_their_own_cap_on_one_thread(cli, s3, empty, background, max_fetches):
    empty.append(*batches(80))
    # Look-ahead grows as the client reads, so the first files must get through.
    held = s3.hold(DATA, skip=40)
    scan = background(cli.scan, empty, threads=1, max_fetches=max_fetches)
    held.wait(max_fetches)
    s3.wait_until_quiet()
    assert held.hits == max_fetches
    held.release()
    assert_same_rows(scan.result().rows, empty.rows())


def test_tasks_that_wait_for_one_delete_file_hold_no_decode_slot(s3, lake, serve, background):
    table = IcebergTable(lake / "t", uri="s3://lake/t", partition_by=["region"])
    table.append(*batches(24, region="east"))
    waiting = table.append(*batches(12, first=24, region="west"))
    table.delete({file: [0] for file in waiting})
    other = iceberg_orders(lake / "other", uri="s3://lake/other")
    server = serve(env=s3.env, allow="s3://lake", workers=1, threads=1)

    held = s3.hold("lake/t/.*positions")
    scans = [background(server.cli.scan, table) for _ in range(2)]
    held.wait()
    their_paths = {file.uri.removeprefix("s3://") for file in waiting}
    wait_until(lambda: len(s3.paths() & their_paths) >= 4, "several waiting tasks to fetch their data")
    assert_same_rows(server.cli.scan(other).rows, other.rows())
    assert not any(scan.done() for scan in scans)

    held.release()
    for scan in scans:
        assert_same_rows(scan.result().rows, table.rows())
    assert held.hits == 1


def test_reading_ahead_stops_while_the_consumer_pauses(cli, s3, empty):
    files = empty.append(*batches(64, rows=500, note_bytes=5_000), write_statistics=False, **RAW)
    empty.delete({file: [0] for file in files})
    memory, total = 32 * MIB, sum(file.path.stat().st_size for file in files)
    assert total > 4 * memory

    with cli.start("scan", empty, format="arrow", threads=1, memory=memory) as process:
        reader, ids, received = pa.ipc.open_stream(process.stdout), [], 0
        while received < memory:
            batch = reader.read_next_batch()
            ids, received = ids + batch["id"].to_pylist(), received + batch.nbytes
        s3.wait_until_quiet(1)
        assert received < s3.bytes_read(DATA) < received + 1.5 * memory
        ids += reader.read_all()["id"].to_pylist()
        assert process.wait() == 0
    assert sorted(ids) == [id for id in range(64 * 500) if id % 500]

"""Scans that share a worker's memory and threads, and scans that a coordinator refuses."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa
import pytest
from pyarrow import flight

from fleet.support import assert_in_order, call, endpoints, submit
from testkit import IcebergTable, orders, wait_until

ONE_OF_EVERYTHING = {"threads": 1, "max_fetches": 1, "memory": "16MiB"}


def test_a_worker_with_one_thread_and_one_fetch_does_not_deadlock(start, begin, mixed, delta, grouped):
    fleet = start(workers=1, worker=ONE_OF_EVERYTHING)
    for sample, scan in [(sample, begin(fleet.cli, "scan", sample)) for sample in (mixed, delta, grouped) * 2]:
        assert_in_order(scan.result().rows, sample.rows)
    fleet.assert_released()


def test_a_small_scan_does_not_wait_behind_large_ones(start, begin, wide, mixed):
    fleet = start(workers=1, worker={"threads": 1, "memory": "16MiB", "stall_timeout": "10m"})
    large = [begin(fleet.cli, "scan", wide).take_some() for _ in range(3)]
    assert fleet.total("reserved_bytes") > 0

    assert_in_order(fleet.cli.scan(mixed).rows, mixed.rows)
    assert fleet.total("evictions") > 0 and fleet.total("reserved_bytes") <= 16 << 20
    for scan in large:
        assert_in_order(scan.result().rows, wide.rows)
    fleet.assert_released()


def test_a_scan_that_waits_for_the_store_holds_up_no_other(start, begin, grouped, mixed, s3):
    fleet, held = start(workers=1, worker={"threads": 1}), s3.hold("grouped/.*positions")
    slow = begin(fleet.cli, "scan", grouped)
    held.wait()
    assert_in_order(fleet.cli.scan(mixed).rows, mixed.rows)
    held.release()
    assert_in_order(slow.result().rows, grouped.rows)


def test_equality_keys_beyond_the_memory_are_taken_in_passes(start, lake, s3):
    """8 MB of keys. Each pass reads the data file's key column again."""
    keys = pa.array([f"{id:0200}" for id in range(50_000)])
    rows = pa.table({"id": range(len(keys)), "key": keys})
    table = IcebergTable(lake / "passes", rows.schema, uri="s3://lake/passes")
    (data,) = table.append(rows, compression="zstd")
    for remainder in range(1, 5):
        table.commit(table.equality_deletes({"key": keys[remainder::5]}, compression="zstd"))

    bytes_read = {}
    for memory in ("1GiB", "8MiB"):
        s3.clear()
        fleet = start(workers=1, worker={"memory": memory})
        assert fleet.cli.scan(table, columns=["id"]).rows["id"].to_pylist() == list(range(0, len(keys), 5))
        bytes_read[memory] = s3.bytes_read(data.path.name)
        fleet.assert_released()
    assert fleet.total("delete_bytes_idle") <= 8 << 20
    assert bytes_read["8MiB"] > 2 * bytes_read["1GiB"]


def test_a_scan_past_the_admission_limit_is_refused_alone(start, begin, mixed, delta, s3):
    fleet, held = start(workers=1, coordinator={"max_scans": 2}), s3.hold(mixed.files[0])
    admitted = [begin(fleet.cli, "scan", mixed) for _ in range(2)]
    held.wait(2)
    assert "--max-scans" in fleet.cli.error("scan", delta)

    held.release()
    for scan in admitted:
        assert_in_order(scan.result().rows, mixed.rows)
    assert_in_order(fleet.cli.scan(delta).rows, delta.rows)


def test_a_client_that_leaves_gives_up_its_place(start, begin, mixed, delta, s3):
    fleet, held = start(workers=1, coordinator={"max_scans": 1}), s3.hold(mixed.files[0])
    leaving = begin(fleet.cli, "scan", mixed)
    held.wait()
    assert "--max-scans" in fleet.cli.error("scan", delta)
    leaving.process.kill()
    wait_until(lambda: fleet.cli.run("scan", delta).returncode == 0, "a scan to be admitted")


def test_all_streams_of_a_scan_take_one_place(start, mixed, s3):
    fleet, held = start(workers=1, coordinator={"max_scans": 1}), s3.hold("/data/")
    found = endpoints(fleet.coordinators[0].url, mixed, streams=8)
    with flight.connect(fleet.coordinators[0].url) as client:
        readers = [client.do_get(endpoint.ticket, call()) for endpoint in found]
        held.wait(8)
        held.release()
        assert_in_order(pa.concat_tables(reader.read_all() for reader in readers), mixed.rows)


def test_only_so_many_tables_are_planned_at_once(start, mixed, s3):
    fleet, held = start(workers=1), s3.hold(r"metadata\.json")
    metadata = f"{mixed}/metadata/{mixed.table.metadata_path.name}"
    with ThreadPoolExecutor(40) as pool:
        try:
            plans = [pool.submit(endpoints, fleet.coordinators[0].url, metadata) for _ in range(40)]
            held.wait(32)
            s3.wait_until_quiet()
            assert held.hits == 32
        finally:
            held.release()
        assert all(plan.result() for plan in plans)


def test_a_job_past_the_limit_is_refused(start, mixed):
    fleet = start(workers=0, coordinators=2, coordinator={"max_jobs": 2})
    first, second = fleet.coordinators
    kept = submit(first.cli, mixed, idempotency_key="kept")
    submit(first.cli, mixed)
    assert "--max-jobs" in second.cli.error("jobs", "submit", mixed)
    assert submit(second.cli, mixed, idempotency_key="kept") == kept


@pytest.mark.parametrize("command", [["scan"], ["jobs", "submit"]], ids=["scan", "job"])
def test_a_scan_too_large_to_plan_fails_alone(start, begin, many_files, mixed, s3, command):
    fleet, held = start(workers=1, coordinator={"plan_memory": "1MiB"}), s3.hold(mixed.middle)
    running = begin(fleet.cli, "scan", mixed)
    held.wait()
    assert "--plan-memory" in fleet.cli.error(*command, many_files)

    held.release()
    assert_in_order(running.result().rows, mixed.rows)
    assert fleet.cli.scan(many_files, where="id = 7").rows["id"].to_pylist() == [7]


@pytest.fixture(scope="module")
def many_files(lake):
    table = IcebergTable(lake / "many", uri="s3://lake/many")
    first, links = table.data_file(orders([0])), []
    for _ in range(4000):
        (path := table.new_path("data", "link.parquet")).hardlink_to(first.path)
        uri = table.uri_of(path)
        links.append(replace(first, path=path, uri=uri, record=first.record | {"file_path": uri}))
    table.commit(table.data_file(orders([7])), *links)
    return table

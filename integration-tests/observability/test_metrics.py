from contextlib import contextmanager
from urllib.error import HTTPError

import pyarrow as pa
import pyarrow.parquet as pq

from testkit import Server, wait_until
from testkit.fleet import Etcd
from testkit.services import NO_PROXY

DATA_FILES = r"data\.parquet"


@contextmanager
def scanning(fleet, table, **options):
    with fleet.cli.start("scan", table, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(member, **expected):
    """Gauges settle just after the client has its answer."""
    wanted = {f"scanfleet_{name}": value for name, value in expected.items()}
    wait_until(lambda: wanted.items() <= member.metrics().items(), f"{wanted}")


def outcomes(coordinator):
    metrics = coordinator.metrics()
    return [metrics[f'scanfleet_scans_total{{outcome="{outcome}"}}'] for outcome in ["ok", "error", "cancelled"]]


def status(member, path):
    try:
        with NO_PROXY.open(member.http_url + path, timeout=60) as response:
            return response.status
    except HTTPError as error:
        return error.code


def test_a_scan_is_counted(start_fleet, table, s3):
    fleet = start_fleet()
    (coordinator,), (worker,) = fleet.coordinators, fleet.workers.values()
    result = fleet.cli.scan(table.uri)

    wait_for(
        coordinator, rows_total=len(table.rows()), scans_active=0, backlog_tasks=0, workers=1, task_retries_total=0
    )
    assert result.rows.nbytes / 2 < coordinator.metrics()["scanfleet_sent_bytes_total"] < result.rows.nbytes * 3
    requests = [request for request in s3.reads("") if request.access_key == worker.id]
    wait_for(
        worker,
        store_request_seconds_count=len(requests),
        store_read_bytes_total=sum(len(request.bytes) for request in requests),
    )


def test_outcomes(start_fleet, table, s3):
    fleet = start_fleet()
    (coordinator,) = fleet.coordinators
    fleet.cli.scan(table.uri)
    wait_until(lambda: outcomes(coordinator) == [1, 0, 0])

    held = s3.hold(DATA_FILES)
    with scanning(fleet, table.uri):
        held.wait()
    wait_until(lambda: outcomes(coordinator) == [1, 0, 1])
    held.release()

    table.files()[0].path.unlink()
    fleet.cli.error("scan", table.uri)
    wait_until(lambda: outcomes(coordinator) == [1, 1, 1])


def test_deletes_are_referenced_during_a_scan_and_idle_after_it(start_fleet, table, s3):
    fleet = start_fleet()
    (worker,) = fleet.workers.values()
    held = s3.hold(DATA_FILES, skip=2)
    with scanning(fleet, table.uri, output="/dev/null") as scan:
        held.wait()
        in_use = ["worker_assignments", "worker_reserved_bytes", "delete_references", "delete_bytes_held"]
        wait_until(lambda: all(worker.metrics()[f"scanfleet_{name}"] > 0 for name in in_use))
        held.release()
        assert scan.wait(120) == 0
    wait_for(worker, **dict.fromkeys(in_use, 0))

    cold = worker.metrics()
    assert cold["scanfleet_delete_loads_total"] > 0 and cold["scanfleet_delete_bytes_idle"] > 0
    fleet.cli.scan(table.uri)
    warm = worker.metrics()
    assert warm["scanfleet_delete_loads_total"] == cold["scanfleet_delete_loads_total"]
    assert warm["scanfleet_delete_hits_total"] > cold["scanfleet_delete_hits_total"]


def test_retries_and_the_number_of_workers(start_fleet, table, s3):
    fleet = start_fleet(lease_ttl="2s")
    (coordinator,), (first,) = fleet.coordinators, fleet.workers.values()
    held = s3.hold(DATA_FILES)
    with scanning(fleet, table.uri, output="/dev/null") as scan:
        held.wait()
        fleet.add_worker()
        wait_for(coordinator, workers=2)
        first.process.kill()
        held.release()
        assert scan.wait(120) == 0
    assert coordinator.metrics()["scanfleet_task_retries_total"] > 0
    wait_for(coordinator, workers=1, rows_total=len(table.rows()))


def test_backlog_counts_tasks_that_wait_for_workers_and_not_for_the_client(start_fleet, table, s3):
    directory = table.path.with_name("wide")
    directory.mkdir()
    for number in range(100):
        pq.write_table(pa.table({"text": pa.repeat("." * 4096, 1000)}), directory / f"{number}.parquet")
    fleet = start_fleet(stall_timeout="10m")
    (coordinator,) = fleet.coordinators

    held = s3.hold(r"wide/\d", when=lambda request: request.access_key in fleet.workers)
    with scanning(fleet, "s3://lake/wide", format="arrow") as unread:
        wait_until(lambda: coordinator.metrics()["scanfleet_backlog_tasks"] > 0, "a backlog")
        held.release()
        unread.stdout.read(1 << 20)
        wait_for(coordinator, backlog_tasks=0, scans_active=1)
        assert coordinator.metrics()["scanfleet_rows_total"] < 100 * 1000


def test_probes_and_the_etcd_gauge(tmp_path):
    with Etcd(tmp_path) as etcd:
        etcd.stop()
        with Server("worker", allow=tmp_path, etcd=etcd.url, lease_ttl="2s", http_listen="127.0.0.1:0") as worker:
            assert (status(worker, "/healthz"), status(worker, "/readyz")) == (200, 503)
            etcd.start()
            wait_until(lambda: status(worker, "/readyz") == 200)
            wait_for(worker, etcd_connected=1)

            etcd.stop()
            wait_for(worker, etcd_connected=0)
            assert status(worker, "/readyz") == 200, "an outage of etcd must not take the fleet out of its Service"

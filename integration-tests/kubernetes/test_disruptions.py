"""Each test disturbs the fleet in the middle of a scan, which must still return the exact rows in the usual order."""

import pytest

from kubernetes.release import PacedScan

READ_BYTES = "scanfleet_store_read_bytes_total"


@pytest.fixture
def finish(cluster, fleet, table, live_rows):
    """Reads the rest of a scan, checks it, and returns its statistics."""
    with PacedScan(cluster, "client", table.uri, "--columns=id") as undisturbed:
        order = undisturbed.finish()[0]["id"]

    def finish(scan):
        rows, stats = scan.finish()
        assert rows["id"].equals(order)
        rows = rows.sort_by("id")
        assert all(rows[name].equals(live_rows[name]) for name in live_rows.column_names)
        return stats

    return finish


@pytest.fixture
def tenth(live_rows):
    return len(live_rows) // 10


def rows_sent(fleet):
    return sum(fleet.metric("coordinator", "scanfleet_rows_total").values())


def busy_pod(fleet, role, gauge, scan):
    """A pod that is working on the scan now. A scan left unread gives up its work, so this reads on."""

    def find():
        scan.read(1)
        return next((pod for pod, value in fleet.metric(role, gauge).items() if value > 0), None)

    return fleet.cluster.wait(find, f"a busy {role}")


def test_scaling_from_one_worker_to_four_to_two(cluster, fleet, table, finish, tenth):
    fleet.scale_workers(1)
    with PacedScan(cluster, "client", table.uri) as scan:
        scan.read(1)
        scan.read_during(lambda: fleet.scale_workers(4), tenth)
        scan.read(3 * tenth)
        leaving = ["scanfleet-worker-2", "scanfleet-worker-3"]
        cluster.wait(lambda: any(fleet.metrics(pod)[READ_BYTES] for pod in leaving), "the new workers to take part")

        scan.read_during(lambda: fleet.scale_workers(2), tenth)
        before = rows_sent(fleet)
        finish(scan)
    assert rows_sent(fleet) > before, "the scan outlasted the scaling"


def test_deleting_a_worker_pod(cluster, fleet, table, finish, tenth):
    with PacedScan(cluster, "client", table.uri) as scan:
        scan.read(tenth)
        victim = busy_pod(fleet, "worker", "scanfleet_worker_assignments", scan)
        scan.read_during(lambda: fleet.replace_pod(victim), tenth)
        fleet.wait_for_workers(2)
        assert finish(scan)["task_retries"] > 0
    assert list(fleet.workers()) == ["scanfleet-worker-0", "scanfleet-worker-1"], "the new pod has the old id"


def test_deleting_a_coordinator_pod(cluster, fleet, table, finish, tenth):
    with PacedScan(cluster, "client", table.uri) as scan:
        scan.read(tenth)
        victim = busy_pod(fleet, "coordinator", "scanfleet_scans_active", scan)
        before = fleet.metric("coordinator", "scanfleet_rows_total")
        scan.read_during(lambda: fleet.replace_pod(victim), tenth)
        finish(scan)
    after = fleet.metric("coordinator", "scanfleet_rows_total")
    assert victim not in after
    assert any(rows > before.get(pod, 0) for pod, rows in after.items()), "another coordinator sent the rest"


def test_a_rolling_upgrade(cluster, fleet, table, finish, tenth):
    def upgrade():
        fleet.values = fleet.values | {"tuning": fleet.values["tuning"] | {"batch_rows": 400}}
        fleet.upgrade()
        fleet.wait_until_settled()

    old_pods = fleet.uids("coordinator", "worker")
    with PacedScan(cluster, "client", table.uri) as scan:
        scan.read(1)
        scan.read_during(upgrade, 3 * tenth)
        assert not old_pods & fleet.uids("coordinator", "worker")
        finish(scan)
    assert rows_sent(fleet) > 0, "the new pods sent the rest"

"""etcd that is lost, comes back, forgets, or compacts what a watch has not seen."""

import shutil

import pytest

from fleet.relay import Relay
from fleet.support import assert_in_order, grpcurl, show, submit
from testkit import wait_until
from testkit.fleet import Etcd, ReplicatedEtcd


@pytest.fixture
def own_etcd(tmp_path, stack):
    return stack.enter_context(Etcd(tmp_path))


def connected(members):
    return [member.metrics()["scanfleet_etcd_connected"] for member in members]


@pytest.mark.parametrize("kind", ["scan", "job", "direct job"])
def test_scans_go_on_while_etcd_is_down(start, begin, own_etcd, mixed, s3, kind):
    fleet = start(etcd=own_etcd, workers=1, lease_ttl="2s", http_listen="127.0.0.1:0")
    members, held = [*fleet.coordinators, *fleet.workers.values()], s3.hold(mixed.middle)
    job = submit(fleet.cli, mixed, direct=kind == "direct job")
    scan = begin(fleet.cli, *(["scan", mixed] if kind == "scan" else ["jobs", "fetch", job]))
    held.wait()
    own_etcd.stop()
    wait_until(lambda: not any(connected(members)), "every member to miss etcd")
    held.release()

    result = scan.result()
    assert_in_order(result.rows, mixed.rows)
    assert result.stats["task_retries"] == 0
    assert_in_order(fleet.cli.scan(mixed, streams=2, direct=True).rows, mixed.rows)
    fleet.assert_released()

    own_etcd.start()
    wait_until(lambda: all(connected(members)), "every member to find etcd")
    fleet.add_worker()
    fleet.wait_for_workers(fleet.workers)
    assert show(fleet.cli, job)["id"] == job


def test_jobs_need_a_quorum_of_etcd_and_scans_do_not(start, stack, tmp_path, mixed):
    etcd = stack.enter_context(ReplicatedEtcd(tmp_path))
    fleet = start(etcd=etcd, workers=1, lease_ttl="30s")

    def submitting():
        return fleet.coordinators[0].cli.run("jobs", "submit", mixed)

    etcd.members[0].stop()
    wait_until(lambda: submitting().returncode == 0, "two members to take a job")

    etcd.members[1].stop()
    done = grpcurl(fleet.coordinators[0], "scanfleet.v1.Coordinator/SubmitJob", body={"request": {"table": str(mixed)}})
    assert "Unavailable" in done.stderr and "etcd" in done.stderr
    assert_in_order(fleet.cli.scan(mixed).rows, mixed.rows)

    etcd.members[0].start()
    wait_until(lambda: submitting().returncode == 0, "the quorum to return")
    fleet.add_worker()
    fleet.wait_for_workers(fleet.workers)


def test_submitting_without_etcd_fails_clearly(start, own_etcd, mixed):
    fleet = start(etcd=own_etcd, workers=1)
    own_etcd.stop()
    done = grpcurl(fleet.coordinators[0], "scanfleet.v1.Coordinator/SubmitJob", body={"request": {"table": str(mixed)}})
    assert "Unavailable" in done.stderr and "etcd" in done.stderr


def test_members_register_again_in_an_etcd_that_lost_its_data(start, own_etcd, tmp_path, mixed):
    fleet = start(etcd=own_etcd, lease_ttl="2s")
    own_etcd.stop()
    shutil.rmtree(tmp_path / "etcd")
    own_etcd.start()

    wait_until(lambda: len(own_etcd.contents(fleet.prefix)) == 3, "the members to register")
    fleet.add_worker()
    fleet.wait_for_workers(fleet.workers)
    assert_in_order(fleet.cli.scan(mixed).rows, mixed.rows)


def test_a_member_that_starts_before_etcd_waits_for_it(start, own_etcd, mixed):
    fleet = start(etcd=own_etcd, workers=0)
    own_etcd.stop()
    fleet.add_worker()
    own_etcd.start()
    fleet.wait_for_workers(fleet.workers)
    assert_in_order(fleet.cli.scan(mixed).rows, mixed.rows)


def test_a_coordinator_catches_up_on_changes_that_were_compacted_away(start, begin, stack, own_etcd, mixed, s3):
    link = stack.enter_context(Relay(own_etcd.url, scheme="http"))
    fleet, held = (
        start(etcd=own_etcd, workers=1, drain_timeout="0s", coordinator={"etcd": link.url}),
        s3.hold(mixed.middle),
    )
    scan = begin(fleet.cli, "scan", mixed)
    held.wait()

    link.cut()
    fleet.add_worker("newcomer")
    fleet.workers["worker-0"].process.terminate()
    fleet.workers["worker-0"].process.wait(60)
    wait_until(lambda: any("newcomer" in key for key in own_etcd.contents(fleet.prefix)), "the newcomer to register")
    for _ in range(2):
        revision = own_etcd.call("kv/put", key=b"/other", value=b"")["header"]["revision"]
    own_etcd.call("kv/compaction", revision=revision, physical=True)
    assert [worker["id"] for worker in fleet.cli.lines("workers")] == ["worker-0"]
    link.restore()

    fleet.wait_for_workers(["newcomer"])
    held.release()
    assert_in_order(scan.result().rows, mixed.rows)
    assert s3.reads(mixed.files[-1])[-1].access_key == "newcomer"


def test_fleets_with_different_prefixes_do_not_meet(start, mixed):
    one, other = start(workers=1), start(workers=0)
    submit(one.cli, mixed)
    assert other.cli.lines("workers") == other.cli.lines("jobs", "list") == []

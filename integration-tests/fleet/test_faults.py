"""Members and clients that die, freeze, leave or stall in the middle of a scan."""

import signal

import pytest
from pyarrow import flight

from fleet.relay import Relay
from fleet.support import assert_in_order, reader_of, show, submit
from testkit import Cli, iceberg_orders, wait_until

both_routes = pytest.mark.parametrize("direct", [False, True], ids=["relayed", "direct"])


def busy_worker(fleet):
    (id,) = [id for id, load in fleet.loads().items() if load["assignments"]]
    return fleet.workers[id]


@both_routes
def test_a_killed_workers_tasks_go_to_another(start, begin, mixed, s3, direct):
    fleet, held = start(workers=2), s3.hold(mixed.middle)
    scan = begin(fleet.cli, "scan", mixed, direct=direct)
    held.wait()
    victim = reader_of(s3, mixed.middle)
    fleet.workers[victim].process.kill()
    wait_until(lambda: s3.reads(mixed.middle)[-1].access_key != victim, "another worker to take over")
    held.release()

    result = scan.result()
    assert_in_order(result.rows, mixed.rows)
    assert result.stats["task_retries"] > 0
    fleet.assert_released()


@both_routes
def test_a_task_that_was_partly_delivered_resumes_at_its_next_row(start, begin, one_task, s3, direct):
    fleet = start(workers=2)
    scan = begin(fleet.cli, "scan", one_task, direct=direct).take_some()
    busy_worker(fleet).process.kill()

    assert_in_order(scan.result().rows, one_task.rows)
    assert {request.access_key for request in s3.reads(one_task.files[0])} == set(fleet.workers)
    fleet.assert_released()


def test_a_limit_is_exact_across_a_retry(start, begin, one_task):
    fleet = start(workers=2)
    scan = begin(fleet.cli, "scan", one_task, limit=14_001).take_some()
    busy_worker(fleet).process.kill()
    result = scan.result()
    assert_in_order(result.rows, one_task.rows[:14_001])
    assert result.stats["task_retries"] > 0


def kill_all_workers(fleet, begin, sample, s3):
    held = s3.hold(sample.middle)
    scan = begin(fleet.cli, "scan", sample)
    held.wait()
    for worker in fleet.workers.values():
        worker.process.kill()
        worker.process.wait()
    held.release()
    return scan


def test_a_scan_waits_for_a_new_worker_when_all_have_died(start, begin, mixed, s3):
    fleet = start(workers=2)
    scan = kill_all_workers(fleet, begin, mixed, s3)
    fleet.add_worker("replacement")
    assert_in_order(scan.result().rows, mixed.rows)
    assert s3.reads(mixed.middle)[-1].access_key == "replacement"
    fleet.assert_released()


def test_a_scan_fails_clearly_when_all_have_died_and_none_comes(start, begin, mixed, s3):
    fleet = start(workers=2, lease_ttl="2s", coordinator={"worker_grace": "1s"})
    assert "no worker" in kill_all_workers(fleet, begin, mixed, s3).error()
    fleet.wait_for_workers([])
    with pytest.raises(flight.FlightError, match="no worker"):
        fleet.coordinators[0].do_get(mixed).read_all()

    fleet.add_worker("replacement")
    fleet.wait_for_workers(["replacement"])
    assert_in_order(fleet.cli.scan(mixed).rows, mixed.rows)


def test_a_worker_that_restarts_under_its_id_is_used_again(start, mixed):
    fleet = start(workers=1, lease_ttl="10m")
    assert_in_order(fleet.cli.scan(mixed).rows, mixed.rows)
    fleet.workers["worker-0"].process.kill()
    fleet.add_worker("worker-0")
    assert_in_order(fleet.cli.scan(mixed).rows, mixed.rows)


def test_a_worker_frozen_past_its_lease_is_replaced_and_later_rejoins(start, begin, one_task, s3):
    fleet = start(workers=2, lease_ttl="2s")
    scan = begin(fleet.cli, "scan", one_task).take_some()
    victim = busy_worker(fleet)
    victim.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: not any(victim.id in key for key in fleet.etcd.contents(fleet.prefix)), "the lease to end")

    result = scan.result()
    assert_in_order(result.rows, one_task.rows)
    assert result.stats["task_retries"] > 0
    victim.process.send_signal(signal.SIGCONT)
    fleet.wait_for_workers(fleet.workers)
    fleet.assert_released()


@pytest.mark.parametrize("as_job", [False, True], ids=["scan", "job"])
def test_the_client_resumes_through_another_coordinator(start, begin, one_task, s3, as_job):
    fleet = start(workers=1, coordinators=2)
    command = ["jobs", "fetch", submit(fleet.cli, one_task)] if as_job else ["scan", one_task]
    scan = begin(fleet.cli, *command).take_some()
    assert fleet.total("assignments") == 1 and not reads_of(s3, "coordinator-1")
    fleet.coordinators[0].process.kill()

    assert_in_order(scan.result().rows, one_task.rows)
    assert reads_of(s3, "coordinator-1")
    assert not as_job or show(fleet.cli, command[-1])["state"] == "finished"
    fleet.assert_released()


def reads_of(s3, member):
    return [request for request in s3.requests if request.access_key == member]


def test_a_direct_stream_outlives_the_coordinator_that_issued_it(start, begin, mixed, s3):
    fleet, held = start(workers=1, coordinators=2), s3.hold(mixed.files[0])
    scan = begin(fleet.cli, "scan", mixed, streams=8, direct=True)
    held.wait()
    fleet.coordinators[0].process.kill()
    held.release()
    assert_in_order(scan.result().rows, mixed.rows)
    fleet.assert_released()


def test_a_stream_that_loses_its_coordinator_never_ends_cleanly(start, mixed, s3):
    fleet, held = start(workers=1, coordinators=2), s3.hold(mixed.middle)
    reader = fleet.coordinators[0].do_get(mixed)
    held.wait()
    fleet.coordinators[0].process.kill()
    with pytest.raises(flight.FlightError):
        reader.read_all()
    fleet.assert_released()


@pytest.mark.parametrize("link", ["client to coordinator", "coordinator to worker"])
def test_a_broken_connection_is_made_again(start, begin, stack, one_task, link):
    relay, to_worker = stack.enter_context(Relay()), link.endswith("worker")
    fleet = start(workers=1, worker={"advertise": relay.url if to_worker else None})
    relay.point_at((fleet.workers["worker-0"] if to_worker else fleet.coordinators[0]).url)
    scan = begin(fleet.cli if to_worker else Cli(server=relay.url), "scan", one_task).take_some()
    before = relay.connections
    relay.break_connections()

    assert_in_order(scan.result().rows, one_task.rows)
    assert relay.connections > before
    fleet.assert_released()


def test_a_draining_worker_takes_no_more_work_and_finishes_what_it_has(start, begin, mixed, s3):
    fleet, held = start(workers=1, lease_ttl="10m", drain_timeout="10m"), s3.hold(mixed.files[-1])
    scan, leaving = begin(fleet.cli, "scan", mixed), fleet.workers["worker-0"]
    held.wait()
    leaving.process.terminate()
    fleet.wait_for_workers([])
    assert leaving.process.poll() is None
    held.release()

    result = scan.result()
    assert_in_order(result.rows, mixed.rows)
    assert result.stats["task_retries"] == 0 and leaving.process.wait(60) == 0
    assert not any(leaving.id in key for key in fleet.etcd.contents(fleet.prefix))


def test_every_worker_is_replaced_under_load(start, begin, mixed, s3):
    fleet, held = start(workers=2), s3.hold(mixed.files[1])
    scans = [begin(fleet.cli, "scan", mixed, direct=direct) for direct in (False, False, True)]
    held.wait(len(scans))
    old = list(fleet.workers.values())
    for worker in old:
        worker.process.terminate()
        fleet.add_worker()
    fleet.wait_for_workers(["worker-2", "worker-3"])
    held.release()

    for scan in scans:
        assert_in_order(scan.result().rows, mixed.rows)
    assert [worker.process.wait(60) for worker in old] == [0, 0]
    fleet.assert_released()


@pytest.mark.parametrize("role", ["worker", "coordinator"])
def test_a_drain_ends_at_its_deadline_and_the_scan_goes_on_elsewhere(start, begin, one_task, role):
    fleet = start(workers=2, coordinators=2, drain_timeout="1s", stall_timeout="10m")
    scan = begin(fleet.cli, "scan", one_task).take_some()
    leaving = busy_worker(fleet) if role == "worker" else fleet.coordinators[0]
    leaving.process.terminate()
    assert leaving.process.wait(60) == 0

    assert_in_order(scan.result().rows, one_task.rows)
    fleet.assert_released()


def test_a_draining_coordinator_finishes_its_streams(start, mixed, s3):
    fleet, held = start(workers=1, drain_timeout="10m"), s3.hold(mixed.middle)
    (coordinator,) = fleet.coordinators
    reader = coordinator.do_get(mixed)  # pyarrow would not resume.
    held.wait()
    coordinator.process.terminate()
    wait_until(lambda: coordinator.cli.run("health").returncode, "the coordinator to stop serving")
    held.release()
    assert_in_order(reader.read_all(), mixed.rows)
    del reader
    assert coordinator.process.wait(60) == 0


@both_routes
def test_a_stalled_client_frees_what_it_held_and_can_go_on(start, begin, one_task, direct):
    fleet = start(workers=1, stall_timeout="1s")
    scan = begin(fleet.cli, "scan", one_task, direct=direct).take_some()
    wait_until(lambda: fleet.total("evictions"), "the stall to be noticed")
    wait_until(lambda: fleet.total("reserved_bytes") == fleet.total("delete_references") == 0, "the release")

    assert_in_order(scan.result().rows, one_task.rows)
    fleet.assert_released()


@both_routes
def test_a_client_that_dies_frees_what_it_held(start, begin, mixed, s3, direct):
    fleet, held = start(workers=2, stall_timeout="10m"), s3.hold("positions")
    scan = begin(fleet.cli, "scan", mixed, direct=direct)
    held.wait()
    assert fleet.total("reserved_bytes") and fleet.total("delete_references")
    scan.process.kill()
    fleet.assert_released()


@both_routes
def test_an_error_in_the_data_is_not_retried(start, lake, s3, direct):
    table = iceberg_orders(lake / f"damaged-{direct}", uri=f"s3://lake/damaged-{direct}")
    file = table.files()[1]
    file.path.write_bytes(bytes(file.path.stat().st_size))
    fleet = start(workers=3, coordinators=2)

    assert f"data file {file.uri}" in fleet.cli.error("scan", table, direct=direct)
    assert len({request.access_key for request in s3.reads(file.path.name)}) == 1
    fleet.assert_released()

"""Scan jobs, through the command line and through grpcurl, and through any coordinator."""

import json

import pyarrow as pa
import pytest
from pyarrow import flight

from fleet.support import assert_in_order, fetch, grpcurl, show, submit
from testkit import iceberg_orders, orders, wait_until


def rpc(member, method, **body):
    """The messages that a method of the coordinator's API answers with."""
    done = grpcurl(member, f"scanfleet.v1.Coordinator/{method}", body=body)
    assert done.returncode == 0, done.stderr
    return json.loads("[" + done.stdout.replace("}\n{", "},{") + "]")


def test_submitting_plans_and_only_fetching_reads(fleet, mixed, s3):
    first, second = fleet.coordinators
    job = submit(first.cli, mixed)
    ready = show(second.cli, job)
    assert (ready["state"], ready["tasks"], ready["tasks_done"]) == ("ready", len(mixed.files), 0)
    assert not s3.paths("/data/")

    for coordinator in (second, first):
        assert_in_order(coordinator.cli.read("jobs", "fetch", job).rows, mixed.rows)
        done = show(first.cli, job)
        assert (done["state"], done["tasks_done"], done["rows"]) == ("finished", ready["tasks"], len(mixed.rows))


@pytest.mark.parametrize("route", [{"streams": 3}, {"streams": 3, "direct": True}], ids=["streams", "direct"])
def test_a_job_keeps_its_request(fleet, local, mixed, route):
    query = {"columns": ["id", "amount"], "where": "amount > 30"}
    job, expected = submit(fleet.cli, mixed, **query, **route), local.scan(mixed, **query).rows
    assert_in_order(fleet.coordinators[1].cli.read("jobs", "fetch", job).rows, expected)
    done = show(fleet.cli, job)
    assert (done["state"], done["rows"]) == ("finished", len(expected))


def test_a_job_outlives_a_commit_and_every_coordinator(start, lake, local):
    fleet, table = start(workers=1), iceberg_orders(lake / "outlived", uri="s3://lake/outlived")
    job, before = submit(fleet.cli, table), local.scan(table).rows
    table.upsert(orders(range(50), revision=9))
    fleet.coordinators[0].process.kill()
    assert_in_order(fleet.add_coordinator().cli.read("jobs", "fetch", job).rows, before)


def test_an_idempotency_key_gives_the_first_job_again(fleet, mixed, delta):
    first, second = fleet.coordinators
    job = submit(first.cli, mixed, idempotency_key="nightly")
    assert submit(second.cli, mixed, idempotency_key="nightly") == job
    assert submit(second.cli, mixed, idempotency_key="weekly") != job
    assert submit(first.cli, mixed) != submit(first.cli, mixed)
    assert "idempotency" in second.cli.error("jobs", "submit", delta, idempotency_key="nightly")


def test_jobs_are_listed_newest_first(fleet, mixed):
    jobs = [submit(coordinator.cli, mixed) for coordinator in fleet.coordinators]
    assert [job["id"] for job in fleet.cli.lines("jobs", "list")][:2] == jobs[::-1]


def test_progress_is_seen_through_another_coordinator(fleet, begin, stack, mixed, s3):
    first, second = fleet.coordinators
    job, held = submit(first.cli, mixed), s3.hold(mixed.middle)
    watch = stack.enter_context(second.cli.start("jobs", "show", job, watch=True))
    stack.callback(watch.kill)
    updates = map(json.loads, watch.stdout)
    assert next(updates)["state"] == "ready"

    fetching = begin(first.cli, "jobs", "fetch", job)
    held.wait()
    partway = next(update for update in updates if update["tasks_done"])
    assert partway["state"] == "running" and partway["tasks_done"] < partway["tasks"]
    held.release()
    assert_in_order(fetching.result().rows, mixed.rows)
    assert list(updates)[-1]["state"] == "finished" and watch.wait() == 0


@pytest.mark.parametrize("direct", [False, True])
def test_cancelling_through_another_coordinator_ends_a_running_fetch(fleet, begin, mixed, s3, direct):
    first, second = fleet.coordinators
    job, held = submit(first.cli, mixed, direct=direct), s3.hold(mixed.middle)
    fetching = begin(first.cli, "jobs", "fetch", job)
    held.wait()
    second.cli.output("jobs", "cancel", job)

    assert "cancelled" in fetching.error()
    fleet.assert_released()
    assert show(first.cli, job)["state"] == "cancelled"
    held.release()
    assert "cancelled" in first.cli.error("jobs", "fetch", job)


def test_a_failed_job_says_why_and_can_be_fetched_again(fleet, lake, local):
    table = iceberg_orders(lake / "mended", uri="s3://lake/mended")
    job, expected, file = submit(fleet.cli, table), local.scan(table).rows, table.files()[1]
    file.path.rename(lake / "aside")
    assert file.uri in fleet.cli.error("jobs", "fetch", job)
    failed = show(fleet.coordinators[1].cli, job)
    assert failed["state"] == "failed" and file.uri in failed["error"]

    (lake / "aside").rename(file.path)
    assert_in_order(fleet.cli.read("jobs", "fetch", job).rows, expected)
    assert show(fleet.cli, job)["state"] == "finished"


def test_a_jobs_record_is_small_and_expires(fleet, grouped):
    def stored():
        return [value for key, value in fleet.etcd.contents(fleet.prefix).items() if job in key]

    job = submit(fleet.cli, grouped, ttl="5s")
    assert 0 < sum(map(len, stored())) < 500
    fleet.cli.output("jobs", "cancel", job)  # This adds a key, which must expire too.
    wait_until(lambda: not stored(), "the job to expire")
    assert job in fleet.cli.error("jobs", "fetch", job)
    assert job not in [listed["id"] for listed in fleet.cli.lines("jobs", "list")]


@pytest.mark.parametrize("action", ["show", "fetch", "cancel"])
def test_an_unknown_job_is_named(fleet, action):
    assert "no-such-job" in fleet.cli.error("jobs", action, "no-such-job")


def test_a_bad_request_makes_no_job(fleet, mixed):
    before = {job["id"] for job in fleet.cli.lines("jobs", "list")}
    assert "amount" in fleet.cli.error("jobs", "submit", mixed, where="amuont > 1")
    assert {job["id"] for job in fleet.cli.lines("jobs", "list")} <= before


def test_serve_keeps_jobs_without_etcd(serve, store, mixed):
    cli = serve(allow="s3://lake", env=store.env).cli
    job, brief = submit(cli, mixed, streams=2), submit(cli, mixed, ttl="1s")
    assert_in_order(cli.read("jobs", "fetch", job).rows, mixed.rows)
    assert show(cli, job)["state"] == "finished"
    cli.output("jobs", "cancel", job)
    assert "cancelled" in cli.error("jobs", "fetch", job)
    wait_until(lambda: [listed["id"] for listed in cli.lines("jobs", "list")] == [job], "a job to expire")
    assert brief in cli.error("jobs", "show", brief)


def test_grpcurl_finds_the_services_and_their_health(fleet):
    coordinator = fleet.coordinators[0]
    assert {"scanfleet.v1.Coordinator", "grpc.health.v1.Health"} <= set(grpcurl(coordinator, "list").stdout.split())
    assert "idempotency_key" in grpcurl(coordinator, "describe", "scanfleet.v1.SubmitJobRequest").stdout
    assert json.loads(grpcurl(coordinator, "grpc.health.v1.Health/Check").stdout) == {"status": "SERVING"}


def test_grpcurl_and_pyarrow_are_a_whole_client(fleet, mixed):
    first, second = fleet.coordinators
    (job,) = rpc(first, "SubmitJob", request={"table": str(mixed), "streams": 2})
    assert job["state"] == "STATE_READY" and rpc(second, "GetJob", id=job["id"]) == [job]
    assert job["id"] in [listed["id"] for listed in rpc(second, "ListJobs")]

    parts = [fetch(second.url, flight.Ticket(endpoint["ticket"])) for endpoint in job["endpoints"]]
    assert_in_order(pa.concat_tables(parts), mixed.rows)
    assert rpc(first, "WatchJob", id=job["id"])[-1]["state"] == "STATE_FINISHED"
    assert rpc(second, "CancelJob", id=job["id"])[0]["state"] == "STATE_CANCELLED"
    assert {worker["id"] for worker in rpc(first, "ListWorkers")[0]["workers"]} == set(fleet.workers)
    assert "NotFound" in grpcurl(first, "scanfleet.v1.Coordinator/GetJob", body={"id": "absent"}).stderr

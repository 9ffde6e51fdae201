"""A fleet returns what a scan in process returns, however the result is cut up and reached."""

import json

import pyarrow as pa
import pytest
from pyarrow import flight

from fleet.relay import Relay
from fleet.support import assert_in_order, call, endpoints, fetch
from testkit import Cli, iceberg_orders, orders
from testkit.fleet import free_port

ROUTES = {"relayed": {}, "streams": {"streams": 5}, "direct": {"streams": 5, "direct": True}}
every_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)


@every_route
@pytest.mark.parametrize("name", ["mixed", "delta"])
def test_rows_come_in_the_order_of_a_scan_in_process(request, fleet, local, name, route):
    sample = request.getfixturevalue(name)
    assert_in_order(fleet.cli.scan(sample, **route).rows, sample.rows)
    for query in ({"columns": ["id", "_file", "_pos"], "where": "amount > 60"}, {"limit": 137}, {"where": "id < 0"}):
        assert_in_order(fleet.cli.scan(sample, **query, **route).rows, local.scan(sample, **query).rows)
    fleet.assert_released()


def test_counts(fleet, mixed, delta):
    for sample in (mixed, delta):
        assert fleet.cli.count(sample) == len(sample.rows)
        assert fleet.cli.count(sample, where="amount > 60") == sum(a > 60 for a in sample.rows["amount"].to_pylist())


def test_masks(fleet, local, mixed, delta):
    for sample in (mixed, delta):
        for query in ({}, {"where": "amount > 60"}):
            expected = local.read("masks", sample, **query).rows
            assert len(expected) > 1 and fleet.cli.read("masks", sample, **query).rows.equals(expected)


@every_route
def test_changes(fleet, local, mixed, delta, route):
    for sample, first in ((mixed, next(iter(mixed.table.snapshots))), (delta, 0)):
        expected = local.read("changes", sample, from_=first).rows
        assert "delete" in expected["_change_type"].to_pylist()
        assert_in_order(fleet.cli.read("changes", sample, from_=first, **route).rows, expected)


def test_streams_are_balanced_and_concatenate_to_the_whole(fleet, grouped):
    url = fleet.coordinators[0].url
    parts = [fetch(url, endpoint.ticket) for endpoint in endpoints(url, grouped, streams=4)]
    assert len(parts) == 4 and max(map(len, parts)) <= 1.25 * len(grouped.rows) / 4
    assert_in_order(pa.concat_tables(parts), grouped.rows)


def test_there_are_no_more_streams_than_tasks_and_a_limit_is_one_stream(fleet, delta):
    url = fleet.coordinators[0].url
    assert 1 < len(endpoints(url, delta, streams=1000)) <= len(delta.files)
    assert len(endpoints(url, delta, streams=4, limit=500)) == 1


def test_by_default_a_client_needs_no_address_but_the_one_it_has(fleet, mixed):
    found = endpoints(fleet.coordinators[0].url, mixed)
    assert [endpoint.locations for endpoint in found] == [[]]


def test_a_load_balancer_may_send_a_ticket_to_any_coordinator(fleet, mixed):
    first, second = fleet.coordinators
    for direct in (False, True):
        found = endpoints(first.url, mixed, streams=4, direct=direct)
        with Relay(second.url, first.url) as balancer:
            parts = [fetch(balancer.url, endpoint.ticket) for endpoint in found]
            assert balancer.connections > 1
        assert_in_order(pa.concat_tables(parts), mixed.rows)


def test_another_coordinator_resumes_from_any_batchs_cursor(fleet, mixed):
    first, second = fleet.coordinators
    chunks = list(first.do_get(mixed))
    assert len(chunks) > 3
    for taken in (1, len(chunks) // 2, len(chunks)):
        cursor = json.loads(chunks[taken - 1].app_metadata.to_pybytes())["cursor"]
        before = pa.Table.from_batches([chunk.data for chunk in chunks[:taken]])
        assert_in_order(pa.concat_tables([before, second.do_get(mixed, cursor=cursor).read_all()]), mixed.rows)


def test_tickets_keep_their_snapshot_after_a_commit(fleet, lake, local):
    table = iceberg_orders(lake / "moving", uri="s3://lake/moving")
    before, found = local.scan(table).rows, endpoints(fleet.coordinators[0].url, table, streams=3)
    table.upsert(orders(range(50), revision=9))
    assert_in_order(pa.concat_tables(fetch(fleet.coordinators[1].url, each.ticket) for each in found), before)
    assert_in_order(fleet.cli.scan(table).rows, local.scan(table).rows)


def test_a_coordinator_carries_no_rows_of_a_direct_scan(start, wide):
    fleet = start(workers=2)
    found = endpoints(fleet.coordinators[0].url, wide, streams=2, direct=True)
    assert {each.locations[0].uri.decode() for each in found} == {worker.url for worker in fleet.workers.values()}
    assert_in_order(pa.concat_tables(fetch(each.locations[0], each.ticket) for each in found), wide.rows)

    with Relay(fleet.coordinators[0].url) as relay:
        assert_in_order(Cli(server=relay.url).scan(wide, streams=2, direct=True).rows, wide.rows)
        assert relay.bytes_from_upstream < wide.rows.nbytes / 100


def test_a_direct_client_that_cannot_reach_a_worker_falls_back(start, stack, mixed):
    relay = stack.enter_context(Relay())
    fleet = start(workers=1, worker={"advertise": relay.url})
    relay.point_at(fleet.workers["worker-0"].url)
    assert_in_order(fleet.cli.scan(mixed).rows, mixed.rows)
    relay.refuse_new()  # The coordinator has its connection. As from outside a cluster, the client gets none.

    assert_in_order(fleet.cli.scan(mixed, streams=2, direct=True).rows, mixed.rows)
    assert relay.refused


def test_a_client_passes_over_a_coordinator_that_is_down(fleet, mixed):
    cli = Cli(server=[f"grpc://127.0.0.1:{free_port()}", fleet.coordinators[1].url])
    assert_in_order(cli.scan(mixed).rows, mixed.rows)
    assert len(cli.lines("workers")) == 3


@pytest.mark.parametrize("direct", [False, True])
def test_opening_every_stream_and_reading_them_in_order_does_not_deadlock(start, wide, direct):
    """As ADBC does it, on one connection, with memory for only two of the streams."""
    fleet = start(workers=1, worker={"memory": "16MiB", "threads": 1, "stall_timeout": "10m"})
    found = endpoints(fleet.coordinators[0].url, wide, streams=4, direct=direct)
    with flight.connect((fleet.workers["worker-0"] if direct else fleet.coordinators[0]).url) as client:
        readers = [client.do_get(endpoint.ticket, call()) for endpoint in reversed(found)][::-1]
        assert len(readers) == 4
        assert_in_order(pa.concat_tables(reader.read_all() for reader in readers), wide.rows)
    fleet.assert_released()


def test_many_streams_share_few_connections_to_a_worker(start, stack, grouped):
    relay = stack.enter_context(Relay())
    fleet = start(workers=1, worker={"advertise": relay.url})
    relay.point_at(fleet.workers["worker-0"].url)
    for direct in (False, True):
        before = relay.connections
        assert_in_order(fleet.cli.scan(grouped, streams=24, direct=direct).rows, grouped.rows)
        assert 1 <= relay.connections - before <= 4


def test_a_quiet_stream_gets_its_schema_and_then_heartbeats(start, grouped, s3):
    fleet, held = start(workers=1), s3.hold("positions")
    with Relay(fleet.coordinators[0].url, idle_seconds=9) as proxy, flight.connect(proxy.url) as client:
        reader = client.do_get(flight.Ticket(json.dumps({"table": str(grouped)})), call())
        assert reader.schema.names == grouped.rows.column_names
        held.wait()
        assert [len(reader.read_chunk().data) for _ in range(2)] == [0, 0]
        held.release()
        assert_in_order(reader.read_all(), grouped.rows)


def test_a_worker_resumes_a_signed_ticket_inside_a_task(fleet, one_task):
    (endpoint,) = endpoints(fleet.coordinators[0].url, one_task, streams=1, direct=True)
    worker = endpoint.locations[0]
    with flight.connect(worker) as client:
        first = next(chunk for chunk in client.do_get(endpoint.ticket, call()) if len(chunk.data))
    ticket = json.loads(endpoint.ticket.ticket) | {"cursor": json.loads(first.app_metadata.to_pybytes())["cursor"]}
    assert len(first.data) < len(one_task.rows)
    assert_in_order(fetch(worker, ticket), one_task.rows[len(first.data) :])

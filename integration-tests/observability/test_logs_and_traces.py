import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from testkit import assert_same_rows, wait_until
from testkit.fleet import free_port


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    """Keeps each span with the name of the service that sent it."""

    def __init__(self):
        self.spans = []

    def Export(self, request, context):
        for batch in request.resource_spans:
            service = attributes(batch.resource)["service.name"]
            self.spans += [(service, span) for scope in batch.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()


def attributes(holder):
    return {attribute.key: attribute.value.string_value for attribute in holder.attributes}


@pytest.fixture
def collector():
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(2))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    collector.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield collector
    server.stop(None).wait()


def submit(fleet, table):
    return fleet.cli.output("jobs", "submit", table.uri).decode().strip()


def lines_of(member, job):
    complete_lines = member.log().split("\n")[:-1]
    return [record for record in map(json.loads, complete_lines) if record.get("span", {}).get("job") == job]


def test_json_logs_carry_the_job_on_both_sides(start_fleet, table):
    fleet = start_fleet(log_format="json", env={"SCANFLEET_LOG": "debug"})
    job = submit(fleet, table)
    fleet.cli.read("jobs", "fetch", job)
    for member in [*fleet.coordinators, *fleet.workers.values()]:
        records = wait_until(lambda member=member: lines_of(member, job), f"{member.id} to log the job")
        assert all({"timestamp", "level", "message"} <= record.keys() for record in records)


def test_a_failed_scan_is_logged_with_its_job_and_cause(start_fleet, table):
    fleet = start_fleet(log_format="json")
    job, lost = submit(fleet, table), table.files()[0]
    lost.path.unlink()
    fleet.cli.error("jobs", "fetch", job)
    wait_until(lambda: lost.uri in json.dumps(lines_of(fleet.coordinators[0], job)), "the failure to be logged")


def test_a_trace_follows_a_scan_from_coordinator_to_worker(collector, start_fleet, table):
    fleet = start_fleet(otlp_endpoint=collector.url, env={"OTEL_BSP_SCHEDULE_DELAY": 100})
    job = submit(fleet, table)
    fleet.cli.read("jobs", "fetch", job)

    def crossings():
        parents = {
            (span.trace_id, span.span_id): span
            for service, span in collector.spans
            if service == "scanfleet-coordinator"
        }
        children = [span for service, span in collector.spans if service == "scanfleet-worker"]
        return [(parents[key], span) for span in children if (key := (span.trace_id, span.parent_span_id)) in parents]

    for parent, child in wait_until(crossings, "a worker's span under a coordinator's"):
        assert attributes(parent)["job"] == attributes(child)["job"] == job


def test_scans_do_not_need_the_collector(start_fleet, table):
    fleet = start_fleet(otlp_endpoint=f"http://127.0.0.1:{free_port()}", env={"OTEL_BSP_SCHEDULE_DELAY": 1})
    assert_same_rows(fleet.cli.scan(table.uri).rows, table.rows())

import json
import ssl
from http.client import HTTPSConnection

import pyarrow.compute as pc
import pytest
from pyarrow import flight

from kubernetes.cluster import CHART
from kubernetes.release import PacedScan, Release
from testkit import assert_same_rows

FEW = {"columns": ["id", "amount"], "filter": "id < 2000"}


def read_few(client, table, token=None):
    headers = [(b"authorization", f"Bearer {token}".encode())] if token else []
    options = flight.FlightCallOptions(headers=headers, timeout=120)
    descriptor = flight.FlightDescriptor.for_command(json.dumps({"table": table.uri, **FEW}))
    (endpoint,) = client.get_flight_info(descriptor, options).endpoints
    assert not endpoint.locations, "a client outside the cluster cannot reach another address"
    return client.do_get(endpoint.ticket, options).read_all()


@pytest.fixture
def few_rows(live_rows):
    return live_rows.select(FEW["columns"]).filter(pc.field("id") < 2000)


def run_last_line_of_notes(release):
    notes = release.cluster.helm("get", "notes", release.name)
    return release.cluster.run("sh", "-c", notes.strip().splitlines()[-1])


def test_helm_test_lists_workers_and_counts_rows(cluster, fleet, live_rows):
    cluster.helm("test", fleet.name)
    assert "scanfleet-worker-1" in cluster.kubectl("logs", "scanfleet-test-workers")
    assert int(cluster.kubectl("logs", "scanfleet-test-count")) == len(live_rows)


def test_notes_end_in_a_command_that_works(fleet):
    listing = run_last_line_of_notes(fleet)
    assert "scanfleet-worker-0" in listing and "scanfleet-worker-1" in listing


def test_port_forward_and_the_token_from_the_notes_are_enough(cluster, fleet, table, few_rows):
    (export,) = [line for line in cluster.helm("get", "notes", fleet.name).splitlines() if "export " in line]
    token = cluster.run("sh", "-c", f'{export}; printf %s "$SCANFLEET_TOKEN"')
    with cluster.port_forward("service/scanfleet", 8815) as port, flight.connect(f"grpc://127.0.0.1:{port}") as client:
        assert_same_rows(read_few(client, table, token), few_rows)
        with pytest.raises(flight.FlightUnauthenticatedError):
            read_few(client, table)


def test_workers_take_threads_and_memory_from_their_limits(fleet):
    workers = fleet.workers().values()
    assert [worker["threads"] for worker in workers] == [1, 1]
    assert [int(worker["memory_bytes"]) for worker in workers] == [256 << 20] * 2


def test_bundled_etcd_demands_a_certificate(cluster, fleet, tmp_path):
    for name, content in fleet.secret("etcd-tls").items():
        (tmp_path / name).write_text(content)
    context = ssl.create_default_context(cafile=tmp_path / "ca.crt")

    def version():
        # kubectl ends a port-forward when the pod resets a connection.
        with cluster.port_forward("pod/scanfleet-etcd-0", 2379) as port:
            connection = HTTPSConnection("127.0.0.1", port, context=context, timeout=120)
            connection.request("GET", "/version")
            return json.load(connection.getresponse())

    with pytest.raises(OSError):
        version()
    context.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    assert version()["etcdserver"]


def test_upgrade_keeps_secrets_pods_and_a_count_set_from_outside(cluster, fleet):
    fleet.scale_workers(3)
    before = fleet.secret("auth"), fleet.secret("etcd-tls"), fleet.uids("coordinator", "worker", "etcd")
    fleet.upgrade()
    fleet.wait_until_settled()
    assert (fleet.secret("auth"), fleet.secret("etcd-tls"), fleet.uids("coordinator", "worker", "etcd")) == before
    assert len(fleet.pods("worker")) == 3


def test_upgrade_applies_a_changed_count(cluster, fleet):
    fleet.scale_workers(3)
    overrule = ["--force-conflicts"] if "--force-conflicts" in cluster.helm("upgrade", "--help") else []
    fleet.upgrade("--set=worker.replicas=1", *overrule)
    assert cluster.get("statefulset/scanfleet-worker")["spec"]["replicas"] == 1
    fleet.upgrade()
    assert cluster.get("statefulset/scanfleet-worker")["spec"]["replicas"] == 2


def test_upgrade_refuses_to_resize_etcd(fleet):
    with pytest.raises(AssertionError, match=r"etcd\.replicas is fixed at installation, and was 3"):
        fleet.upgrade("--set=etcd.replicas=5")


def test_the_api_server_accepts_the_optional_objects(cluster):
    settings = "allow=*,worker.autoscaling.mode=hpa,networkPolicy.enabled=true,monitoring.dashboard.enabled=true"
    ingress = "ingress.enabled=true,ingress.host=scan.example.com,ingress.tlsSecret=scan"
    manifests = cluster.helm("template", "optional", CHART, "--set", settings, "--set", ingress)
    accepted = cluster.kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", input=manifests)
    assert all(kind in accepted for kind in ["horizontalpodautoscaler", "networkpolicy", "ingress", "configmap"])


def test_tls_with_existing_secrets_and_an_external_etcd(cluster, fleet, values, table, few_rows):
    cluster.create("Secret", "my-tokens", stringData={"client": "a-client-token", "members": "a-members-token"})
    etcd = [f"https://{pod}.scanfleet-etcd.{cluster.namespace}.svc.cluster.local:2379" for pod in fleet.pods("etcd")]
    own = {
        "tls": {"enabled": True},
        "auth": {"existingSecret": "my-tokens", "tokenKey": "client", "clusterTokenKey": "members"},
        "etcd": {"endpoints": etcd, "tls": {"existingSecret": "scanfleet-etcd-tls"}},
        "tokens": {"alice": {"secret": "alice's-token", "prefixes": ["s3://lake"]}},
        "stores": {"s3://lake": {"region": "us-east-1"}},
        "tuning": {"batch_rows": 100},
    }
    secure = Release(cluster, "scanfleet-secure", values | own)
    secure.upgrade("--set=coordinator.replicas=1,worker.replicas=1")
    secure.wait_until_settled()
    secure.wait_for_workers(1)

    cluster.helm("test", secure.name)
    assert "scanfleet-secure-worker-0" in run_last_line_of_notes(secure)
    assert list(fleet.workers()) == ["scanfleet-worker-0", "scanfleet-worker-1"], "the two fleets share only etcd"
    with (
        cluster.port_forward("service/scanfleet-secure", 8815) as port,
        flight.connect(f"grpc+tls://localhost:{port}", tls_root_certs=secure.secret("tls")["ca.crt"]) as client,
    ):
        assert_same_rows(read_few(client, table, "alice's-token"), few_rows)

    flags = ["--columns=id,amount", "--where=id < 2000", "--direct", "--streams=2", "--token=a-client-token"]
    server = "--server=grpc+tls://scanfleet-secure:8815"
    (coordinator,) = secure.pods("coordinator")
    relayed = secure.metrics(coordinator)["scanfleet_rows_total"]
    with PacedScan(cluster, coordinator, table.uri, server, *flags) as direct:
        assert_same_rows(direct.finish()[0], few_rows)
    assert secure.metrics(coordinator)["scanfleet_rows_total"] == relayed

    cluster.helm("uninstall", secure.name)

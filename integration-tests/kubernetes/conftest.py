import os
import secrets

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from kubernetes.cluster import Cluster, required
from kubernetes.release import Release
from testkit import IcebergTable, orders
from testkit.s3 import ACCESS_KEY, SECRET_KEY, aws_environment
from testkit.services import Minio

MINIO_IMAGE = "quay.io/minio/minio:RELEASE.2025-02-18T16-25-55Z"
# Far more files than a scan hands out ahead, so that some are left for workers that join.
FILES, FILE_ROWS = 384, 200


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (cluster := item.funcargs.get("cluster")):
        report.sections.append(("cluster", cluster.describe()))
    return report


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A namespace of its own, which admits only pods that meet the restricted profile."""
    namespace = f"scanfleet-test-{secrets.token_hex(3)}"
    cluster = Cluster(required("KUBE_CONTEXT"), namespace, tmp_path_factory.mktemp("cluster"))
    cluster.create("Namespace", namespace, labels={"pod-security.kubernetes.io/enforce": "restricted"})
    try:
        cluster.wait(lambda: "default" in cluster.kubectl("get", "serviceaccounts"), "the default service account")
        yield cluster
    finally:
        cluster.kubectl("delete", "namespace", namespace, "--wait=false")


class ForwardedMinio(Minio):
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"
        self.client = self._client("s3")


def start_minio(cluster):
    settings = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "HOME": "/data",
    }
    cluster.run_pod(
        "s3",
        image=os.environ.get("S3_IMAGE", MINIO_IMAGE),
        command=["/usr/bin/minio", "server", "/data/buckets"],
        env=[{"name": name, "value": value} for name, value in (settings | {"MINIO_BROWSER": "off"}).items()],
        readinessProbe={"httpGet": {"path": "/minio/health/cluster", "port": 9000}, "periodSeconds": 1},
        volumeMounts=[{"name": "data", "mountPath": "/data"}],
        volumes=[{"name": "data", "emptyDir": {}}],
    )
    cluster.create("Service", "s3", spec={"selector": {"app": "s3"}, "ports": [{"port": 9000}]})
    cluster.create("Secret", "s3", stringData=aws_environment("http://s3:9000"))


def write_table(directory):
    """256 MB as Arrow, but small and quick to decode, since every row has the same long note."""
    table, total = IcebergTable(directory / "orders", uri="s3://lake/orders"), FILES * FILE_ROWS
    notes = pa.repeat("." * 4096, FILE_ROWS)
    batches = (orders(range(start, start + FILE_ROWS)) for start in range(0, total, FILE_ROWS))
    files = table.append(*(batch.set_column(4, "note", notes) for batch in batches))
    table.commit(*(table.position_deletes({file: range(0, FILE_ROWS, 50)}) for file in files))
    table.upsert(orders(range(7, total, 100), revision=1))
    table.upgrade(3)
    table.delete_where(pc.field("id").isin(range(3, total // 8, 100)))
    return table


@pytest.fixture(scope="session")
def table(cluster, tmp_path_factory):
    """An Iceberg table with position deletes, equality deletes and vectors, on an S3 server in the cluster."""
    start_minio(cluster)
    directory = tmp_path_factory.mktemp("lake")
    table = write_table(directory)
    cluster.wait_for_pod("s3")
    with cluster.port_forward("pod/s3", 9000) as port:
        ForwardedMinio(port).upload(directory, "lake")
    return table


@pytest.fixture(scope="session")
def live_rows(table):
    return table.rows().sort_by("id")


def image_values(image):
    repository, tag = image.rsplit(":", 1)
    return {"repository": repository, "tag": tag}


@pytest.fixture(scope="session")
def values(table):
    """The allowed prefix, and what it takes to run quickly on a small cluster."""
    small = {"requests": {"cpu": "10m", "memory": "64Mi"}}
    return {
        "allow": "s3://lake",
        "image": image_values(required("IMAGE")),
        "extraEnvFrom": [{"secretRef": {"name": "s3"}}],
        "drainSeconds": 1,
        # Two of the small files at a time, so that every worker gets some.
        "tuning": {"assignment_bytes": 200_000},
        "coordinator": {"resources": small},
        "worker": {"resources": small | {"limits": {"cpu": 1, "memory": "512Mi"}}},
        "etcd": {"image": image_values(os.environ["ETCD_IMAGE"])} if "ETCD_IMAGE" in os.environ else {},
        "test": {"table": table.uri},
    }


@pytest.fixture(scope="session")
def installed(cluster, values):
    release = Release(cluster, "scanfleet", values)
    release.upgrade()
    # The image has no shell to wait in, so the client's pod idles as a server that nobody uses.
    token = {"secretKeyRef": {"name": "scanfleet-auth", "key": "token"}}
    cluster.run_pod(
        "client",
        image=required("IMAGE"),
        args=["serve", "--allow=/nothing"],
        env=[
            {"name": "SCANFLEET_SERVER", "value": "grpc://scanfleet:8815"},
            {"name": "SCANFLEET_TOKEN", "valueFrom": token},
        ],
    )
    return release


@pytest.fixture
def fleet(cluster, installed):
    """The release that most tests share, at rest with two workers."""
    installed.scale_workers(2)
    cluster.wait_for_pod("client")
    return installed

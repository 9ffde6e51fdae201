"""TLS for clients, between members and to etcd, and etcd's own users."""

import json
import subprocess

import pytest
from pyarrow import flight

from fleet.support import assert_in_order, call, submit
from testkit import wait_until
from testkit.fleet import Etcd
from testkit.services import program


def certificate(directory, name, *flags):
    cert, key = directory / f"{name}.pem", directory / f"{name}.key"
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    command = [program("openssl"), "req", "-x509", *curve, "-subj", f"/CN={name}", "-out", cert, "-keyout", key]
    subprocess.run([*command, *flags], check=True, capture_output=True)
    return cert, key


class Authority:
    """An authority, and one certificate of its for 127.0.0.1."""

    def __init__(self, directory):
        self.ca, ca_key = certificate(directory, "authority")
        extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
        self.cert, self.key = certificate(directory, "member", "-CA", self.ca, "-CAkey", ca_key, *extensions)
        self.member = {"tls_cert": self.cert, "tls_key": self.key, "ca_cert": self.ca}
        self.etcd_client = {"etcd_ca_cert": self.ca, "etcd_cert": self.cert, "etcd_key": self.key}


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("theirs"))


@pytest.fixture(scope="module")
def tls_etcd(tmp_path_factory, ours):
    files = {"cert_file": ours.cert, "key_file": ours.key, "trusted_ca_file": ours.ca}
    with Etcd(tmp_path_factory.mktemp("etcd"), "https", client_cert_auth=True, **files) as etcd:
        yield etcd


def assert_stays_out(fleet, **options):
    worker = fleet.add_worker("outsider", **options)
    wait_until(lambda: "not registered" in worker.log(), "the worker to give its reason")
    assert "outsider" not in [listed["id"] for listed in fleet.cli.lines("workers")]
    return worker.log()


def test_a_fleet_with_tls_everywhere(start, tls_etcd, ours, mixed):
    secrets = {"cluster_token": "c", "coordinator": {"token": "t"}, "client": {"token": "t", "ca_cert": ours.ca}}
    fleet = start(etcd=tls_etcd, **ours.member, **ours.etcd_client, **secrets)
    assert all(worker["url"].startswith("grpc+tls://") for worker in fleet.cli.lines("workers"))
    assert_in_order(fleet.cli.scan(mixed).rows, mixed.rows)
    direct = fleet.cli.read("jobs", "fetch", submit(fleet.cli, mixed, direct=True))
    assert_in_order(direct.rows, mixed.rows)
    assert "scan ended" in fleet.logs() and fleet.coordinators[0].log().count("scan ended") == 1  # No fallback.

    with flight.connect(fleet.coordinators[0].url, tls_root_certs=ours.ca.read_bytes()) as client:
        ticket = flight.Ticket(json.dumps({"table": str(mixed)}))
        assert_in_order(client.do_get(ticket, call("t")).read_all(), mixed.rows)
    fleet.assert_released()


def test_a_client_refuses_a_server_that_it_does_not_trust(serve, ours, theirs):
    server = serve(tls_cert=ours.cert, tls_key=ours.key)
    assert len(server.cli.lines("workers", ca_cert=ours.ca)) == 1
    assert "certificate" in server.cli.error("workers", ca_cert=theirs.ca)
    assert "certificate" in server.cli.error(
        "workers", ca_cert=ours.ca, server=server.url.replace("127.0.0.1", "localhost")
    )
    server.cli.error("workers", server=server.url.replace("grpc+tls", "grpc"))


def test_a_coordinator_gives_no_work_to_a_worker_that_it_does_not_trust(start, ours, theirs, mixed, s3):
    worker = {"tls_cert": theirs.cert, "tls_key": theirs.key}
    fleet = start(
        workers=1, **ours.member, worker=worker, coordinator={"worker_grace": "1s"}, client={"ca_cert": ours.ca}
    )
    assert "certificate" in fleet.cli.error("scan", mixed) and not s3.reads("/data/")


@pytest.mark.parametrize("mistake", ["another authority", "no client certificate"])
def test_a_member_does_not_join_without_mutual_trust(start, tls_etcd, ours, theirs, mistake):
    fleet = start(etcd=tls_etcd, workers=1, **ours.etcd_client)
    if mistake == "another authority":
        assert "certificate" in assert_stays_out(fleet, etcd_ca_cert=theirs.ca)
    else:
        assert_stays_out(fleet, etcd_cert=None, etcd_key=None)


def test_etcd_with_a_user_and_password(start, stack, tmp_path, mixed):
    etcd = stack.enter_context(Etcd(tmp_path, bcrypt_cost=4))
    etcd.call("auth/user/add", name="root", password="etcd-secret")
    etcd.call("auth/role/add", name="root")
    etcd.call("auth/user/grant", user="root", role="root")
    etcd.call("auth/enable")

    fleet = start(etcd=etcd, workers=1, etcd_user="root", etcd_password="etcd-secret")
    assert_in_order(fleet.cli.read("jobs", "fetch", submit(fleet.cli, mixed)).rows, mixed.rows)
    assert "password" in assert_stays_out(fleet, etcd_password="wrong-secret")
    assert "-secret" not in fleet.logs()

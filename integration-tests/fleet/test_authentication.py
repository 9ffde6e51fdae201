"""Tokens, what each may reach, signed tickets, and servers that refuse to be left open."""

import json
import subprocess

import pyarrow as pa
import pytest
from pyarrow import flight

from fleet.support import SMALL_ASSIGNMENTS, assert_in_order, endpoints, fetch, grpcurl, show, submit
from testkit import Cli, IcebergTable, clean_environment, orders
from testkit.catalog import MockCatalog
from testkit.cli import CHECKOUT
from testkit.fleet import Fleet

ADMIN, ALICE, BOB, CLUSTER = "admin-secret", "alice-secret", "bob-secret", "cluster-secret"
TOKENS = f"""
[tokens.alice]
secret = "{ALICE}"
prefixes = ["s3://lake/mixed", "s3://lake/alice"]
[tokens.bob]
secret = "{BOB}"
tables = ["prod.sales.*"]
"""
SIGNED_ONLY = "only tickets that a coordinator has signed"


@pytest.fixture(scope="module")
def secured(etcd, store, tmp_path_factory, mixed, grouped):
    config = tmp_path_factory.mktemp("config") / "scanfleet.toml"
    with MockCatalog({("sales", "orders"): grouped.table, ("staff", "pay"): mixed.table}) as catalog:
        config.write_text(f'[catalogs.prod]\nuri = "{catalog.url}"\n{TOKENS}')
        roles = {"coordinator": {"token": ADMIN, "config": config}, "client": {"token": ADMIN}}
        with Fleet(etcd, env=store.env | SMALL_ASSIGNMENTS, allow="s3://lake", cluster_token=CLUSTER, **roles) as fleet:
            yield fleet
            fleet.assert_released()


@pytest.mark.parametrize("token", [None, "wrong", CLUSTER])
def test_every_command_needs_a_clients_token(secured, mixed, token):
    job, cli = submit(secured.cli, mixed), secured.cli.using(token=token)
    commands = [[command, mixed] for command in ("scan", "count", "explain", "schema", "snapshots", "masks")]
    commands += [["jobs", action, job] for action in ("show", "fetch", "cancel")]
    for command in [*commands, ["jobs", "submit", mixed], ["jobs", "list"], ["workers"], ["tables"]]:
        assert "token" in cli.error(*command), command
    with pytest.raises(flight.FlightUnauthenticatedError):
        fetch(secured.coordinators[0].url, {"table": str(mixed)}, token)
    assert show(secured.cli, job)["state"] == "ready"


def test_health_needs_no_token(secured):
    for member in (*secured.coordinators, *secured.workers.values()):
        Cli(server=member.url).output("health")


@pytest.mark.parametrize("direct", [False, True])
def test_a_token_reads_only_its_prefixes_and_tables(secured, mixed, grouped, direct):
    alice, bob = (secured.cli.using(token=token, direct=direct) for token in (ALICE, BOB))
    assert_in_order(alice.scan(mixed).rows, mixed.rows)
    assert_in_order(bob.scan("prod.sales.orders").rows, grouped.rows)
    for cli, table in [(alice, grouped), (alice, "prod.sales.orders"), (bob, "prod.staff.pay"), (bob, grouped)]:
        assert "token" in cli.error("scan", table), table


def test_a_token_lists_only_its_tables(secured):
    listed = secured.cli.output("tables", token=BOB).decode()
    assert "prod.sales.orders" in listed and "staff" not in listed
    assert b"prod.staff.pay" in secured.cli.output("tables")


@pytest.mark.parametrize("direct", [False, True])
def test_a_tokens_prefixes_bind_the_files_that_workers_open(secured, lake, grouped, s3, direct):
    table = IcebergTable(lake / "alice" / str(direct), uri=f"s3://lake/alice/{direct}")
    file, elsewhere = table.data_file(orders(range(10))), grouped.table.files()[0]
    file.record["file_path"] = elsewhere.uri
    table.commit(file)

    message = secured.cli.error("scan", table, token=ALICE, direct=direct)
    assert elsewhere.uri in message and "token" in message and not s3.reads("grouped")


def test_a_workers_own_allow_list_binds_it(start, mixed, s3):
    fleet = start(workers=1, worker={"allow": "s3://lake/other"})
    assert "--allow" in fleet.cli.error("scan", mixed) and not s3.reads("/data/")


def test_a_job_is_its_owners_and_the_administrators(secured, mixed):
    alice, bob = secured.cli.using(token=ALICE), secured.cli.using(token=BOB)
    job = submit(alice, mixed, idempotency_key="nightly")
    assert submit(bob, "prod.sales.orders", idempotency_key="nightly") != job
    for action in ("show", "fetch", "cancel"):
        assert "there is no job" in bob.error("jobs", action, job)
    assert {listed["owner"] for listed in bob.lines("jobs", "list")} == {"bob"}
    with pytest.raises(pa.ArrowKeyError, match="there is no job"):
        fetch(secured.coordinators[0].url, flight.Ticket(show(alice, job)["endpoints"][0]["ticket"]), BOB)

    assert show(secured.cli, job)["owner"] == "alice"
    assert_in_order(alice.read("jobs", "fetch", job).rows, mixed.rows)


def test_a_coordinator_checks_the_rights_of_whoever_brings_a_ticket(secured, mixed):
    url = secured.coordinators[0].url
    (endpoint,) = endpoints(url, mixed, ALICE, streams=1, direct=True)
    assert_in_order(fetch(url, endpoint.ticket, ALICE), mixed.rows)
    with pytest.raises(flight.FlightUnauthorizedError):
        fetch(url, endpoint.ticket, BOB)


def test_a_worker_serves_a_ticket_only_as_it_was_signed(secured, mixed, grouped):
    url = secured.coordinators[0].url
    first, second = endpoints(url, mixed, ALICE, streams=2, direct=True)
    assert_in_order(pa.concat_tables(fetch(each.locations[0], each.ticket) for each in (first, second)), mixed.rows)

    signed, other = (json.loads(each.ticket.ticket) for each in (first, second))
    expiry, rest = signed["grant"].split(".", 1)
    for ticket in [
        {"table": str(mixed)},
        json.loads(endpoints(url, mixed, ALICE)[0].ticket.ticket),
        signed | {"request": signed["request"] | {"table": str(grouped)}},
        signed | {"cursor": other["cursor"]},
        signed | {"grant": f"{int(expiry) + 1}.{rest}"},
    ]:
        with pytest.raises(flight.FlightUnauthorizedError, match=SIGNED_ONLY):
            fetch(first.locations[0], ticket, ADMIN)


def test_a_ticket_of_another_fleet_is_refused(secured, start, mixed):
    other = start(workers=1, cluster_token="another-secret")
    (endpoint,) = endpoints(other.coordinators[0].url, mixed, direct=True)
    with pytest.raises(flight.FlightUnauthorizedError, match=SIGNED_ONLY):
        fetch(secured.workers["worker-0"].url, endpoint.ticket)


@pytest.mark.parametrize("method", ["Worker/Execute", "Worker/GetLoad", "Tickets/Redeem"])
def test_calls_between_members_need_the_cluster_token(secured, method):
    member = secured.workers["worker-0"] if method.startswith("Worker") else secured.coordinators[0]
    proto = ["-import-path", str(CHECKOUT / "protocol" / "proto"), "-proto", "scanfleet/internal/v1/worker.proto"]

    def answer(token):
        done = grpcurl(member, f"scanfleet.internal.v1.{method}", body={}, token=token, flags=proto)
        return done.stdout + done.stderr

    assert "Unauthenticated" in answer(None) and "Unauthenticated" in answer(ADMIN)
    assert "InvalidArgument" in answer(CLUSTER) or "assignments" in answer(CLUSTER)


def test_no_secret_reaches_etcd_a_ticket_or_a_log(secured, store, mixed):
    job = submit(secured.cli, mixed, token=ALICE, direct=True)
    secured.cli.read("jobs", "fetch", job, token=ALICE)
    stored = secured.etcd.contents(secured.prefix)
    assert any(job in key for key in stored) and job in secured.logs()
    seen = repr(stored) + json.dumps(show(secured.cli, job)) + secured.logs()
    assert not [secret for secret in (ADMIN, ALICE, BOB, CLUSTER, store.env["AWS_SECRET_ACCESS_KEY"]) if secret in seen]


def first_words(role, **options):
    """What a server says on starting, in a network namespace that has no interface to listen on."""
    member = {} if role == "serve" else {"etcd": "http://127.0.0.1:2379", "advertise": "grpc://127.0.0.1:8815"}
    command = ["unshare", "--user", "--net", *Cli().command(role, allow="s3://lake", **member, **options)]
    environment = clean_environment({"SCANFLEET_LOG": "error"})
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        line = server.stdout.readline().decode()
        server.kill()
    return line


@pytest.mark.parametrize(
    ("role", "secrets"),
    [
        ("serve", {"token": ADMIN}),
        ("coordinator", {"token": ADMIN, "cluster_token": CLUSTER}),
        ("worker", {"cluster_token": CLUSTER}),
    ],
)
def test_listening_beyond_loopback_needs_a_token_or_a_flag_that_says_so(role, secrets):
    assert "--allow-unauthenticated" in first_words(role, listen="0.0.0.0:0")
    assert first_words(role, listen="0.0.0.0:0", **secrets).startswith("listening on")
    assert first_words(role, listen="0.0.0.0:0", allow_unauthenticated=True).startswith("listening on")


def test_a_coordinator_needs_both_kinds_of_token_or_neither():
    assert "--cluster-token" in first_words("coordinator", listen="0.0.0.0:0", token=ADMIN)
    assert "--token" in first_words("coordinator", listen="0.0.0.0:0", cluster_token=CLUSTER)


def test_an_empty_token_is_not_a_token():
    assert first_words("serve", listen="0.0.0.0:0", token="").startswith("error: ")

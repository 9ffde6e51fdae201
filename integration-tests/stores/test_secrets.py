"""No secret reaches a log, an error, a ticket, an explanation or etcd. Each secret here contains MARK."""

import base64
import json
import os

import pytest
from pyarrow import flight

from testkit import Cli
from testkit.catalog import OAuthGuard, catalog_error, json_response
from testkit.fleet import Fleet
from testkit.http_server import Response

MARK = "hunter2"
ORDERS = "prod.sales.orders"
VENDED = {
    "s3.access-key-id": "vended-key",
    "s3.secret-access-key": f"{MARK}-vended-secret",
    "s3.session-token": f"{MARK}-vended/token+=",
}
OWN = {"AWS_SECRET_ACCESS_KEY": f"{MARK}-own-secret", "AWS_SESSION_TOKEN": f"{MARK}-own-token"}


@pytest.fixture
def env(prod, catalog):
    catalog.vend = lambda name: {"config": VENDED}
    return prod | OWN | {"SCANFLEET_LOG": "trace", "SCANFLEET_CATALOGS__PROD__TOKEN": f"{MARK}-catalog-token"}


def assert_clean(text):
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    assert text
    assert not [line[:400] for line in text.splitlines() if MARK in line]


def test_a_fleet_shows_no_secret(etcd, env, s3, catalog, table):
    catalog.guards.append(oauth := OAuthGuard("client", f"{MARK}-client-secret"))
    env = {name: value for name, value in env.items() if not name.endswith("PROD__TOKEN")}
    env["SCANFLEET_CATALOGS__PROD__CREDENTIAL"] = f"client:{MARK}-client-secret"
    token = {"token": f"{MARK}-client-token"}
    options = {"allow": "s3://lake", "cluster_token": f"{MARK}-cluster-token", "coordinator": token, "client": token}

    with Fleet(etcd, workers=1, env=env, **options) as fleet:
        cli = fleet.cli
        for name in (ORDERS, table):
            assert len(cli.scan(name).rows) == len(cli.scan(name, direct=True).rows) == len(table.rows())
        tokens_sent = {request.headers["x-amz-security-token"] for request in s3.requests}
        assert tokens_sent == {VENDED["s3.session-token"], OWN["AWS_SESSION_TOKEN"]}

        job = cli.output("jobs", "submit", ORDERS, direct=True).decode().strip()
        cli.read("jobs", "fetch", job)
        for arguments in [("jobs", "show", job), ("explain", ORDERS), ("explain", ORDERS, "--format=json")]:
            assert_clean(cli.output(*arguments))

        call = flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {token['token']}".encode())])
        request = flight.FlightDescriptor.for_command(json.dumps({"table": ORDERS, "direct": True}))
        info = flight.connect(fleet.coordinators[0].url).get_flight_info(request, call)
        assert_clean(info.serialize())
        # A ticket that carried credentials in any encoding would grow with them.
        catalog.vend = lambda name: {
            "config": VENDED | {"s3.session-token": base64.b64encode(os.urandom(3000)).decode()}
        }
        longer = flight.connect(fleet.coordinators[0].url).get_flight_info(request, call)
        assert len(longer.serialize()) < len(info.serialize()) + 100

        records = etcd.contents(fleet.prefix)
        assert any(job in key for key in records)
        assert_clean(b"\n".join(records.values()))
        assert_clean(fleet.logs())
        assert oauth.expiries and not any(issued in fleet.logs() for issued in oauth.expiries)


@pytest.mark.parametrize("status", [400, 403, 503])
@pytest.mark.parametrize(
    "form",
    ["<?xml?><Error><Code>Bad</Code><Message>{}</Message><Token-0>{}</Token-0></Error>", "{} {}"],
    ids=["xml", "text"],
)
@pytest.mark.parametrize("vended", [True, False])
def test_a_store_that_echoes_a_token_is_not_quoted(env, s3, table, status, form, vended):
    token = VENDED["s3.session-token"] if vended else OWN["AWS_SESSION_TOKEN"]
    echo = s3.refuse(
        Response(status, form.format(token, token).encode()), r"\.avro", times=1 if status == 503 else None
    )
    done = Cli(env).run("scan", ORDERS if vended else table)
    assert echo.hits and done.returncode == (status != 503)
    assert_clean(done.stderr)


def test_an_azure_signature_is_not_quoted_with_its_url(s3):
    env = {"AZURE_STORAGE_ENDPOINT": s3.url, "AZURE_STORAGE_ACCOUNT_NAME": "account", "SCANFLEET_LOG": "trace"}
    s3.refuse(Response(400, b"no"))
    message = Cli(env | {"AZURE_STORAGE_SAS_TOKEN": f"?sv=1&sig={MARK}%2B%3D"}).error("scan", "az://lake/t")
    assert {request.query["sig"] for request in s3.requests} == {f"{MARK}+="}
    assert_clean(message)


def test_a_catalog_that_echoes_a_token_is_not_quoted(env, catalog):
    catalog.guards.append(lambda exchange: catalog_error(401, "Bad", f"Bad {exchange.headers['Authorization']}"))
    assert_clean(Cli(env).error("scan", ORDERS))


def test_a_catalog_that_echoes_a_signed_request_is_not_quoted(prod, catalog):
    """AWS answers a wrong signature with the canonical request, which holds the session token."""
    catalog.guards.append(lambda exchange: json_response({"message": f"Expected {exchange.headers}"}, 403))
    assert_clean(Cli(prod | OWN | {"SCANFLEET_CATALOGS__PROD__SIGV4_REGION": "eu-west-1"}).error("scan", ORDERS))


def test_a_token_server_that_echoes_a_secret_is_not_quoted(prod, catalog):
    echo = json_response({"error": "invalid_client", "error_description": f"Bad secret {MARK}-secret"}, 401)
    catalog.guards.append(lambda exchange: echo)
    assert_clean(Cli(prod | {"SCANFLEET_CATALOGS__PROD__CREDENTIAL": f"client:{MARK}-secret"}).error("scan", ORDERS))


def test_an_answer_that_cannot_be_parsed_is_not_quoted(env, catalog):
    catalog.vend = lambda name: {"config": json.dumps(VENDED)}
    assert_clean(Cli(env).error("scan", ORDERS))


def test_a_password_in_a_catalogs_uri_is_not_quoted(prod, catalog):
    catalog.guards.append(lambda exchange: Response(404))
    uri = catalog.url.replace("//", f"//user:{MARK}@")
    assert_clean(Cli(prod | {"SCANFLEET_CATALOGS__PROD__URI": uri}).error("scan", ORDERS))


@pytest.mark.parametrize(
    "text",
    [
        f'[tokens.alice]\nsecret = "{MARK}',
        f"[tokens.alice]\nsecret = {MARK}",
        f'[tokens.alice]\nsecrett = "{MARK}"',
        f'[tokens]\nalice = "{MARK}"',
        f'[stores."s3://lake"]\nsecret_acess_key = "{MARK}"',
        f'[stores."s3://key:{MARK}@lake"]\nregion = "eu-west-1"',
        f'[catalogs.prod]\nuri = "URL"\ntoken = "{MARK}\\nsecond line"',
    ],
)
def test_a_mistake_in_the_configuration_is_shown_without_its_value(cli, catalog, write_config, text):
    assert_clean(cli.error("scan", ORDERS, config=write_config(text.replace("URL", catalog.url))))


@pytest.mark.parametrize("command", ["scan", "serve", "coordinator", "worker"])
def test_help_shows_no_value_of_a_secret_variable(command):
    env = {f"SCANFLEET_{name}": MARK for name in ("TOKEN", "CLUSTER_TOKEN", "ETCD_PASSWORD")}
    assert_clean(Cli(env).output(command, "--help"))

"""The REST client against the stand-in catalog: routes, listings, failures and authentication."""

import time

import pytest

from testkit import Cli, assert_same_rows
from testkit.catalog import OAuthGuard, bearer_guard, catalog_error, sigv4_guard
from testkit.http_server import Response
from testkit.s3 import ACCESS_KEY, SECRET_KEY

ORDERS = "prod.sales.orders"
S3_TABLES_ARN = "arn:aws:s3tables:eu-west-1:111122223333:bucket/lake"
S3_TABLES_PREFIX = "arn%3Aaws%3As3tables%3Aeu-west-1%3A111122223333%3Abucket%2Flake"


@pytest.fixture
def cli(prod):
    return Cli(prod)


def settings(**keys):
    return {f"SCANFLEET_CATALOGS__PROD__{key.upper()}": value for key, value in keys.items()}


def listed(cli):
    return sorted(line["table"] for line in cli.lines("tables"))


def test_the_catalog_and_not_the_directory_says_which_commit_is_current(cli, catalog, s3, table):
    assert_same_rows(cli.scan(ORDERS).rows, table.rows())
    assert not [request for request in s3.requests if request.method == "LIST" or "version-hint" in request.path]


@pytest.mark.parametrize("where", ["defaults", "overrides"])
@pytest.mark.parametrize("prefix", ["main", "catalogs/111122223333", S3_TABLES_PREFIX])
def test_the_prefix_comes_from_the_catalogs_configuration(cli, catalog, table, where, prefix):
    setattr(catalog, where, {"prefix": prefix})
    assert cli.using(settings(warehouse=S3_TABLES_ARN)).count(ORDERS) == len(table.rows())
    assert catalog.calls[0].query == {"warehouse": S3_TABLES_ARN}
    assert catalog.calls[-1].route == f"/v1/{prefix}/namespaces/sales/tables/orders"


def test_a_uri_may_end_in_a_slash(cli, catalog, table):
    assert cli.using(settings(uri=catalog.url + "/")).count(ORDERS) == len(table.rows())


@pytest.mark.parametrize("separator", [None, "%2E", "%7C"])
def test_nested_namespaces_use_the_catalogs_separator(cli, catalog, table, separator):
    catalog.overrides = {"namespace-separator": separator} if separator else {}
    catalog.tables = {("a", "b", "c", "orders"): table}
    assert cli.count("prod.a.b.c.orders") == len(table.rows())
    assert listed(cli) == ["prod.a.b.c.orders"]


@pytest.mark.parametrize("name", [("a b", "c+d"), ("100%", "é?#")], ids=str)
def test_a_name_with_reserved_characters_is_listed_and_scanned(cli, catalog, table, name):
    catalog.tables = {name: table}
    (shown,) = listed(cli)
    assert cli.count(shown) == len(table.rows())


def test_listings_follow_their_pages(cli, catalog, table):
    names = [(*namespace, f"t{index}") for namespace in ["a", "b", "c", "ca", "cb", "cc"] for index in range(5)]
    catalog.tables, catalog.page_size = dict.fromkeys(names, table), 2
    assert listed(cli) == sorted(".".join(["prod", *name]) for name in names)


@pytest.mark.parametrize(("status", "request_"), [(400, r"parent="), (403, "hr/tables"), (404, "hr/tables")])
def test_a_namespace_that_cannot_be_listed_does_not_hide_the_rest(cli, catalog, table, status, request_):
    """Glue has one level of namespaces, and answers `parent` with 400."""
    catalog.tables["hr", "pay"] = table
    catalog.fail(request_, *[catalog_error(status, "Exception", "refused")] * 2)
    assert ORDERS in listed(cli)
    assert status in {call.status for call in catalog.calls}


@pytest.mark.parametrize("route", ["config", "tables/orders"])
@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_passing_failure_is_retried(cli, catalog, table, route, status):
    catalog.fail(route, *[catalog_error(status, "SlowDownException", "Slow down")] * 2)
    assert cli.count(ORDERS) == len(table.rows())
    assert [call.status for call in catalog.calls_to(route)] == [status, status, 200]


def test_a_retry_waits_as_long_as_the_catalog_asks(cli, catalog, table):
    catalog.fail("tables/orders", Response(429, headers={"Retry-After": "3"}))
    started = time.monotonic()
    assert cli.count(ORDERS) == len(table.rows())
    assert time.monotonic() - started >= 3


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (catalog_error(403, "ForbiddenException", "Principal may not load this table"), "may not load this table"),
        (Response(404, b"<html>Not Found</html>"), "404"),
        (Response(200, b"<html>Please log in</html>"), "answer is not valid"),
        (Response(200, b"{}"), "answer is not valid"),
    ],
    ids=["forbidden", "wrong-path", "login-page", "no-metadata"],
)
def test_a_bad_answer_is_an_error_that_names_the_catalog(cli, catalog, response, cause):
    catalog.fail("tables/orders", *[response] * 20)
    message = cli.error("scan", ORDERS)
    assert "prod" in message and cause in message


def test_a_failed_configuration_call_is_not_remembered(serve, prod, catalog, table):
    catalog.fail("config", catalog_error(404, "NoSuchWarehouseException", "No such warehouse"))
    remote = serve(env=prod, allow="s3://lake").cli
    assert "No such warehouse" in remote.error("count", ORDERS)
    assert remote.count(ORDERS) == len(table.rows())


def test_an_unknown_catalog_is_named(cli):
    assert "prd" in cli.error("scan", "prd.sales.orders")


def test_a_table_that_must_be_planned_on_the_server_is_refused(cli, catalog, s3):
    catalog.vend = lambda name: {"config": {"scan-planning-mode": "server"}}
    assert "planning on the server" in cli.error("scan", ORDERS)
    assert not s3.requests


def test_a_catalogs_table_is_held_to_the_allowed_prefixes(serve, prod, s3):
    assert "--allow" in serve(env=prod, allow="s3://lake/other").cli.error("scan", ORDERS)
    assert not s3.requests


def test_bearer_token_and_extra_headers(s3, catalog, table, write_config):
    catalog.guards.append(bearer_guard("right-token"))
    config = write_config(f"""
        [catalogs.prod]
        uri = "{catalog.url}"
        token = "right-token"
        headers = {{ Polaris-Realm = "finance" }}
    """)
    cli = Cli(s3.env, config=config)
    assert cli.count(ORDERS) == len(table.rows())
    assert {call.headers["polaris-realm"] for call in catalog.calls} == {"finance"}
    assert "Not authorized" in cli.using(settings(token="wrong-token")).error("scan", ORDERS)


@pytest.fixture
def oauth(catalog):
    catalog.guards.append(guard := OAuthGuard("client", "s3cret:+&="))
    return guard


def test_client_credentials_get_one_token_for_many_requests(serve, prod, oauth, table):
    remote = serve(env=prod | settings(credential="client:s3cret:+&="), allow="s3://lake").cli
    assert [remote.count(ORDERS) for _ in range(3)] == [len(table.rows())] * 3
    assert [form["scope"] for form in oauth.forms] == ["catalog"]


def test_the_token_server_and_scope_can_be_set(cli, catalog, oauth, table):
    oauth.route = "/realm/token"
    keys = settings(credential="client:s3cret:+&=", oauth2_server_uri=catalog.url + oauth.route, scope="ROLE:ALL")
    assert cli.using(keys).count(ORDERS) == len(table.rows())
    assert [form["scope"] for form in oauth.forms] == ["ROLE:ALL"]


def test_a_token_is_replaced_before_it_is_refused(serve, prod, catalog, oauth, table):
    oauth.lifetime_seconds = 2
    remote = serve(env=prod | settings(credential="client:s3cret:+&="), allow="s3://lake").cli
    remote.count(ORDERS)
    oauth.lifetime_seconds, issued = 3600, len(oauth.forms)
    time.sleep(2)
    catalog.calls.clear()
    assert remote.count(ORDERS) == len(table.rows())
    assert len(oauth.forms) == issued + 1 and {call.status for call in catalog.calls} == {200}


@pytest.mark.parametrize("status", [401, 419])
def test_a_revoked_token_is_replaced(serve, prod, catalog, oauth, table, status):
    oauth.refusal_status = status
    remote = serve(env=prod | settings(credential="client:s3cret:+&="), allow="s3://lake").cli
    remote.count(ORDERS)
    oauth.revoke()
    assert remote.count(ORDERS) == len(table.rows())
    assert len(oauth.forms) == 2 and status in {call.status for call in catalog.calls}


def test_a_wrong_client_secret_is_named_as_the_cause(cli, oauth):
    message = cli.using(settings(credential="client:wrong-secret")).error("scan", ORDERS)
    assert "Unknown client or secret" in message and "wrong-secret" not in message


@pytest.mark.parametrize(
    ("service", "prefix", "session_token"),
    [(None, "catalogs/111122223333", None), ("s3tables", S3_TABLES_PREFIX, "session/token+=")],
    ids=["glue", "s3tables"],
)
def test_sigv4_agrees_with_botocore(cli, catalog, table, service, prefix, session_token):
    catalog.guards.append(sigv4_guard(ACCESS_KEY, SECRET_KEY, "eu-west-1", service or "glue", session_token))
    catalog.overrides, catalog.page_size = {"prefix": prefix}, 1
    catalog.tables |= {("sales", "e u", "a+b"): table, ("sales", "returns"): table}
    cli = cli.using(settings(sigv4_region="eu-west-1", warehouse=S3_TABLES_ARN))
    if service:
        cli = cli.using(settings(sigv4_service=service) | {"AWS_SESSION_TOKEN": session_token})

    assert [cli.count(name) for name in listed(cli)] == [len(table.rows())] * 3
    assert {call.status for call in catalog.calls} == {200}
    assert "signature" in cli.using({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}).error("scan", ORDERS)

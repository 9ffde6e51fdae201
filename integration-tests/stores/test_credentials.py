"""Storage credentials that a catalog vends, or that the platform gives to a workload."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from testkit import Cli, IcebergTable, assert_same_rows, iceberg_orders, orders
from testkit.buckets import s3_error
from testkit.catalog import MockCatalog, catalog_error, json_response
from testkit.fleet import Fleet
from testkit.s3 import S3Endpoint

ORDERS = "prod.sales.orders"
EXPIRED = s3_error(400, "ExpiredToken", "The provided token has expired.")


def s3_keys(key):
    return {"s3.access-key-id": key, "s3.secret-access-key": f"secret-of-{key}", "s3.session-token": f"token-of-{key}"}


def keys_used(s3, pattern=""):
    return {request.access_key for request in s3.reads(pattern)}


def test_vended_keys_replace_the_processs_own(prod, s3, catalog, table):
    catalog.vend = lambda name: {"config": {"s3.access-key-id": "vended", "s3.secret-access-key": "vended-secret"}}
    assert_same_rows(Cli(prod | {"AWS_SESSION_TOKEN": "own-token"}).scan(ORDERS).rows, table.rows())
    assert keys_used(s3) == {"vended"}
    assert not any("x-amz-security-token" in request.headers for request in s3.requests)


def test_storage_credentials_come_before_config_and_the_longest_prefix_wins(prod, s3, catalog):
    credentials = [
        {"prefix": "s3://lake/orders/data/", "config": s3_keys("data")},
        {"prefix": "s3://lake/orders", "config": s3_keys("table")},
        {"prefix": "s3://lake/orders/metadata-of-another", "config": s3_keys("other")},
    ]
    catalog.vend = lambda name: {"config": s3_keys("config"), "storage-credentials": credentials}
    Cli(prod).scan(ORDERS)
    assert (keys_used(s3, "/data/"), keys_used(s3, "/metadata/")) == ({"data"}, {"table"})
    assert all(read.headers["x-amz-security-token"] == f"token-of-{read.access_key}" for read in s3.reads())


def test_a_prefix_may_be_a_bare_scheme_beside_another_clouds(prod, s3, catalog):
    credentials = [
        {"prefix": "s3", "config": s3_keys("vended")},
        {"prefix": "gcp", "config": {"gcs.oauth2.token": "google-token"}},
        {"prefix": "adls", "config": {"adls.sas-token.account.dfs.core.windows.net": "sig=azure"}},
    ]
    catalog.vend = lambda name: {"storage-credentials": credentials}
    Cli(prod).scan(ORDERS)
    assert keys_used(s3) == {"vended"}


@pytest.mark.parametrize("where", ["table", "catalog"])
def test_the_catalog_can_name_the_endpoint_and_region(prod, s3, lake, catalog, table, where):
    with S3Endpoint({"lake": lake}) as other:
        place = {"s3.endpoint": other.url, "s3.path-style-access": "true", "client.region": "eu-north-1"}
        catalog.defaults, config = ({}, place) if where == "table" else (place, {})
        credentials = [{"prefix": table.uri, "config": s3_keys("vended")}]
        catalog.vend = lambda name: {"config": config, "storage-credentials": credentials}
        assert_same_rows(Cli(prod).scan(ORDERS).rows, table.rows())
    assert not s3.requests and keys_used(other) == {"vended"}
    assert all("/eu-north-1/s3/" in request.headers["authorization"] for request in other.requests)


def test_a_vended_google_token_is_used(prod, s3, lake, catalog):
    table = catalog.tables["sales", "gcs"] = iceberg_orders(lake / "gcs", uri="gs://lake/gcs")
    catalog.vend = lambda name: {"storage-credentials": [{"prefix": "gs", "config": {"gcs.oauth2.token": "vended"}}]}
    cli = Cli(prod | {"GOOGLE_BASE_URL": s3.url, "GOOGLE_BEARER_TOKEN": "own-token"})
    assert_same_rows(cli.scan("prod.sales.gcs").rows, table.rows())
    assert {request.headers["authorization"] for request in s3.requests} == {"Bearer vended"}


def test_the_vended_azure_signature_of_the_tables_account_is_used(prod, s3, lake, catalog):
    uri = "abfss://lake@mine.dfs.core.windows.net/azure"
    table = catalog.tables["sales", "azure"] = iceberg_orders(lake / "azure", uri=uri)
    tokens = {f"adls.sas-token.{account}.dfs.core.windows.net": f"sig={account}" for account in ("a", "mine", "z")}
    catalog.vend = lambda name: {"config": tokens}
    cli = Cli(prod | {"AZURE_STORAGE_ENDPOINT": s3.url, "AZURE_STORAGE_SAS_TOKEN": "sig=own"})
    assert_same_rows(cli.scan("prod.sales.azure").rows, table.rows())
    assert {request.query["sig"] for request in s3.requests} == {"mine"}


class RotatingKeys:
    """The catalog vends the current key, and the store refuses every other."""

    def __init__(self, catalog, s3):
        self.current = "first"
        catalog.vend = lambda name: {"config": s3_keys(self.current)}
        self.refusals = s3.refuse(EXPIRED, when=lambda request: request.access_key != self.current)


@pytest.fixture
def long_table(lake, catalog):
    """Has more files than a scan asks for at once, and deletes that it needs only at the end."""
    table = catalog.tables["sales", "long"] = IcebergTable(lake / "long", uri="s3://lake/long")
    files = table.append(*(orders(range(file * 10, file * 10 + 10)) for file in range(24)))
    table.commit(*(table.position_deletes({file: [0]}) for file in files))
    return table


@pytest.fixture(params=["in-process", "serve", "fleet", "direct"])
def reader(request, prod, serve):
    if request.param == "in-process":
        yield Cli(prod)
    elif request.param == "serve":
        yield serve(env=prod, allow="s3://lake").cli
    else:
        with Fleet(request.getfixturevalue("etcd"), workers=1, env=prod, allow="s3://lake") as fleet:
            yield fleet.cli.using(direct=request.param == "direct")


def test_keys_that_expire_during_a_scan_are_renewed(reader, s3, catalog, long_table, background):
    keys, held = RotatingKeys(catalog, s3), s3.hold("/data/")
    scan = background(reader.scan, "prod.sales.long")
    held.wait()
    rows = long_table.rows()
    long_table.append(orders([1000]))
    keys.current = "second"
    held.release()

    assert_same_rows(scan.result().rows, rows)
    assert keys.refusals.hits and keys_used(s3, "/data/") == {"first", "second"}


def test_keys_are_renewed_before_the_time_that_the_catalog_gave(prod, s3, catalog, long_table, background):
    expiry = {"s3.session-token-expires-at-ms": str(int(time.time() * 1000) + 2000)}
    catalog.vend, held = lambda name: {"config": s3_keys("first") | expiry}, s3.hold("/data/")
    scan = background(Cli(prod).scan, "prod.sales.long")
    held.wait()
    catalog.vend = lambda name: {"config": s3_keys("second")}
    time.sleep(2)
    held.release()

    assert_same_rows(scan.result().rows, long_table.rows())
    assert keys_used(s3, "/data/") == {"first", "second"}


def test_a_refused_renewal_fails_the_scan(reader, s3, catalog, long_table, background):
    keys, held = RotatingKeys(catalog, s3), s3.hold("/data/")
    scan = background(reader.error, "scan", "prod.sales.long")
    held.wait()
    catalog.guards.append(lambda exchange: catalog_error(403, "ForbiddenException", "No longer yours"))
    keys.current = "second"
    held.release()
    assert "No longer yours" in scan.result() or "expired" in scan.result()


def test_keys_that_never_work_are_not_renewed_for_ever(prod, s3, catalog):
    catalog.vend = lambda name: {"config": s3_keys(f"key-{len(catalog.calls)}")}
    s3.refuse(EXPIRED, "/data/")
    assert "expired" in Cli(prod).error("scan", ORDERS)
    assert len(catalog.calls) < 30


@pytest.fixture
def identity():
    """Stands in for the platform's token service."""
    with MockCatalog({}) as service:
        yield service


def test_eks_pod_identity(s3, table, identity, tmp_path):
    (tmp_path / "token").write_text("pod-token")
    expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    keys = {"AccessKeyId": "pod-key", "SecretAccessKey": "pod-secret", "Token": "pod-session", "Expiration": expiry}
    identity.guards.append(lambda exchange: json_response(keys))
    env = {
        "AWS_ENDPOINT_URL": s3.url,
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{identity.url}/credentials",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": tmp_path / "token",
        "AWS_METADATA_ENDPOINT": identity.url,
    }
    assert_same_rows(Cli(env).scan(table).rows, table.rows())
    assert keys_used(s3) == {"pod-key"}
    assert [(call.route, call.headers["authorization"]) for call in identity.calls] == [("/credentials", "pod-token")]


def test_azure_workload_identity(s3, lake, identity, tmp_path):
    table = iceberg_orders(lake / "azure", uri="az://lake/azure")
    (tmp_path / "token").write_text("pod-token")
    identity.guards.append(lambda exchange: json_response({"access_token": "entra-token", "expires_in": 3600}))
    env = {
        "AZURE_STORAGE_ENDPOINT": s3.url,
        "AZURE_STORAGE_ACCOUNT_NAME": "account",
        "AZURE_CLIENT_ID": "client",
        "AZURE_TENANT_ID": "tenant",
        "AZURE_FEDERATED_TOKEN_FILE": tmp_path / "token",
        "AZURE_AUTHORITY_HOST": identity.url,
        "AZURE_MSI_ENDPOINT": identity.url,
    }
    assert_same_rows(Cli(env).scan(table.uri_of(table.metadata_path)).rows, table.rows())
    assert {request.headers["authorization"] for request in s3.requests} == {"Bearer entra-token"}
    assert [call.route for call in identity.calls] == ["/tenant/oauth2/v2.0/token"]

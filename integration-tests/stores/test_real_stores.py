"""Each table format on MinIO and Azurite. GCS has no emulator from its makers, so a stand-in answers its XML API."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from azure.storage.blob import generate_container_sas

from testkit import Cli, DeltaTable, assert_same_rows, delta_orders, iceberg_orders, orders
from testkit.parquet import write_parquet
from testkit.s3 import S3Endpoint, aws_environment
from testkit.services import Azurite

AWKWARD_REGIONS = ["a b", "a+b", "100%", "a%20b", "é/ü", "a#b?c=d&e"]
FORMATS = ["iceberg", "delta", "parquet", "awkward"]


@dataclass
class Bucket:
    url: str
    env: dict[str, str]
    rows: dict[str, pa.Table]

    def check(self, name, env=None, url=None):
        assert_same_rows(Cli(env or self.env).scan(f"{url or self.url}/{name}").rows, self.rows[name])


def write_tables(directory, url):
    """Returns each table's right rows."""
    iceberg = iceberg_orders(directory / "iceberg", uri=f"{url}/iceberg", partition_by=["region"])
    delta = delta_orders(directory / "delta", uri=f"{url}/delta")
    awkward = DeltaTable(directory / "awkward", uri=f"{url}/awkward", partition_by=["region"])
    files = awkward.append(*(orders(range(5), region=region) for region in AWKWARD_REGIONS))
    awkward.delete({file: [1] for file in files})
    for part in range(3):
        write_parquet(directory / "parquet" / f"part {part}+.parquet", orders(range(part, 30, 3)))
    return {"iceberg": iceberg.rows(), "delta": delta.rows(), "parquet": orders(range(30)), "awkward": awkward.rows()}


@pytest.fixture(scope="module")
def on_minio(minio, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bucket")
    rows = write_tables(directory, "s3://formats")
    minio.upload(directory, "formats")
    return Bucket("s3://formats", minio.env, rows)


@pytest.fixture(scope="module")
def on_azurite(tmp_path_factory):
    directory, url = tmp_path_factory.mktemp("container"), f"abfss://formats@{Azurite.ACCOUNT}.dfs.core.windows.net"
    rows = write_tables(directory, url)
    with Azurite(tmp_path_factory.mktemp("azurite")) as azurite:
        azurite.upload(directory, "formats")
        yield Bucket(url, azurite.env, rows)


@pytest.mark.parametrize("name", FORMATS)
def test_minio(on_minio, name):
    on_minio.check(name)


@pytest.mark.parametrize("name", FORMATS)
def test_azurite(on_azurite, name):
    on_azurite.check(name)


@pytest.mark.parametrize("name", ["iceberg", "delta", "parquet"])
def test_s3a_and_az_name_the_same_stores(on_minio, on_azurite, name):
    on_minio.check(name, url="s3a://formats")
    on_azurite.check(name, url="az://formats")


def test_a_server_reads_minio(on_minio, serve):
    server = serve(env=on_minio.env, allow=on_minio.url, workers=2)
    for name in FORMATS:
        assert_same_rows(server.do_get(f"{on_minio.url}/{name}").read_all(), on_minio.rows[name])


def test_minio_accepts_a_session_token(minio, on_minio):
    temporary = minio.temporary_credentials("formats")
    keys = aws_environment(minio.url, temporary["AccessKeyId"], temporary["SecretAccessKey"])
    on_minio.check("iceberg", keys | {"AWS_SESSION_TOKEN": temporary["SessionToken"]})
    assert "refused the credentials" in Cli(keys).error("scan", "s3://formats/iceberg")


def test_azurite_accepts_a_shared_access_signature(on_azurite):
    expiry = datetime.now(UTC) + timedelta(hours=1)
    sas = generate_container_sas(Azurite.ACCOUNT, "formats", Azurite.KEY, permission="rl", expiry=expiry)
    without_key = {name: value for name, value in on_azurite.env.items() if value != Azurite.KEY}
    on_azurite.check("iceberg", without_key | {"AZURE_STORAGE_SAS_TOKEN": sas})


@pytest.mark.parametrize("name", ["iceberg", "delta", "parquet/part 0+.parquet", "iceberg/metadata/v2.metadata.json"])
def test_a_refused_credential_is_named_as_the_cause(on_minio, on_azurite, name):
    wrong = "d3Jvbmcta2V5"
    for bucket, variable in [(on_minio, "AWS_SECRET_ACCESS_KEY"), (on_azurite, "AZURE_STORAGE_ACCOUNT_KEY")]:
        message = Cli(bucket.env | {variable: wrong}).error("scan", f"{bucket.url}/{name}")
        assert "refused the credentials" in message and bucket.url in message
        assert wrong not in message


@pytest.mark.parametrize("name", ["orders", "orders.parquet", "orders/metadata/v1.metadata.json"])
def test_a_missing_bucket_is_named_as_the_cause(on_minio, on_azurite, name):
    for env, url in [(on_minio.env, "s3://no-such-bucket"), (on_azurite.env, "az://no-such-container")]:
        message = Cli(env).error("scan", f"{url}/{name}")
        assert "bucket does not exist" in message and url in message


def test_a_missing_table_is_not_blamed_on_the_bucket(on_minio):
    message = Cli(on_minio.env).error("scan", "s3://formats/nothing")
    assert "s3://formats/nothing" in message and "bucket" not in message


@pytest.mark.parametrize("name", ["iceberg", "delta"])
def test_minio_behind_a_bad_network(minio, on_minio, name):
    with S3Endpoint(upstream=minio.url) as proxy:
        faults = [inject("parquet", times=2) for inject in (proxy.throttle, proxy.reset, proxy.truncate)]
        on_minio.check(name, proxy.env)
    assert [fault.hits for fault in faults] == [2, 2, 2]


def test_gcs_stand_in(lake, s3):
    env = {"GOOGLE_BASE_URL": s3.url, "GOOGLE_BEARER_TOKEN": "test-token"}
    bucket = Bucket("gs://lake", env, write_tables(lake, "gs://lake"))
    for name in FORMATS:
        bucket.check(name)
    assert {request.headers["authorization"] for request in s3.requests} == {"Bearer test-token"}

from concurrent.futures import ThreadPoolExecutor

import pytest

from testkit import Cli, iceberg_orders
from testkit.catalog import MockCatalog
from testkit.fleet import Etcd
from testkit.s3 import S3Endpoint
from testkit.services import Minio


@pytest.fixture
def lake(tmp_path):
    """The directory that the `s3` fixture serves as s3://lake."""
    (tmp_path / "lake").mkdir()
    return tmp_path / "lake"


@pytest.fixture
def s3(lake):
    with S3Endpoint({"lake": lake}) as endpoint:
        yield endpoint


@pytest.fixture
def cli(s3):
    return Cli(s3.env)


@pytest.fixture
def table(lake):
    """Has every kind of Iceberg delete."""
    return iceberg_orders(lake / "orders", uri="s3://lake/orders")


@pytest.fixture
def catalog(table):
    with MockCatalog({("sales", "orders"): table}) as catalog:
        yield catalog


@pytest.fixture
def prod(s3, catalog):
    """The variables that name `catalog` as prod, with the `s3` fixture's."""
    return s3.env | {"SCANFLEET_CATALOGS__PROD__URI": catalog.url}


@pytest.fixture
def write_config(tmp_path):
    def write(text):
        (tmp_path / "scanfleet.toml").write_bytes(text.encode())
        return tmp_path / "scanfleet.toml"

    return write


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as minio:
        yield minio


@pytest.fixture
def background(s3):
    """Runs a call on another thread, so that the test can watch the store meanwhile."""
    with ThreadPoolExecutor() as pool:
        yield pool.submit
        s3.clear()


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd

import pytest

from testkit import iceberg_orders
from testkit.fleet import Etcd, Fleet
from testkit.s3 import S3Endpoint


@pytest.fixture(scope="package")
def etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd


@pytest.fixture
def table(tmp_path):
    return iceberg_orders(tmp_path / "lake" / "orders", files=8, uri="s3://lake/orders")


@pytest.fixture
def s3(table):
    with S3Endpoint({"lake": table.path.parent}) as s3:
        yield s3


@pytest.fixture
def start_fleet(etcd, s3, request):
    """Starts a coordinator and, unless told otherwise, one worker, each with its HTTP port."""

    def start(env=None, **options):
        options = {"etcd": etcd, "workers": 1, "allow": "s3://lake", "http_listen": "127.0.0.1:0", **options}
        fleet = Fleet(env=s3.env | (env or {}), **options)
        request.addfinalizer(fleet.close)
        return fleet

    return start

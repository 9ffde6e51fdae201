from contextlib import ExitStack, closing

import pyarrow.compute as pc
import pytest

from fleet.support import SMALL_ASSIGNMENTS, Running, Sample
from testkit import Cli, IcebergTable, delta_orders, iceberg_orders, orders
from testkit.fleet import Etcd, Fleet
from testkit.s3 import S3Endpoint


@pytest.fixture(scope="package")
def etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd


@pytest.fixture(scope="package")
def lake(tmp_path_factory):
    """The directory that is served as s3://lake."""
    return tmp_path_factory.mktemp("lake")


@pytest.fixture(scope="package")
def store(lake):
    with S3Endpoint({"lake": lake}) as store:
        yield store


@pytest.fixture
def s3(store):
    """The store, with no fault and no request on record. Ask for it after the tables."""
    store.clear()
    yield store
    store.clear()


@pytest.fixture(scope="package")
def local(store):
    return Cli(store.env)


@pytest.fixture(scope="package")
def mixed(lake, local):
    """28 small files in four partitions, with every kind of Iceberg delete."""
    return Sample.of(iceberg_orders(lake / "mixed", files=6, uri="s3://lake/mixed", partition_by=["region"]), local)


@pytest.fixture(scope="package")
def delta(lake, local):
    return Sample.of(delta_orders(lake / "delta", files=8, uri="s3://lake/delta"), local)


@pytest.fixture(scope="package")
def grouped(lake, local):
    """24 partitions, each of three data files and one position delete file that they share."""
    table = IcebergTable(lake / "grouped", uri="s3://lake/grouped", partition_by=["truncate[30](id)"])
    table.append(*(orders(range(start, 720, 3)) for start in range(3)))
    table.delete_where(pc.field("id").isin(range(0, 720, 5)))
    return Sample.of(table, local)


def _wide(lake, local, name, files):
    """About 100 MB of rows, which is more than all the buffers between a worker and a client hold."""
    table, size = IcebergTable(lake / name, uri=f"s3://lake/{name}"), 16_000 // files
    batches = (orders(range(i * size, (i + 1) * size), note_bytes=8000) for i in range(files))
    written = table.append(*batches, compression="zstd", use_dictionary=False, row_group_size=500)
    table.delete({file: range(0, size, 10) for file in written})
    return Sample.of(table, local)


@pytest.fixture(scope="package")
def wide(lake, local):
    return _wide(lake, local, "wide", files=4)


@pytest.fixture(scope="package")
def one_task(lake, local):
    return _wide(lake, local, "one-task", files=1)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(etcd, store, stack):
    """Starts a fleet that ends with the test. When a test fails, its members' logs are shown."""

    def start(env=None, etcd=etcd, **options):
        env = store.env | SMALL_ASSIGNMENTS | (env or {})
        fleet = stack.enter_context(Fleet(etcd, env=env, **{"allow": "s3://lake", **options}))
        stack.callback(lambda: print(fleet.logs()))
        return fleet

    return start


@pytest.fixture(scope="module")
def fleet(etcd, store):
    """Three workers and two coordinators, for the tests that harm none of them."""
    with Fleet(etcd, workers=3, coordinators=2, env=store.env | SMALL_ASSIGNMENTS, allow="s3://lake") as fleet:
        yield fleet
        fleet.assert_released()


@pytest.fixture
def begin(stack):
    """Starts a command that runs while the test goes on."""
    return lambda *arguments, **options: stack.enter_context(closing(Running(*arguments, **options)))

import os

import pytest

import scanfleet
from testkit import Server, clean_environment, iceberg_orders


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """None of the developer's settings, and batches so small that a small table has many."""
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("SCANFLEET_TUNING__BATCH_ROWS", "32")


@pytest.fixture(scope="package")
def table(tmp_path_factory):
    """Shared, so no test may commit to it."""
    return iceberg_orders(tmp_path_factory.mktemp("shared") / "orders", partition_by=["region"])


@pytest.fixture
def own_table(tmp_path):
    return iceberg_orders(tmp_path / "orders")


@pytest.fixture(scope="package")
def fleet(tmp_path_factory):
    with Server(allow=tmp_path_factory.getbasetemp(), workers=2, env={"SCANFLEET_TUNING__BATCH_ROWS": 32}) as server:
        yield server


@pytest.fixture(params=["local", "remote"])
def client(request):
    return scanfleet.local() if request.param == "local" else scanfleet.connect(request.getfixturevalue("fleet").url)

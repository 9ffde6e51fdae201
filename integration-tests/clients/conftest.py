import pytest

from testkit import iceberg_orders


@pytest.fixture(scope="package")
def table(tmp_path_factory):
    """Shared, so no test may commit to it."""
    return iceberg_orders(tmp_path_factory.mktemp("clients") / "orders", partition_by=["region"])

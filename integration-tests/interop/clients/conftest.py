import pytest

from testkit import iceberg_orders
from testkit.programs import write_demo


@pytest.fixture(scope="package")
def table(tmp_path_factory):
    """Shared, so no test may commit to it."""
    return iceberg_orders(tmp_path_factory.mktemp("clients") / "orders", partition_by=["region"])


@pytest.fixture(scope="package")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("snippets")
    write_demo(directory)
    return directory

import pytest


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("warehouse")


@pytest.fixture(scope="session")
def reference_spark(warehouse):
    """Spark with the Iceberg and Delta libraries."""
    from interop.reference.session import spark_session

    with spark_session(warehouse) as spark:
        yield spark

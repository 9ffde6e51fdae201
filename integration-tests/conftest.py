from contextlib import ExitStack

import pytest

from testkit import Cli, Server


@pytest.fixture
def cli():
    """Scans in the command's own process."""
    return Cli()


@pytest.fixture
def serve(tmp_path):
    """Starts servers that end with the test. Unless told otherwise, they may read the test's directory."""
    with ExitStack() as servers:
        yield lambda **options: servers.enter_context(Server(**{"allow": tmp_path, **options}))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One `scanfleet serve` for the tests that need no settings of their own. It may read every test's directory."""
    with Server(allow=tmp_path_factory.getbasetemp(), workers=2) as server:
        yield server
        assert server.process.poll() is None and "panicked" not in server.log(), server.log()

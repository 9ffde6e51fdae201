"""A server with a token and a catalog, for SQL drivers to log in to and browse."""

from contextlib import contextmanager

from testkit.catalog import MockCatalog
from testkit.server import Server

TOKEN = "a-driver-secret"


@contextmanager
def served_catalog(table):
    """The table is both prod.sales.orders and prod.archive.old_orders."""
    with (
        MockCatalog({("sales", "orders"): table, ("archive", "old_orders"): table}) as catalog,
        Server(allow=table.path, token=TOKEN, env={"SCANFLEET_CATALOGS__PROD__URI": catalog.url}) as server,
    ):
        yield server

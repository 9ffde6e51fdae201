"""The readers under test. Importing their modules registers them."""

from bench.readers import interfaces, peers
from bench.readers.registry import READERS

__all__ = ["READERS", "interfaces", "peers"]

"""A server with a cap on its memory, for input that tries to make it use more."""

import re
import resource
from pathlib import Path

from testkit import Server

ADDRESS_SPACE_BYTES = 8 << 30


class CappedServer(Server):
    def __init__(self, **flags):
        super().__init__(**{"workers": 1, "threads": 2, **flags})
        resource.prlimit(self.process.pid, resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES, ADDRESS_SPACE_BYTES))

    def peak_mib(self):
        return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{self.process.pid}/status").read_text())[1]) >> 10

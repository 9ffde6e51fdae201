"""A scanfleet server as a child process."""

import json
import select
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from pyarrow import flight

from testkit.cli import DEADLINE_SECONDS, Cli, clean_environment

T = TypeVar("T")


def wait_until(condition: Callable[[], T], what: str = "the condition", seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return value


class Server:
    """`serve`, `coordinator` or `worker` on a free loopback port. Keyword arguments become flags."""

    def __init__(self, role: str = "serve", env: Mapping[str, object] | None = None, **options: object) -> None:
        options = {"listen": "127.0.0.1:0", **options}
        self._directory = tempfile.TemporaryDirectory()
        self._log_path = Path(self._directory.name) / "stderr"
        with self._log_path.open("wb") as log:
            command = Cli().command(role, **options)
            self.process = subprocess.Popen(
                command, env=clean_environment(env), stdout=subprocess.PIPE, stderr=log, bufsize=0
            )
        try:
            self.url = self._announced("listening on ")
            self.http_url = self._announced("http on ") if options.get("http_listen") else None
        except BaseException:
            self.close()
            raise
        self.cli = Cli(server=self.url, token=options.get("token"))

    def _announced(self, prefix: str) -> str:
        assert self.process.stdout
        ready, _, _ = select.select([self.process.stdout], [], [], DEADLINE_SECONDS)
        line: str = self.process.stdout.readline().decode() if ready else ""
        assert line.startswith(prefix), f"the server did not start: {line}{self.log()}"
        return line.removeprefix(prefix).strip()

    def log(self) -> str:
        return self._log_path.read_text()

    def do_get(self, table: object, **request: object) -> Any:
        """The reader that stock pyarrow gets for a request."""
        ticket = flight.Ticket(json.dumps({"table": str(table), **request}))
        return flight.connect(self.url).do_get(ticket, flight.FlightCallOptions(timeout=DEADLINE_SECONDS))

    def metrics(self) -> dict[str, float]:
        """Each sample, by its name and labels. Needs `http_listen`."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.http_url}/metrics", timeout=DEADLINE_SECONDS) as response:
            samples = [line.rsplit(" ", 1) for line in response.read().decode().splitlines() if line[:1].isalpha()]
        return {name: float(value) for name, value in samples}

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()
        self._directory.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

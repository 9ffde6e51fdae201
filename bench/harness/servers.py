"""scanfleet's servers and etcd as child processes, on loopback."""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import tempfile
from collections.abc import Iterator

import psutil

from bench.harness.processes import SCANFLEET, listening, wait_until

ETCD_PORT = 2379  # Always free: the network namespace is this run's own.
ETCD = f"http://127.0.0.1:{ETCD_PORT}"
PREFIXES = (f"/bench-{i}" for i in itertools.count())


class Server:
    """Listens on `url` from construction until `kill`."""

    def __init__(self, role: str, *flags: str, **variables: str) -> None:
        self.command = [SCANFLEET, role, *flags]
        self.environment = {"SCANFLEET_LOG": "error", **os.environ, **variables}
        self._start("127.0.0.1:0")

    def _start(self, address: str) -> None:
        self.child = subprocess.Popen(
            [*self.command, f"--listen={address}"], stdout=subprocess.PIPE, text=True, env=self.environment
        )
        assert self.child.stdout
        if not (line := self.child.stdout.readline()):
            raise subprocess.CalledProcessError(self.child.wait(), self.command)
        self.url: str = line.split()[-1]
        self.process = psutil.Process(self.child.pid)

    def kill(self) -> None:
        self.child.kill()
        self.child.communicate()

    def restart(self) -> None:
        self._start(self.url.removeprefix("grpc://"))

    def cpu_seconds(self) -> float:
        return float(sum(self.process.cpu_times()[:2]))

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


@contextlib.contextmanager
def etcd() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        urls = [f"--listen-client-urls={ETCD}", f"--advertise-client-urls={ETCD}"]
        flags = [f"--data-dir={folder}", *urls, "--listen-peer-urls=http://127.0.0.1:2380"]
        with subprocess.Popen(["etcd", *flags], stderr=subprocess.DEVNULL) as child:
            try:
                wait_until(lambda: listening(ETCD_PORT), "etcd")
                yield
            finally:
                child.kill()


class Fleet(contextlib.ExitStack):
    """Fresh members, with empty caches, under a prefix of their own in a running `etcd()`."""

    def __init__(self, allow: str, workers: int, coordinators: int = 1, **variables: str) -> None:
        super().__init__()
        flags = [f"--allow={allow}", f"--etcd={ETCD}", f"--etcd-prefix={next(PREFIXES)}"]
        with contextlib.ExitStack() as started:

            def start(role: str, index: int) -> Server:
                return started.enter_context(Server(role, *flags, f"--id={role}-{index}", **variables))

            self.workers = [start("worker", i) for i in range(workers)]
            self.coordinators = [start("coordinator", i) for i in range(coordinators)]
            self.url = self.coordinators[0].url
            wait_until(lambda: self._registered() == workers, "the workers to register")
            self.push(started.pop_all())

    def _registered(self) -> int:
        listing = subprocess.check_output([SCANFLEET, "workers", f"--server={self.url}", "--format=jsonl"])
        return len(listing.splitlines())

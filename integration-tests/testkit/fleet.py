"""A real etcd, and coordinators and workers as child processes.

with Etcd(directory) as etcd, Fleet(etcd, allow=tables, workers=3, coordinators=2) as fleet:
    fleet.cli.scan(table)
    fleet.assert_released()
"""

import base64
import json
import socket
import subprocess
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from testkit.cli import Cli, clean_environment, flags
from testkit.server import Server, wait_until
from testkit.services import NO_PROXY, program

HELD = ("assignments", "delete_references", "delete_bytes_held", "reserved_bytes")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Etcd:
    """One member on loopback. It keeps its address and its data when it is stopped and started again."""

    def __init__(self, directory, scheme="http", peer=None, **options):
        self._log = Path(directory) / "etcd.log"
        self.url, peer = f"{scheme}://127.0.0.1:{free_port()}", peer or f"http://127.0.0.1:{free_port()}"
        self._options = {
            "data_dir": Path(directory) / "etcd",
            "listen_client_urls": self.url,
            "advertise_client_urls": self.url,
            "listen_peer_urls": peer,
            "initial_advertise_peer_urls": peer,
            "initial_cluster": f"default={peer}",
            # The shortest lease and the time to start both follow the election timeout.
            "heartbeat_interval": 20,
            "election_timeout": 200,
            "unsafe_no_fsync": True,
            **options,
        }
        self.start()

    def start(self):
        with self._log.open("wb") as log:
            command = [program("etcd"), *flags(self._options)]
            self.process = subprocess.Popen(command, env=clean_environment(), stdout=log, stderr=log)

        def serving():
            assert self.process.poll() is None, self._log.read_text()
            return "serving" in self._log.read_text()

        wait_until(serving, "etcd to start")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def call(self, method, **body):
        """One call of etcd's JSON API, such as `kv/range`. Bytes are encoded as it expects."""
        encoded = json.dumps(body, default=lambda value: base64.b64encode(value).decode()).encode()
        with NO_PROXY.open(urllib.request.Request(f"{self.url}/v3/{method}", encoded), timeout=60) as response:
            return json.load(response)

    def contents(self, prefix):
        found = self.call("kv/range", key=prefix.encode(), range_end=prefix.encode() + b"\xff").get("kvs", [])
        return {base64.b64decode(kv["key"]).decode(): base64.b64decode(kv.get("value", "")) for kv in found}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class ReplicatedEtcd(ExitStack):
    """Three members, of which any two are a quorum."""

    def __init__(self, directory):
        super().__init__()
        peers = {name: f"http://127.0.0.1:{free_port()}" for name in "abc"}
        everyone = ",".join(f"{name}={peer}" for name, peer in peers.items())

        def member(name):
            (Path(directory) / name).mkdir()
            options = {"name": name, "initial_cluster": everyone, "election_timeout": 1000}
            return self.enter_context(Etcd(Path(directory) / name, peer=peers[name], **options))

        # None serves until it has met another.
        with ThreadPoolExecutor(len(peers)) as pool:
            self.members = list(pool.map(member, peers))
        self.url = ",".join(member.url for member in self.members)


class Fleet(ExitStack):
    """Members under an etcd prefix of their own. Keyword arguments become the flags of every member.

    `coordinator` and `worker` are the flags of one role, and `client` those of `cli`. With a store in `env`, each
    member signs with its id as the access key, so the store's record tells who read what.
    """

    def __init__(self, etcd, workers=2, coordinators=1, env=None, coordinator=None, worker=None, client=None, **flags):
        super().__init__()
        self.etcd, self.prefix = etcd, f"/{uuid.uuid4().hex}"
        self._env, self._client = env or {}, client or {}
        self._flags = {"etcd": etcd.url, "etcd_prefix": self.prefix, **flags}
        self._role_flags = {"coordinator": coordinator or {}, "worker": {"threads": 2, **(worker or {})}}
        self.coordinators, self.workers, self._members = [], {}, []
        try:
            for _ in range(workers):
                self.add_worker()
            for _ in range(coordinators):
                self.add_coordinator()
            self.wait_for_workers(self.workers)
        except BaseException:
            self.close()
            raise

    def _start(self, role, id, options):
        env = self._env | ({"AWS_ACCESS_KEY_ID": id} if "AWS_ENDPOINT_URL" in self._env else {})
        member = self.enter_context(Server(role, env, id=id, **self._flags | self._role_flags[role] | options))
        member.id, member.cli = id, Cli(server=member.url, **self._client)
        self._members.append(member)
        return member

    def add_worker(self, id=None, **options):
        id = id or f"worker-{len(self.workers)}"
        self.workers[id] = self._start("worker", id, options)
        return self.workers[id]

    def add_coordinator(self, **options):
        self.coordinators.append(self._start("coordinator", f"coordinator-{len(self.coordinators)}", options))
        return self.coordinators[-1]

    @property
    def cli(self):
        """Knows every coordinator, and tries them in the order in which they were started."""
        return Cli(server=[coordinator.url for coordinator in self.coordinators], **self._client)

    def wait_for_workers(self, ids):
        """Returns once every live coordinator lists exactly these."""
        for coordinator in self.coordinators:
            if coordinator.process.poll() is None:
                wait_until(lambda c=coordinator: _listed(c) == set(ids), f"{coordinator.id} to list {list(ids)}")

    def loads(self):
        """What each worker that answers has and does."""
        return {worker["id"]: worker["load"] for worker in self.cli.lines("workers") if worker.get("load")}

    def total(self, counter):
        return sum(int(load[counter]) for load in self.loads().values())

    def assert_released(self):
        """Every live worker answers and holds nothing, and no member has panicked."""
        alive = {id for id, worker in self.workers.items() if worker.process.poll() is None}

        def released():
            loads = self.loads()
            return alive <= set(loads) and not any(int(load[name]) for load in loads.values() for name in HELD)

        wait_until(released, "the workers to release everything")
        assert "panicked" not in self.logs()

    def logs(self):
        return "".join(f"--- {member.id}\n{member.log()}" for member in self._members)


def _listed(coordinator):
    done = coordinator.cli.run("workers", format="jsonl")
    return None if done.returncode else {json.loads(line)["id"] for line in done.stdout.splitlines()}

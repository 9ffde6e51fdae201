"""An installation of the chart, and scans of it from inside the cluster."""

import base64
import json
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from kubernetes.cluster import CHART, DEADLINE_SECONDS, is_ready


class Release:
    def __init__(self, cluster, name, values):
        self.cluster, self.name, self.values = cluster, name, values

    def upgrade(self, *flags):
        """Installs or upgrades, without waiting for pods."""
        return self.cluster.helm(
            "upgrade", "--install", self.name, CHART, "-f", "-", *flags, input=json.dumps(self.values)
        )

    def pods(self, role):
        selector = f"app.kubernetes.io/instance={self.name},app.kubernetes.io/component={role}"
        return {pod["metadata"]["name"]: pod for pod in self.cluster.get("pods", "--selector", selector)["items"]}

    def uids(self, *roles):
        return {pod["metadata"]["uid"] for role in roles for pod in self.pods(role).values()}

    def _is_settled(self, workload):
        status, replicas = workload["status"], workload["spec"]["replicas"]
        if status.get("observedGeneration") != workload["metadata"]["generation"]:
            return False
        pods = self.pods(workload["metadata"]["labels"]["app.kubernetes.io/component"]).values()
        return status.get("updatedReplicas") == len(pods) == replicas and all(map(is_ready, pods))

    def wait_until_settled(self):
        """Until every pod is current and ready, and the old ones are gone."""
        query = ["deployments,statefulsets", "--selector", f"app.kubernetes.io/instance={self.name}"]
        self.cluster.wait(lambda: all(map(self._is_settled, self.cluster.get(*query)["items"])), f"{self.name}'s pods")

    def scale_workers(self, replicas):
        self.cluster.kubectl("scale", f"statefulset/{self.name}-worker", f"--replicas={replicas}")
        self.wait_until_settled()
        self.wait_for_workers(replicas)

    def replace_pod(self, name):
        self.cluster.kubectl("delete", "pod", name)
        self.wait_until_settled()

    def _ask(self, *command, **options):
        """Through the Service, from a coordinator's pod, which has the token and the certificate authority."""
        server = f"--server={'grpc+tls' if self.values.get('tls') else 'grpc'}://{self.name}:8815"
        pod = f"deployment/{self.name}-coordinator"
        return self.cluster.kubectl("exec", pod, "--", "scanfleet", *command, server, **options)

    def workers(self):
        return {worker["id"]: worker for worker in map(json.loads, self._ask("workers", "--format=jsonl").splitlines())}

    def wait_for_workers(self, count):
        def all_known():
            return set(self.metric("coordinator", "scanfleet_workers").values()) == {count}

        self.cluster.wait(all_known, f"every coordinator to know {count} workers")
        self.cluster.wait(lambda: f"{self.name}-worker-0" in self._ask("workers", check=False), "the Service")

    def metrics(self, pod):
        path = f"/api/v1/namespaces/{self.cluster.namespace}/pods/{pod}:8816/proxy/metrics"
        lines = self.cluster.kubectl("get", "--raw", path).splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[:1].isalpha())}

    def metric(self, role, name):
        """Its value in each pod of a role."""
        return {pod: self.metrics(pod)[name] for pod in self.pods(role)}

    def secret(self, suffix):
        data = self.cluster.get("secret", f"{self.name}-{suffix}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}


class PacedScan:
    """`scanfleet scan` in a pod. The table is larger than all buffers, so the scan lasts until the test reads it."""

    def __init__(self, cluster, pod, table, *flags):
        self.batches, self.rows = [], 0
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        command = ["exec", pod, "--", "scanfleet", "scan", table, "--format=arrow", "--stats=/dev/stderr", *flags]
        self._process = cluster.start("kubectl", *command, stdout=subprocess.PIPE, stderr=self._errors)
        self._watchdog = threading.Timer(2 * DEADLINE_SECONDS, self._process.kill)
        self._watchdog.start()
        self._reader = None

    def _stderr(self):
        self._errors.seek(0)
        return self._errors.read().decode()

    def _read_batch(self):
        try:
            self._reader = self._reader or pa.ipc.open_stream(self._process.stdout)
            self.batches.append(self._reader.read_next_batch())
        except StopIteration:
            return False
        except (pa.ArrowInvalid, OSError) as error:
            raise AssertionError(f"the scan broke off: {self._stderr()}") from error
        self.rows += len(self.batches[-1])
        return True

    def read(self, rows):
        goal = self.rows + rows
        while self.rows < goal:
            assert self._read_batch(), f"the scan ended after {self.rows} rows: {self._stderr()}"

    def read_during(self, action, rows):
        """Reads these rows a few at a time, so that data is moving while the action takes effect."""
        goal, done = self.rows + rows, threading.Event()
        with ThreadPoolExecutor(1) as pool:
            outcome = pool.submit(action)
            outcome.add_done_callback(lambda _: done.set())
            while self.rows < goal:
                self.read(1)
                done.wait(1)
            outcome.result()

    def finish(self):
        """All the rows, and the statistics."""
        while self._read_batch():
            pass
        assert self._process.wait() == 0, self._stderr()
        errors = self._stderr()
        return pa.Table.from_batches(self.batches), json.loads(errors[errors.index("{") :])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._watchdog.cancel()
        self._process.kill()
        self._process.communicate()
        self._errors.close()

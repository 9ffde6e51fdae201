"""kubectl and helm, bound to one context and one namespace."""

import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from testkit import clean_environment, wait_until
from testkit.cli import CHECKOUT

CHART = CHECKOUT / "charts" / "scanfleet"
DEADLINE_SECONDS = 300

RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def required(variable):
    assert os.environ.get(variable), f"{variable} is not set: make test-kubernetes KUBE_CONTEXT=... IMAGE=..."
    return os.environ[variable]


def is_ready(pod):
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


class Cluster:
    def __init__(self, context, namespace, directory):
        # The first file of KUBECONFIG sets the current context, also for commands that the chart's notes spell out.
        selection = directory / "kubeconfig"
        selection.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": context}))
        files = os.environ.get("KUBECONFIG") or Path.home() / ".kube" / "config"
        inherited = {name: value for name, value in clean_environment().items() if not name.startswith("HELM_KUBE")}
        self.env = inherited | {"KUBECONFIG": f"{selection}{os.pathsep}{files}"}
        self.namespace = namespace
        self.kubectl("config", "get-contexts", context)

    def start(self, program, *arguments, **pipes):
        return subprocess.Popen([program, "-n", self.namespace, *map(str, arguments)], env=self.env, **pipes)

    def run(self, *command, input=None, check=True):
        """The output of a command, or without `check` its errors too."""
        done = subprocess.run(
            list(map(str, command)), env=self.env, input=input, capture_output=True, text=True, timeout=DEADLINE_SECONDS
        )
        assert done.returncode == 0 or not check, f"{command}: {done.stdout}{done.stderr}"
        return done.stdout if check else done.stdout + done.stderr

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", "-n", self.namespace, *arguments, **options)

    def helm(self, *arguments, **options):
        return self.run("helm", "-n", self.namespace, *arguments, **options)

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def create(self, kind, name, labels=None, **content):
        metadata = {"name": name, "labels": labels or {}}
        self.kubectl(
            "create", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": kind, "metadata": metadata, **content})
        )

    def run_pod(self, name, volumes=(), **container):
        spec = {
            "containers": [{"name": "main", "securityContext": RESTRICTED, **container}],
            "volumes": list(volumes),
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 1,
        }
        self.create("Pod", name, labels={"app": name}, spec=spec)

    def wait(self, condition, what):
        return wait_until(lambda: condition() or time.sleep(0.5), what, DEADLINE_SECONDS)

    def wait_for_pod(self, name):
        self.wait(lambda: is_ready(self.get("pod", name)), f"the pod {name}")

    @contextmanager
    def port_forward(self, target, port):
        """Yields the local port."""
        with tempfile.NamedTemporaryFile() as log:
            process = self.start("kubectl", "port-forward", target, f":{port}", stdout=log, stderr=log)

            def announced():
                output = Path(log.name).read_text()
                assert process.poll() is None, output
                return re.search(r"127\.0\.0\.1:(\d+) ->", output)

            try:
                yield int(self.wait(announced, "kubectl port-forward")[1])
            finally:
                process.kill()
                process.wait()

    def describe(self):
        """What to look at after a failure."""
        logs = ["logs", "--selector", "app.kubernetes.io/name=scanfleet", "--prefix", "--tail=20"]
        commands = [["get", "pods"], ["get", "events", "--field-selector", "type=Warning"], logs]
        return "\n".join(self.kubectl(*command, check=False) for command in commands)

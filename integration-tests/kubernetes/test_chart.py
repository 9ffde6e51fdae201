"""What the chart renders. These need helm, but no cluster."""

import base64
import json
import subprocess

import pytest
import tomllib
import yaml

from kubernetes.cluster import CHART

MEMBERS = {"coordinator": "Deployment/scanfleet-coordinator", "worker": "StatefulSet/scanfleet-worker"}


def helm(*arguments, **values):
    values = json.dumps({"allow": ["s3://lake"], **values})
    return subprocess.run(
        ["helm", *arguments, CHART, "-n", "data", "-f", "-"], input=values, capture_output=True, text=True
    )


def render(release="scanfleet", **values):
    """The objects, by kind and name."""
    done = helm("template", release, **values)
    assert done.returncode == 0, done.stderr
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in yaml.safe_load_all(done.stdout) if each}


def names(objects, kind):
    return {key.split("/")[1] for key in objects if key.startswith(f"{kind}/")}


def pod(objects, role):
    return objects[MEMBERS[role]]["spec"]["template"]


def container(objects, role):
    return pod(objects, role)["spec"]["containers"][0]


def variables(objects, role):
    return {each["name"]: each.get("value") or each["valueFrom"] for each in container(objects, role)["env"]}


def config(objects, role):
    return tomllib.loads(base64.b64decode(objects[f"Secret/scanfleet-{role}-config"]["data"][f"{role}.toml"]).decode())


def test_lint():
    done = helm("lint", "--strict")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"allow": []}, "say what the fleet may read"),
        ({"workers": {"replicas": 3}}, "workers"),
        ({"worker": {"replica": 3}}, "replica"),
        ({"etcd": {"replicas": 2}}, "replicas"),
        ({"etcd": {"auth": {"existingSecret": "user"}}}, "etcd.auth needs etcd.endpoints"),
        ({"drainSeconds": 31}, "terminationGracePeriodSeconds must be at least 41"),
        ({"worker": {"autoscaling": {"mode": "keda"}}}, "prometheusUrl"),
        ({"worker": {"autoscaling": {"minReplicas": 11}}}, "more than maxReplicas"),
        ({"ingress": {"enabled": True}}, "ingress.host"),
    ],
)
def test_bad_values_are_refused(values, message):
    done = helm("template", **values)
    assert done.returncode != 0 and message in done.stderr, done.stderr


def test_a_catalog_alone_is_enough_and_stays_from_workers():
    tables = {
        "catalogs": {"prod": {"uri": "https://catalog.example.com", "headers": {"X-Team": 'a "b"'}}},
        "tokens": {"alice": {"secret": "s", "tables": ["prod.*"]}},
    }
    shared = {
        "stores": {"s3://lake": {"region": "eu-west-1"}},
        "tuning": {"task_bytes": 1 << 27, "ignore_groups": True},
    }
    objects = render(allow=[], **tables, **shared)
    assert variables(objects, "coordinator")["SCANFLEET_ALLOW"] == "*"
    assert config(objects, "coordinator") == tables | shared
    assert config(objects, "worker") == shared
    assert isinstance(config(objects, "worker")["tuning"]["task_bytes"], int)
    assert "SCANFLEET_TOKEN" not in variables(objects, "worker")


def test_a_change_of_configuration_restarts_only_the_pods_that_read_it():
    before, after = render(), render(catalogs={"prod": {"uri": "https://catalog.example.com"}})
    assert pod(before, "coordinator")["metadata"] != pod(after, "coordinator")["metadata"]
    assert pod(before, "worker") == pod(after, "worker")


def test_existing_secrets_leave_nothing_random():
    def render_with_secrets():
        tls = {"enabled": True, "existingSecret": "b"}
        return render(auth={"existingSecret": "a"}, tls=tls, etcd={"tls": {"existingSecret": "c"}})

    assert render_with_secrets() == render_with_secrets()
    assert render()["Secret/scanfleet-auth"] != render()["Secret/scanfleet-auth"]


def test_an_external_etcd_with_a_password():
    etcd = {
        "endpoints": ["https://a:2379", "https://b:2379"],
        "tls": {"existingSecret": "authority", "clientCertificate": False},
        "auth": {"existingSecret": "user"},
    }
    objects = render(etcd=etcd, networkPolicy={"enabled": True})
    assert not [key for key in objects if "etcd" in key]
    assert {name: value for name, value in variables(objects, "worker").items() if "ETCD" in name} == {
        "SCANFLEET_ETCD": "https://a:2379,https://b:2379",
        "SCANFLEET_ETCD_PREFIX": "/scanfleet/data/scanfleet",
        "SCANFLEET_ETCD_CA_CERT": "/etc/scanfleet/etcd/ca.crt",
        "SCANFLEET_ETCD_USER": {"secretKeyRef": {"name": "user", "key": "username"}},
        "SCANFLEET_ETCD_PASSWORD": {"secretKeyRef": {"name": "user", "key": "password"}},
    }


def test_a_single_replica_has_no_disruption_budget():
    assert names(render(), "PodDisruptionBudget") == {"scanfleet-coordinator", "scanfleet-worker", "scanfleet-etcd"}
    assert not names(render(**{role: {"replicas": 1} for role in [*MEMBERS, "etcd"]}), "PodDisruptionBudget")


@pytest.mark.parametrize(("mode", "kind"), [("hpa", "HorizontalPodAutoscaler"), ("keda", "ScaledObject")])
def test_an_autoscaler_owns_the_replica_count(mode, kind):
    objects = render(worker={"autoscaling": {"mode": mode, "keda": {"prometheusUrl": "http://prometheus:9090"}}})
    (scaler,) = [each for each in objects.values() if "scaleTargetRef" in each.get("spec", {})]
    assert scaler["kind"] == kind
    assert "replicas" not in objects["{kind}/{name}".format(**scaler["spec"]["scaleTargetRef"])]["spec"]


def test_keda_and_the_alerts_select_the_label_that_the_service_monitor_sets():
    objects = render(
        worker={"autoscaling": {"mode": "keda", "keda": {"prometheusUrl": "http://prometheus:9090"}}},
        monitoring={part: {"enabled": True} for part in ["serviceMonitor", "prometheusRule", "dashboard"]},
    )
    (endpoint,) = objects["ServiceMonitor/scanfleet"]["spec"]["endpoints"]
    assert endpoint["relabelings"] == [{"action": "replace", "targetLabel": "fleet", "replacement": "scanfleet"}]
    for role in MEMBERS:
        assert endpoint["port"] in [port["name"] for port in objects[f"Service/scanfleet-{role}"]["spec"]["ports"]]

    this_fleet = '{namespace="data", fleet="scanfleet"'
    (trigger,) = objects["ScaledObject/scanfleet-worker"]["spec"]["triggers"]
    assert "scanfleet_backlog_tasks" + this_fleet in trigger["metadata"]["query"]
    (group,) = objects["PrometheusRule/scanfleet"]["spec"]["groups"]
    assert all(rule["expr"].count(this_fleet) == rule["expr"].count("scanfleet_") > 0 for rule in group["rules"])
    assert objects["ConfigMap/scanfleet"]["data"]["scanfleet.json"] == (CHART / "files/dashboard.json").read_text()


def test_network_policies_admit_only_the_named_sources():
    clients = {"namespaceSelector": {"matchLabels": {"team": "data"}}}
    objects = render(networkPolicy={"enabled": True, "clients": [clients], "directScans": False})
    labels = {"app.kubernetes.io/name": "scanfleet", "app.kubernetes.io/instance": "scanfleet"}
    release = {"podSelector": {"matchLabels": labels}}

    def sources(role):
        rules = objects[f"NetworkPolicy/scanfleet-{role}"]["spec"]["ingress"]
        return {rule["ports"][0]["port"]: rule["from"] for rule in rules}

    assert sources("coordinator") == {8815: [release, clients], 8816: [clients]}
    assert sources("worker") == {8815: [release]}
    assert sources("etcd") == {2379: [release], 2380: [release]}


def test_service_accounts_for_workload_identity():
    annotations = {"eks.amazonaws.com/role-arn": "arn:aws:iam::000000000000:role/reader"}
    objects = render(
        coordinator={"serviceAccount": {"create": False, "name": "planner"}},
        worker={"serviceAccount": {"annotations": annotations}, "podLabels": {"azure.workload.identity/use": "true"}},
    )
    assert [pod(objects, role)["spec"]["serviceAccountName"] for role in MEMBERS] == ["planner", "scanfleet-worker"]
    assert names(objects, "ServiceAccount") == {"scanfleet-worker"}
    assert objects["ServiceAccount/scanfleet-worker"]["metadata"]["annotations"] == annotations
    assert pod(objects, "worker")["metadata"]["labels"]["azure.workload.identity/use"] == "true"


def test_extra_volumes_variables_and_scheduling():
    volume, mount = {"name": "tables", "emptyDir": {}}, {"name": "tables", "mountPath": "/tables"}
    scheduling = {"nodeSelector": {"pool": "scan"}, "tolerations": [{"key": "spot"}], "priorityClassName": "batch"}
    objects = render(
        extraVolumes=[volume],
        extraVolumeMounts=[mount],
        extraEnv=[{"name": "SCANFLEET_LOG", "value": "warn"}],
        worker={"extraEnv": [{"name": "SCANFLEET_LOG", "value": "debug"}], **scheduling},
    )
    for role, level in [("coordinator", "warn"), ("worker", "debug")]:
        assert volume in pod(objects, role)["spec"]["volumes"] and mount in container(objects, role)["volumeMounts"]
        assert [each["value"] for each in container(objects, role)["env"] if each["name"] == "SCANFLEET_LOG"] == [level]
    assert scheduling.items() <= pod(objects, "worker")["spec"].items()


def test_the_image_is_the_digest_or_the_tag_or_the_binarys_version():
    version = tomllib.loads((CHART / "../../Cargo.toml").read_text())["workspace"]["package"]["version"]
    digest = "sha256:" + "0" * 64
    assert container(render(), "worker")["image"] == f"scanfleet:{version}"
    assert container(render(image={"tag": "dev"}), "worker")["image"] == "scanfleet:dev"
    assert container(render(image={"tag": "dev", "digest": digest}), "worker")["image"] == f"scanfleet@{digest}"


def test_the_longest_release_name_gives_valid_names():
    objects = render("r" * 53, tls={"enabled": True})
    assert max(map(len, names(objects, "Service"))) <= 63
    assert max(map(len, names(objects, "StatefulSet"))) <= 52, "a label holds the name and a hash of 10 characters"

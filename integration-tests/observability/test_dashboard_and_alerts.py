import json
import re
import subprocess
from pathlib import Path

import yaml
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from testkit.cli import CHECKOUT
from testkit.services import NO_PROXY, program

CHART = CHECKOUT / "charts" / "scanfleet"
MANUAL = CHECKOUT / "docs" / "monitoring.md"


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def metric_names(path):
    return set(re.findall(r"\bscanfleet_[a-z_]+", path.read_text()))


def test_every_metric_that_is_used_or_documented_exists(start_fleet):
    """Before any scan, since a rate misses the first step of a series that starts above zero."""
    fleet, families = start_fleet(), []
    for member in [*fleet.coordinators, *fleet.workers.values()]:
        with NO_PROXY.open(f"{member.http_url}/metrics", timeout=60) as response:
            assert response.headers.get_content_type() == "application/openmetrics-text"
            families += text_string_to_metric_families(response.read().decode())
    samples = [sample for family in families for sample in family.samples]

    for path in ["files/dashboard.json", "files/alerts.yaml", "templates/autoscaling.yaml"]:
        assert set() < metric_names(CHART / path) <= {sample.name for sample in samples}
    assert {sample.labels["outcome"] for sample in samples if "outcome" in sample.labels} == {
        "ok",
        "error",
        "cancelled",
    }
    assert metric_names(MANUAL) == {family.name + "_total" * (family.type == "counter") for family in families}


def test_dashboard_queries_are_valid(tmp_path):
    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    assert queries
    rules = [{"record": f"query_{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_alerts_fire_on_trouble_alone():
    promtool("test", "rules", Path(__file__).with_name("alert_cases.yaml"))


def test_the_manual_says_what_to_do_for_each_alert():
    (group,) = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == set(re.findall(r"`(Scanfleet\w+)`", MANUAL.read_text()))

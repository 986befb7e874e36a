"""The alert rules and the dashboard. tests/loop/test_demo.py puts their queries to real metrics."""

import importlib
import re
import subprocess
from pathlib import Path

import prometheus_client
import yaml

from clickloop.config import Config
from clickloop.metrics import metrics_registry
from tests.operating.prometheus import DASHBOARD, PANEL_QUERIES, RULES, SETTINGS
from tests.support.site import ROOT

CASES = Path(__file__).with_name("alert_cases.yml")


def promtool(*arguments):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_fires_when_it_should_and_only_then():
    promtool("check", "config", SETTINGS / "local.yml", SETTINGS / "compose.yml")
    promtool("test", "rules", CASES)
    checks = [c for t in yaml.safe_load(CASES.read_text())["tests"] for c in t["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == set(RULES)


def test_the_docs_say_what_to_do_for_each_alert_and_each_problem_in_status():
    page = (ROOT / "docs/operating.md").read_text()
    documented = dict(map(reversed, re.findall(r"^\| (\**)`([A-Z]\w+)`", page, re.MULTILINE)))
    source = "".join((ROOT / "infra" / n).read_text() for n in ("health.py", "commands/status.py"))
    assert set(documented) == {*RULES, *re.findall(r'"([A-Z][a-z]+[A-Z]\w+)"', source)}
    for name, rule in RULES.items():
        assert rule["labels"]["severity"] == ("critical" if documented[name] else "warning"), name


def test_rules_and_panels_name_only_metrics_that_exist(tmp_path):
    for package in ("stream", "stream.adapter", "trainer", "simulator.trials", "serving"):
        importlib.import_module(f"{package}.metrics")
    text = prometheus_client.generate_latest(metrics_registry(Config(home=tmp_path))).decode()
    served = set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
    queries = [rule["expr"] for rule in RULES.values()] + [query for _, query in PANEL_QUERIES]
    used = {name.removesuffix("_bucket") for name in re.findall(r"clickloop_\w+", str(queries))}
    assert len(used) > 30 and used <= served


def test_panels_fill_the_grid_and_none_covers_another():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = sorted(
        (place["y"] + y, place["x"] + x)
        for place in places
        for y in range(place["h"])
        for x in range(place["w"])
    )
    assert cells == [(y, x) for y in range(cells[-1][0] + 1) for x in range(24)]
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(places)

import re
from pathlib import Path

from tests.deploy.prometheus import RULES, promtool
from tests.deploy.sandbox import DEPLOY, ROOT


def test_the_configuration_and_rules_are_valid():
    promtool("check", "config", "--lint-fatal", DEPLOY / "prometheus/prometheus.yml")


def test_each_alert_fires_and_stays_quiet():
    cases = Path(__file__).with_name("alerts.test.yml")
    promtool("test", "rules", cases)
    assert set(re.findall(r'alertname="(\w+)"', cases.read_text())) == set(RULES)


def test_each_alert_has_a_next_step_and_a_runbook_entry():
    page = (ROOT / "docs/monitoring.md").read_text()
    assert re.findall(r"^### (Lockyard\w+)$", page, re.MULTILINE) == list(RULES)
    for name, rule in RULES.items():
        assert rule["annotations"]["action"]
        assert rule["annotations"]["runbook"] == f"docs/monitoring.md#{name.lower()}"

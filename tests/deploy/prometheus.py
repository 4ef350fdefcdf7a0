"""A real Prometheus with the shipped configuration, but for its targets and intervals."""

import json
import subprocess
from urllib.parse import urlencode

import yaml

from tests.deploy.sandbox import DEPLOY, ROOT
from tests.deploy.web import get
from tests.harness.ports import HOST, free_port
from tests.harness.process import Daemon

_PROGRAMS = ROOT / ".tools/prometheus/usr/bin"
_ALERTS = DEPLOY / "prometheus/alerts.yml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(_ALERTS.read_text())["groups"][0]["rules"]}
# It is the timeout too. A scrape waits 1 s for the database, which leaves 2 s for a stall.
SCRAPE_INTERVAL_S = 3


def promtool(*arguments, text=None):
    command = [_PROGRAMS / "promtool", *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus(Daemon):
    def __init__(self, targets):
        super().__init__()
        self._targets, self._port = targets, free_port()

    def start(self):
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": f"{SCRAPE_INTERVAL_S}s", "evaluation_interval": "2s"}
        config["rule_files"] = [str(_ALERTS)]
        config["scrape_configs"][0]["static_configs"] = [{"targets": self._targets}]
        (self.directory / "config.yml").write_text(yaml.safe_dump(config))
        self._launch(
            [
                _PROGRAMS / "prometheus",
                f"--config.file={self.directory / 'config.yml'}",
                f"--storage.tsdb.path={self.directory / 'data'}",
                f"--web.listen-address={HOST}:{self._port}",
                f"--web.external-url=http://{HOST}:{self._port}",
            ]
        )
        self._wait_while_running(lambda: get(HOST, self._port, "/-/ready")[0] == 200, 60)
        return self

    def api(self, path, **parameters):
        status, body = get(HOST, self._port, f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)["data"]

    def query(self, expression):
        """A list of (labels, value)."""
        result = self.api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

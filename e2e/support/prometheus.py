"""A real Prometheus that scrapes the operator on the fast node, with the chart's alert rules."""

import contextlib
import json
import subprocess
import urllib.error
import urllib.request
from dataclasses import dataclass
from urllib.parse import urlencode

from e2e.support.clusters import CHART, SYSTEM
from tests.support.needs import tool
from tests.support.s3 import free_port, wait_until_served

RULES = CHART / "files/alerts.yaml"


def program(name):
    return tool(f"prometheus/usr/bin/{name}", "tools")


@dataclass
class Prometheus:
    url: str

    def _data(self, path, **parameters):
        try:
            with urllib.request.urlopen(f"{self.url}/api/v1/{path}?{urlencode(parameters)}") as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from None

    def query(self, expression):
        """The present samples, as (labels, value)."""
        samples = self._data("query", query=expression)["result"]
        return [(sample["metric"], float(sample["value"][1])) for sample in samples]

    def alerts(self, **labels):
        """The labels of each firing alert that has the given ones."""
        firing = (alert["labels"] for alert in self._data("alerts")["alerts"] if alert["state"] == "firing")
        return [found for found in firing if labels.items() <= found.items()]

    def curve(self, namespace, fleet, evaluator, metric):
        """Step to score, for a fleet's checkpoints."""
        scores = f'evalrun_score{{namespace="{namespace}", evaluator="{evaluator}", metric="{metric}"}}'
        steps = f'evalrun_run_info{{fleet="{fleet}", step!=""}}'
        samples = self.query(f"{scores} * on (namespace, run) group_left (step) {steps}")
        return {int(labels["step"]): value for labels, value in samples}


@contextlib.contextmanager
def scraping(port, folder):
    # The target's labels are those that the chart's ServiceMonitor would give it.
    target = {"targets": [f"127.0.0.1:{port}"], "labels": {"namespace": SYSTEM, "pod": "operator"}}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "evalrun", "honor_labels": True, "static_configs": [target]}],
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=config.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen([program("prometheus"), *options, "--log.level=warn"], cwd=folder) as process:
        try:
            wait_until_served(f"http://{address}/-/ready", process)
            yield Prometheus(f"http://{address}")
        finally:
            process.kill()

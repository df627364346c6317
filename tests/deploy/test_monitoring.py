"""The alert rules, the dashboards' files and the list of series. e2e/test_monitoring.py runs the queries."""

import re
import subprocess
from pathlib import Path

from evalrun_operator.runtime.metrics import Metrics
from scripts import dashboards
from tests.support.needs import ROOT, tool

CASES = Path(__file__).with_name("alert_cases.yaml")
RULES = ROOT / "charts/evalrun/files/alerts.yaml"


def exported():
    families = list(Metrics().registry.collect())
    return {f.name for f in families if f.type in ("gauge", "counter")} | {
        s.name for f in families for s in f.samples
    }


def names_in(text):
    return set(re.findall(r"evalrun_[a-z][a-z_]*", text))


def test_the_alerts_fire_and_resolve_when_they_should():
    promtool = tool("prometheus/usr/bin/promtool", "tools")
    done = subprocess.run([promtool, "test", "rules", CASES], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_case_and_uses_only_series_that_exist():
    rules = RULES.read_text()
    assert set(re.findall(r"alert: (\w+)", rules)) == set(re.findall(r"alertname: (\w+)", CASES.read_text()))
    assert names_in(rules) <= exported()


def test_the_dashboards_are_current():
    written = {path.name: path.read_text("utf-8") for path in dashboards.FOLDER.iterdir()}
    assert written == dashboards.files(), "run make generate"


def test_the_manual_lists_every_series_and_no_other():
    def family(name):
        return re.sub("_(bucket|count|sum|created|total)$", "", name)

    listed = names_in((ROOT / "docs/cluster/monitoring.md").read_text("utf-8"))
    assert set(map(family, listed)) == set(map(family, exported()))

"""Asks Prometheus what the chart's dashboards would show."""

import json
import re
from string import Template

from e2e.support.clusters import CHART


def _dashboards():
    paths = sorted((CHART / "files/dashboards").iterdir())
    return {path.stem.removeprefix("evalrun-"): json.loads(path.read_text()) for path in paths}


def shown(prometheus, **variables):
    """(dashboard, panel, query) to {the labels' values, in the order of their names: value}."""
    answers = {}
    for name, dashboard in _dashboards().items():
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                query = Template(target["expr"]).substitute(variables, __rate_interval="1h")
                rows = {_row(labels): value for labels, value in prometheus.query(query)}
                answers[name, panel["title"], target["refId"]] = rows
    return answers


def _row(labels):
    return " ".join(value for name, value in sorted(labels.items()) if name != "namespace")


def offered(prometheus, **variables):
    """(dashboard, variable) to the values in its menu."""
    menus = {}
    for name, dashboard in _dashboards().items():
        for variable in dashboard["templating"]["list"]:
            if match := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
                samples = prometheus.query(Template(match[1]).substitute(variables))
                menus[name, variable["name"]] = {labels.get(match[2]) for labels, _ in samples} - {None}
    return menus

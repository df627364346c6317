"""The Helm chart: its values, and the rights that it gives."""

import json

import pytest
from ruamel.yaml import YAML

from e2e.support.clusters import CHART, OPERATOR, SYSTEM
from e2e.support.kubectl import CommandFailed, command, kubectl
from evalrun_operator.config import Config
from tests.support.needs import ROOT

pytestmark = [pytest.mark.fast, pytest.mark.usefixtures("cluster")]


def render(**values):
    text = command("helm", "template", "evalrun", CHART, "--values", "-", stdin=json.dumps(values))
    return {body["kind"]: body for body in YAML(typ="safe").load_all(text) if body}


def test_the_chart_passes_lint():
    assert "0 chart(s) failed" in command("helm", "lint", "--strict", CHART)


def test_the_chart_installs_the_same_crd_and_keeps_it_on_uninstall():
    definition = render()["CustomResourceDefinition"]
    assert definition["spec"] == YAML(typ="safe").load(ROOT / "crds/evalruns.yaml")["spec"]
    assert definition["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}


@pytest.mark.parametrize(
    ("values", "word"),
    [
        ({"imag": {}}, "imag"),
        ({"metrics": {"port": "x"}}, "port"),
        ({"runner": {"images": {"gpu": "x"}}}, "gpu"),
    ],
)
def test_a_wrong_value_is_refused(values, word):
    with pytest.raises(CommandFailed, match=f"(?s)schema.*{word}"):
        render(**values)


def test_values_reach_the_operator():
    runner = {"images": {"cpu": "mine:1"}, "imagePullSecrets": [{"name": "pull"}], "podSecurityContext": None}
    values = {"image": {"registry": "r.example/ml", "tag": "7"}, "crds": {"install": False}}
    objects = render(**values, runner=runner, operator={"nodeSelector": {"pool": "system"}})
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    config = Config.model_validate_json(container["env"][0]["value"]).runner
    assert (container["image"], pod["nodeSelector"]) == ("r.example/ml/operator:7", {"pool": "system"})
    assert dict(config.images) == {
        "slim": "r.example/ml/runner:7-slim",
        "cpu": "mine:1",
        "vllm": "r.example/ml/runner:7",
    }
    assert (config.image_pull_secrets[0].name, config.pod_security_context) == ("pull", {})
    assert "CustomResourceDefinition" not in objects


def test_the_service_monitor_finds_the_service_and_keeps_the_runs_namespace():
    monitoring = {"serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}}}
    objects = render(metrics=monitoring, crds={"install": False})
    monitor, service = objects["ServiceMonitor"], objects["Service"]
    (endpoint,) = monitor["spec"]["endpoints"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert (endpoint["port"], endpoint["honorLabels"]) == (service["spec"]["ports"][0]["name"], True)
    assert monitor["metadata"]["labels"]["release"] == "prometheus"


def may(action):
    try:
        return kubectl("auth", "can-i", *action.split(), f"--as=system:serviceaccount:{SYSTEM}:{OPERATOR}")
    except CommandFailed:
        return "no"


def test_the_operator_cannot_read_secrets_or_change_a_fleet():
    assert may("create jobs").strip() == "yes"
    for action in ("get secrets", "list secrets", "get configmaps", "patch evalfleets", "update evalfleets"):
        assert may(action) == "no", action

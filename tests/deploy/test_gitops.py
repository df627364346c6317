"""What Argo CD and Flux make of a resource. e2e/test_gitops.py has the part that needs a cluster."""

import itertools

import pytest
from ruamel.yaml import YAML

from tests.support import argocd, kstatus
from tests.support.needs import ROOT
from tests.support.reconciling import Story, digest, planned


def new():
    story = Story()
    story.body["status"] = {"observedGeneration": -1}
    return story


def edited_and_not_yet_seen():
    story = Story().finish()
    story.body["metadata"]["generation"] += 1
    return story


def gated(blocking):
    return Story().finish(digest(gates=[{"verdict": "failed", "blocking": blocking}]))


STATES = {
    "new": (new, "Progressing", "InProgress", "Waiting for the evalrun operator"),
    "inferring": (lambda: Story().succeed(planned()), "Progressing", "InProgress", "Running the model"),
    "suspended": (lambda: Story(suspend=True), "Suspended", "InProgress", "spec.suspend"),
    "ready": (lambda: Story().finish(), "Healthy", "Current", "s3://evals/out/summary.json"),
    "advised against": (lambda: gated(False), "Healthy", "Current", "results"),
    "blocked": (lambda: gated(True), "Degraded", "Failed", "0.8 < 0.9"),
    "failed": (lambda: Story().fail(), "Degraded", "Failed", "The prepare Job failed"),
    "edited": (edited_and_not_yet_seen, "Progressing", "InProgress", "Waiting for the evalrun operator"),
}


@pytest.mark.parametrize("kind", ["EvalRun", "EvalFleet"])
@pytest.mark.parametrize(("story", "argo", "flux", "words"), STATES.values(), ids=STATES)
def test_only_a_current_result_that_no_gate_blocks_is_healthy(kind, story, argo, flux, words):
    body = story().body | {"kind": kind}
    health, message = argocd.health(body)
    assert (health, kstatus.verdict(body)) == (argo, flux)
    assert words in message


def test_a_manifest_without_status_is_not_healthy():
    assert argocd.health({"kind": "EvalRun", "metadata": {"name": "run"}})[0] == "Progressing"


def test_in_the_flux_example_each_step_waits_until_the_one_before_is_healthy():
    steps = list(YAML(typ="safe").load_all(ROOT / "deploy/flux/evalrun.yaml"))
    for before, step in itertools.pairwise(steps):
        assert step["spec"]["dependsOn"] == [{"name": before["metadata"]["name"]}]
        assert (before["spec"]["wait"], before["spec"]["sourceRef"]) == (True, step["spec"]["sourceRef"])
    assert (ROOT / steps[0]["spec"]["path"] / "kustomization.yaml").is_file()

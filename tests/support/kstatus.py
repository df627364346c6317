"""The rules that every status obeys, so that kubectl wait, Flux and Argo CD read it rightly."""

import re

from tests.support import argocd

ACTIVE = ("Pending", "Preparing", "Inferring", "Scoring", "Running")
TYPES = ["Ready", "Reconciling", "Stalled", "Complete", "GatesPassed"]


def conditions(run):
    return {condition["type"]: condition for condition in run["status"].get("conditions", [])}


def check(run):
    """`run` is an EvalRun or an EvalFleet as the API server gives it."""
    status = run["status"]
    _check_tools_agree(run)
    if status["observedGeneration"] == -1:
        assert status == {"observedGeneration": -1}
        return
    assert 1 <= status["observedGeneration"] <= run["metadata"]["generation"]
    assert [condition["type"] for condition in status["conditions"]] == TYPES
    for condition in status["conditions"]:
        assert condition["observedGeneration"] == status["observedGeneration"]
        assert re.fullmatch("[A-Z][A-Za-z0-9]*", condition["reason"])
    if run["kind"] == "EvalFleet":
        _check_meaning(
            status, conditions(run), status["phase"] == "Succeeded" and status["runs"]["blocked"] > 0
        )
        return
    _check_meaning(status, conditions(run), any(gate["blocking"] for gate in status.get("gates", [])))
    has_figures = "scores" in status or "ratings" in status
    assert has_figures == ("resultsUri" in status) == (status["phase"] == "Succeeded")


def verdict(body):
    """What the kstatus library, and so Flux, makes of a resource."""
    true = {kind for kind, condition in conditions(body).items() if condition["status"] == "True"}
    if body["status"]["observedGeneration"] != body["metadata"]["generation"] or "Reconciling" in true:
        return "InProgress"
    if "Stalled" in true:
        return "Failed"
    return "InProgress" if "Ready" in conditions(body).keys() - true else "Current"


def _check_tools_agree(body):
    alike = {"Current": ["Healthy"], "Failed": ["Degraded"], "InProgress": ["Progressing", "Suspended"]}
    assert argocd.health(body)[0] in alike[verdict(body)]


def _check_meaning(status, by_type, blocked):
    true = {kind for kind, condition in by_type.items() if condition["status"] == "True"}
    by_phase = {
        **{phase: {"Reconciling"} for phase in ACTIVE},
        "Suspended": set(),
        "Failed": {"Stalled"},
        "Succeeded": {"Complete", "Stalled"} if blocked else {"Complete", "Ready", "GatesPassed"},
    }
    assert true == by_phase[status["phase"]]
    assert (by_type["GatesPassed"]["status"] == "False") == blocked
    assert all(by_type[kind]["message"] for kind in {"Ready"} | (true & {"Stalled", "Reconciling"}))
    if progress := status.get("progress"):
        assert 0 <= progress["done"] <= progress["total"]

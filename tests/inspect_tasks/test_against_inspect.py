"""The same tasks and the same server, under `inspect eval` and under evalrun."""

import pytest

from tests.support.endpoint import ScriptedEndpoint
from tests.support.inspect_tasks import (
    asked,
    copy_tasks,
    erratic,
    figures,
    inspect_eval,
    task,
)
from tests.support.runs import Workbench, run_stages_here, served

NAMES = {
    "lettered": {"accuracy", "small", "large"},
    "doubted": {"mean/accuracy", "max/accuracy"},
    "calculated": {"match/accuracy", "includes/accuracy"},
    "agentic": {"accuracy"},
    "graded": {"model_graded_qa/accuracy", "asks_twice/mean"},
    "measured": {"right/accuracy"}
    | {f"length/{name}" for name in ("mean", "share_of_digits", "product_of_means")},
}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    copy_tasks(folder := tmp_path_factory.mktemp("inspect"))
    with ScriptedEndpoint(erratic) as server, pytest.MonkeyPatch.context() as patch:
        logs = inspect_eval(folder, server.url, NAMES)
        theirs, server.requests = server.requests, []
        run_stages_here(patch)
        models = {"model": served(server), "judge": served(server, name="grader")}
        gates = [{"evaluator": "lettered", "metric": "small", "min": 0, "minRows": 1}]
        outcome = Workbench(folder).run(*map(task, NAMES), gates=gates, **models)
    return logs, outcome, theirs, server.requests


@pytest.mark.parametrize("name", NAMES)
def test_every_metric_equals_inspects(both, name):
    logs, outcome, *_ = both
    assert logs[name]["status"] == "success"
    ours = {metric: each["value"] for metric, each in outcome.summary["evaluators"][name]["metrics"].items()}
    assert ours.keys() == NAMES[name]
    assert ours == pytest.approx(figures(logs[name], ours), abs=1e-9)
    assert 0 < next(iter(ours.values())) < 1


def test_the_server_is_asked_the_same_and_nothing_twice(both):
    *_, theirs, ours = both
    assert sorted(asked(each.body) for each in ours) == sorted({asked(each.body) for each in theirs})


def test_means_and_weighted_means_have_intervals_and_gates(both):
    summary = both[1].summary
    for label, result in summary["evaluators"].items():
        for name, each in result["metrics"].items():
            if "product" not in name:
                assert each["low"] <= each["value"] <= each["high"], (label, name)
    described = summary["provenance"]["evaluators"]["measured"]["metrics"]
    assert described["length/share_of_digits"]["aggregate"] == "ratio"
    assert described["length/product_of_means"]["aggregate"] == "corpus"
    assert "No interval for length/product_of_means" in summary["evaluators"]["measured"]["warnings"][0]
    assert [gate["verdict"] for gate in summary["gates"]] == ["passed"]


def test_each_row_shows_inspects_score_and_the_conversation(both):
    logs, outcome, *_ = both
    theirs = {each["id"]: each for each in logs["calculated"]["samples"]}
    for row in outcome.samples_of("calculated"):
        sample = theirs[row["id"]]
        assert row["eval_score"] == (sample["scores"]["match"]["value"] == "C")
        assert [turn["role"] for turn in row["eval_trajectory"]] == [m["role"] for m in sample["messages"]]
    assert any(turn["role"] == "tool" for each in theirs.values() for turn in each["messages"])

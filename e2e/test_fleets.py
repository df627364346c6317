"""A fleet from kubectl apply to its leaderboard, its alert and its curve; and submitting from Python."""

import pytest

import evalrun
from e2e.support import sums
from e2e.support.kubectl import eventually
from e2e.support.spaces import ready
from tests.support import checkpoints
from tests.support.s3 import CREDENTIALS

pytestmark = pytest.mark.fast


def steps(space):
    return {run["spec"]["step"]: run["status"] for run in space.items("evalruns")}


def test_three_checkpoints_give_three_runs_a_failed_gate_its_alert_and_a_curve(space, prometheus, tmp_path):
    good, damaged = checkpoints.save(tmp_path / "good"), checkpoints.save(tmp_path / "bad", is_damaged=True)
    evaluator = checkpoints.evaluator(space.put_rows("texts.jsonl", checkpoints.TEXTS))
    watched = {"uri": f"s3://{space.name}/train", "pattern": "checkpoint-{step}", "settleSeconds": 1}
    space.put_folder("train/checkpoint-100", good)
    space.put("train/checkpoint-200/config.json", (good / "config.json").read_bytes())
    space.put_folder("train/checkpoint-300", damaged)
    template = {"evaluators": [evaluator], "gates": [checkpoints.GATE]}

    fleet = space.fleet("training", template, checkpoints=watched | {"scanSeconds": 8})
    status = fleet.wait(lambda status: status["checkpoints"].get("taken"), "the first scan")
    assert status["checkpoints"]["taken"] == [100, 300]
    assert "checkpoint-200 lacks" in status["checkpoints"]["waiting"][0]["message"]
    space.put_folder("train/checkpoint-200", good)
    status = fleet.wait(lambda status: len(status.get("leaderboard", [])) == 3, "three results")

    runs = steps(space)
    verdicts = {step: [gate["verdict"] for gate in run.get("gates", [])] for step, run in runs.items()}
    assert verdicts == {100: [], 200: ["passed"], 300: ["failed"]}
    assert (ready(status)["reason"], status["leaderboard"][-1]["step"]) == ("GateBlocked", 300)
    (alert,) = eventually(lambda: prometheus.alerts(namespace=space.name), "the alert")
    assert (alert["alertname"], alert["run"]) == ("EvalRunGateFailed", "training-step-300")
    curve = {step: pytest.approx(run["scores"][0]["value"]) for step, run in runs.items()}
    eventually(
        lambda: prometheus.curve(space.name, "training", "text", "bits_per_byte") == curve, "the curve"
    )


@pytest.mark.long
def test_adding_a_model_runs_only_that_one_and_removing_it_removes_its_run(space, adder):
    def runs():
        return {run["spec"]["model"]["name"]: run["metadata"] for run in space.items("evalruns")}

    fleet = space.fleet("team", {"evaluators": [sums.evaluator(space)]}, models=[adder.spec("one")])
    fleet.wait_until_ready()
    before = runs()["one"]

    status = fleet.apply(models=[adder.spec("one"), adder.spec("two")]).wait_until_ready()
    assert [(place["rank"], place["overall"]) for place in status["leaderboard"]] == [(1, sums.SCORE)] * 2
    assert (runs()["one"], len(adder.requests)) == (before, 2 * sums.ROWS)

    fleet.apply(models=[adder.spec("two")]).wait_until_ready()
    assert runs().keys() == {"two"}


def test_a_training_loop_submits_waits_and_reads_a_dataframe(space, monkeypatch):
    for name, value in (CREDENTIALS | {"AWS_ENDPOINT_URL": space.s3.url}).items():
        monkeypatch.setenv(name, value)
    spec = space.spec(evaluators=[sums.evaluator(space, recorded=True)])
    manifest = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalRun", "spec": spec}

    status = evalrun.submit(manifest, name="loop", namespace=space.name, step=7).wait(timeout=600)

    assert evalrun.scores(status)[["run", "step", "value"]].values.tolist() == [["loop", 7, 1.0]]
    assert len(evalrun.samples(status)) == sums.ROWS

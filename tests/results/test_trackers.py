"""Scores in a real MLflow server and in W&B's offline files."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalrun.results import trackers
from evalrun.results.trackers import content
from evalrun_api.execution import execution_id
from evalrun_api.fleet.checkpoints import Checkpoint, CheckpointsStatus
from evalrun_api.fleet.expansion import Expansion
from evalrun_api.fleet.spec import EvalFleet
from evalrun_api.spec import EvalRunSpec
from evalrun_api.summary import Summary
from evalrun_operator.config import RunLimits
from evalrun_operator.run import limits, pods
from tests.support import bad_specs, needs
from tests.support.endpoint import HANG, Reply, ScriptedEndpoint
from tests.support.mlflow import mlflow_server
from tests.support.reconciling import RUNNER
from tests.support.runs import command
from tests.support.s3 import free_port
from tests.support.wandb import offline_runs

KEY = "eval/task/exact_match"


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as server:
        yield server


@pytest.fixture(autouse=True)
def _no_retries(monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")


def evaluator(bench, right):
    rows = [{"question": f"{n}?", "target": "yes", "reply": "yes" if n < right else "no"} for n in range(4)]
    return bench.evaluator("key2_qa", rows, metrics=["exact_match"])


def fleet(output, **spec):
    template = bad_specs.spec(model=None) | {"output": output}
    head = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalFleet", "metadata": {"name": "training"}}
    return head | {"spec": {"template": template, **spec}}


def test_the_example_reaches_both_and_running_it_again_logs_nothing(bench, mlflow):
    path = shutil.copytree(needs.ROOT / "examples", bench.folder / "examples") / "trackers.yaml"
    path.write_text(path.read_text().replace("http://127.0.0.1:5000", mlflow.url))
    first, again = (command("run", "-f", path, "--json") for _ in range(2))
    assert first.summary["warnings"] == again.summary["warnings"] == []
    score = first.result["metrics"]["majority"]
    expected = {"eval/sums/majority" + end: score[end[1:] or "value"] for end in ("", ".low", ".high")}
    expected |= {"gates/sums/majority": 1, "gates/blocked": 0}

    [run] = mlflow.runs("sums")
    assert {key: mlflow.curve(run, key) for key in expected} == {k: [(500, v)] for k, v in expected.items()}
    report = (bench.folder / first.summary["uri"]).with_name("report.html").read_bytes()
    assert mlflow.artifact(run, "evalrun/step-500/report.html") == report
    assert json.loads(mlflow.artifact(run, "evalrun/step-500/summary.json")) == first.summary

    [offline] = offline_runs(bench.folder / "results")
    [row] = offline.history
    assert expected.items() | {("eval/step", 500)} <= {
        (k, v) for k, v in row.items() if isinstance(v, int | float)
    }
    assert (offline.run.project, offline.axes["eval/sums/majority"]) == ("sums", "eval/step")
    assert offline.axes[r"eval/sums/majority\.low"] == "eval/step"
    assert (offline.folder / "files" / row["eval/report.path"]).read_bytes() == report


def test_a_suites_overall_score_is_a_point_too(bench):
    (bench.folder / "house.yaml").write_text(json.dumps([evaluator(bench, 3)]))
    summary = Summary.model_validate(bench.run({"suite": "./house.yaml"}).summary)
    assert content.points(summary)["eval/house/overall"] == 0.75


def test_checkpoints_that_end_together_make_one_curve(bench, mlflow):
    summaries = [bench.run(evaluator(bench, n), name=f"step-{n}", step=n).summary for n in (3, 1, 2)]
    output = {"uri": str(bench.folder / "out"), "mlflow": {"trackingUri": mlflow.url, "experiment": "race"}}
    spec = EvalRunSpec.model_validate(bad_specs.spec(output=output))
    spec = spec.model_copy(update={"output": spec.output.in_fleet("training")})
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda each: trackers.send("mlflow", spec, [Summary.model_validate(each)]), summaries))
    [run] = mlflow.runs("race")
    assert (run["info"]["run_name"], mlflow.curve(run, KEY)) == ("training", [(1, 0.25), (2, 0.5), (3, 0.75)])

    mlflow.call("runs/delete", {"run_id": run["info"]["run_id"]})
    assert trackers.send("mlflow", spec, [Summary.model_validate(summaries[0])] * 2) == 1
    assert [mlflow.curve(each, KEY) for each in mlflow.runs("race")] == [[(3, 0.75)]]


def test_a_fleets_stored_results_go_into_the_trainings_run_later(bench, mlflow, monkeypatch):
    monkeypatch.setenv("WANDB_DIR", str(bench.folder / "kept"))
    for name, step in (("training-step-20", 20), ("training-step-10", 10), ("other-step-30", 30)):
        assert bench.run(evaluator(bench, step // 10), name=name, step=step).code == 0
    experiment = mlflow.call("experiments/create", {"name": "trainings"})
    run_id = mlflow.call("runs/create", experiment | {"run_name": "sft"})["run"]["info"]["run_id"]
    # As an attempt that broke off would leave it.
    mlflow.call("runs/log-metric", {"run_id": run_id, "key": KEY, "value": 0.25, "step": 10, "timestamp": 1})
    output = {
        "uri": "out",
        "mlflow": {"trackingUri": mlflow.url, "runId": run_id},
        "wandb": {"runId": "sft1"},
    }
    (path := bench.folder / "fleet.yaml").write_text(json.dumps(fleet(output, checkpoints={"uri": "gone"})))

    sent = command("track", "-f", path)

    assert (sent.code, sent.out) == (0, "MLflow: 2 sent, 0 already there.\nW&B: 2 sent, 0 already there.\n")
    [run] = mlflow.runs("trainings")
    assert (run["info"]["run_name"], run["info"]["status"]) == ("sft", "RUNNING")
    assert mlflow.curve(run, KEY) == [(10, 0.25), (20, 0.5)]
    points = [
        (e.run.run_id, row["eval/step"], row[KEY]) for e in offline_runs(bench.folder) for row in e.history
    ]
    assert sorted(points) == [("sft1", 10, 0.25), ("sft1", 20, 0.5)]


def test_a_tracker_that_is_down_costs_a_warning_and_gets_the_result_later(bench, mlflow):
    def output(url):
        return {"uri": "out", "mlflow": {"trackingUri": url, "experiment": "later"}}

    gates, down = (
        [{"evaluator": "task", "metric": "exact_match", "min": 0.9}],
        f"http://127.0.0.1:{free_port()}",
    )
    run = bench.run(evaluator(bench, 1), gates=gates, output=output(down))
    assert (run.code, run.values) == (3, {"exact_match": 0.25})
    assert re.match("MLflow did not get the result: .*refused.*evalrun track", *run.summary["warnings"])
    path = bench.manifest(evaluator(bench, 1), gates=gates, output=output(mlflow.url))
    assert command("track", "-f", path).out == "MLflow: 1 sent, 0 already there.\n"
    [logged] = mlflow.runs("later")
    assert (mlflow.curve(logged, KEY), mlflow.curve(logged, "gates/blocked")) == ([(0, 0.25)], [(0, 1)])


def test_a_tracker_that_hangs_is_given_up_on_and_a_quoted_key_is_hidden(bench, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "very-secret\n")
    with ScriptedEndpoint(lambda _: HANG) as server:
        methods = {"do_GET": lambda self: self._send(Reply({"message": self.headers["Authorization"]}, 401))}
        server.RequestHandlerClass = type("Quoting", (server.RequestHandlerClass,), methods)
        output = {"uri": "out", "mlflow": {"trackingUri": server.origin}}
        with monkeypatch.context() as patch:
            patch.setattr(trackers, "SECONDS_A_RESULT", 0.01)
            assert (
                "did not finish within"
                in bench.run(evaluator(bench, 1), output=output).summary["warnings"][0]
            )
        refusal = command("track", "-f", bench.folder / "test.yaml").refusal(1)
    assert "Bearer ***" in refusal


def test_track_names_what_it_lacks(bench):
    assert "names no tracker" in command("track", "-f", bench.manifest(evaluator(bench, 1))).refusal()
    path = bench.manifest(evaluator(bench, 1), output={"uri": "out", "wandb": {}})
    assert "no result" in command("track", "-f", path).refusal()


def test_a_fleet_gives_its_checkpoints_one_run_and_its_models_their_own():
    output = {"uri": "out", "mlflow": {"trackingUri": "http://mlflow", "runId": "abc"}, "wandb": {}}
    both = EvalFleet.model_validate(fleet(output, models=[{"name": "base"}], checkpoints={"uri": "train"}))
    found = CheckpointsStatus(source="", current=[Checkpoint(step=1, path="ep0-ba1")])
    outputs = [member.spec.output for member in Expansion(both, found).members()]
    assert [(each.mlflow.run_id, each.wandb.run_name) for each in outputs] == [
        (None, None),
        ("abc", "training"),
    ]
    with pytest.raises(ValueError, match="runId and runName need checkpoints"):
        EvalFleet.model_validate(fleet(output, models=[{"name": "base"}]))


def test_on_a_cluster_only_score_gets_the_keys_hosts_are_limited_and_nothing_runs_again():
    key = {"name": "keys", "key": "token"}
    plain = bad_specs.spec()
    added = {
        "mlflow": {"trackingUri": "https://a.test", "tokenSecretRef": key},
        "wandb": {"apiKeySecretRef": key},
    }
    spec = EvalRunSpec.model_validate(plain | {"output": plain["output"] | added})

    def secrets(stage):
        [container] = pods.pod_spec(spec, stage, "id", None, RUNNER)["containers"]
        return {
            each["name"]: each["valueFrom"]["secretKeyRef"]
            for each in container["env"]
            if "valueFrom" in each
        }

    assert secrets("score") == dict.fromkeys(
        ("MLFLOW_TRACKING_TOKEN", "WANDB_API_KEY"), key | {"optional": True}
    )
    assert secrets("infer") == {}
    assert (
        "mlflow.trackingUri is a.test"
        in limits.violation(spec, RunLimits(endpointHosts=["*.wandb.ai"])).message
    )
    assert execution_id("uid", spec) == execution_id("uid", EvalRunSpec.model_validate(plain))


@given(names=st.lists(st.text(min_size=1) | st.sampled_from(["a", "a.low", "a,b", "a_b", ".."]), unique=True))
def test_any_names_become_keys_that_mlflow_takes_and_that_stay_apart(names):
    from mlflow.utils.validation import _validate_metric_name

    keys = [f"eval/{content._part(name)}{end}" for name in names for end in ("", ".low")]
    assert len(set(keys)) == len(keys)
    for key in keys:
        _validate_metric_name(key)

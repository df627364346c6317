"""`evalrun run` and the Python API on a fleet."""

import json
import re

import pytest

import evalrun
from tests.support import checkpoints, needs
from tests.support.battles import prefers_longer
from tests.support.endpoint import ScriptedEndpoint, chat, error
from tests.support.runs import command, served

ROWS = [{"question": f"Say {word}", "target": word} for word in ("one", "two", "three", "four")]


def manifest(bench, template, **spec):
    document = {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalFleet", "metadata": {"name": "fleet"}}
    document["spec"] = {"template": {"output": {"uri": "out"}, **template}, **spec}
    (path := bench.folder / "fleet.yaml").write_text(json.dumps(document))
    return path


def answer(request):
    match request.body["model"]:
        case "right":
            return chat(request.text.split("Say ")[1].split()[0])
        case "judge":
            return prefers_longer(request)
        case "absent":
            return error(404, "The model `absent` does not exist", code="model_not_found")
    return chat("no")


def test_models_are_ranked_rated_and_one_failure_stops_no_other(bench):
    evaluators = [bench.evaluator("key2_qa", ROWS), bench.evaluator("arena", ROWS, "duel")]
    with ScriptedEndpoint(answer) as server:
        models = [served(server, name=name) for name in ("wrong", "absent", "right")]
        template = {"evaluators": evaluators, "judge": served(server, name="judge")}
        run = command("run", "-f", manifest(bench, template, models=models), "--json")

    result = json.loads(run.out)
    assert [(place["model"], place["overall"]) for place in result["leaderboard"]] == [
        ("right", 1),
        ("wrong", 0),
    ]
    assert list(result["runs"]["fleet-ratings"]["evaluators"]["duel"]["ratings"]) == ["right", "wrong"]
    assert (run.code, len(result["failures"])) == (2, 1)


@pytest.mark.model
def test_a_damaged_checkpoint_fails_its_gate_and_the_scores_load_as_a_dataframe(bench):
    for step in (1, 2):
        checkpoints.save(bench.folder / f"train/ep0-ba{step}", is_damaged=step == 2)
    template = {
        "evaluators": [checkpoints.evaluator(bench.rows(checkpoints.TEXTS))],
        "gates": [checkpoints.GATE],
    }
    path = manifest(bench, template, checkpoints={"uri": "train", "settleSeconds": 0})

    result = evalrun.run_fleet(path)

    first, second = result.runs.values()
    assert (first.gates, second.gates[0].verdict) == ([], "failed")
    frame = evalrun.scores(first, second.uri)
    assert (list(frame.step), frame.value.is_monotonic_increasing) == ([1, 2], True)
    assert list(evalrun.samples(second).text) == [row["text"] for row in checkpoints.TEXTS]
    assert command("run", "-f", path).code == 3


@pytest.mark.model
def test_the_step_after_a_damaged_one_is_not_compared_with_it(bench):
    for step in (1, 2, 3, 4):
        checkpoints.save(bench.folder / f"train/ep0-ba{step}", is_damaged=step > 2)
    template = {
        "evaluators": [checkpoints.evaluator(bench.rows(checkpoints.TEXTS))],
        "gates": [checkpoints.GATE | {"baseline": {"bestCheckpoint": True}}],
    }
    shown = command(
        "run", "-f", manifest(bench, template, checkpoints={"uri": "train", "settleSeconds": 0})
    ).out
    assert re.findall(r"fleet +(\w+) +(\d) ", shown) == [("passed", "2"), ("blocked", "3"), ("blocked", "4")]


def test_the_python_api_runs_a_manifest_and_raises_on_a_mistake(bench):
    rows = [row | {"reply": "one"} for row in ROWS]
    summary = evalrun.run(bench.manifest(bench.evaluator("key2_qa", rows)))
    assert summary.evaluators["task"].metrics["math_verify"].value == 0.25
    with pytest.raises(evalrun.InvalidInput, match="evaluators"):
        evalrun.run(bench.manifest())


@pytest.mark.parametrize("name", ["fleet", "arena-fleet"])
def test_an_example_is_valid(name):
    assert command("validate", "-f", needs.ROOT / f"examples/{name}.yaml").code == 0

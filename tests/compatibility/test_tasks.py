"""What 0.2.0 stored for a suite, an lm-eval task, turns and tool calls. The folder never changes."""

import shutil
from pathlib import Path

import evalrun
from evalrun.launch import manifest, suites
from evalrun.plan.execution import Execution
from evalrun.stages import infer, score
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import command


def test_its_result_opens_and_its_responses_are_reused(tmp_path, monkeypatch):
    """No server is there, so anything that is asked again fails."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("tasks-0.2.0"), tmp_path / "release"))
    latest, expected = (
        "store/runs/default/tasks/latest.json",
        {"own": 1, "turns": 0.5, "tools": 1, "core": 0.75},
    )

    def scores():
        return evalrun.scores(latest).set_index("evaluator")["value"].to_dict()

    assert scores() == expected
    assert command("run", "-f", "run.yaml", "--json").summary["requests"]["computed"] == 0
    assert scores() == expected


def test_its_plan_is_scored_with_the_task_files_that_it_holds(tmp_path, monkeypatch):
    """As when the runner is upgraded between two stages."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("tasks-0.2.0"), tmp_path / "release"))
    execution = Execution(suites.expanded(manifest.load(Path("run.yaml"))), "c103f7b2ccb57ca9")
    Path(execution.uri("summary.json")).unlink()
    shutil.rmtree("tasks")

    infer.run(execution, lambda _: None)  # it replays the dialogues from their stored turns
    [metric] = score.run(execution, lambda _: None).evaluators["own"].metrics.values()
    assert metric.value == 1


def test_its_plan_of_an_inspect_task_runs_without_the_bucket(tmp_path, monkeypatch):
    """As when the runner is upgraded after prepare."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("inspect-0.2.0"), tmp_path / "release"))
    with ScriptedEndpoint(lambda _: chat("3")) as server:
        (path := Path("run.yaml")).write_text(path.read_text().replace("http://127.0.0.1:9/v1", server.url))
        execution = Execution(manifest.load(path), "0123456789abcdef")
        infer.run(execution, lambda _: None)
    assert score.run(execution, lambda _: None).evaluators["sums"].metrics["accuracy"].value == 0.25

"""Every example runs, on the real models that it names."""

import json
import runpy
import shutil
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from tests.support import needs
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import command, served

EXAMPLES = {path.stem: YAML(typ="safe").load(path) for path in (needs.ROOT / "examples").glob("*.yaml")}
BASE = [
    "quickstart",
    "perplexity",
    "question-answer",
    "several-answers",
    "preference",
    "classification",
    "code",
]
CHAT = ["multiple-choice", "multi-select", "freeform", "judge", "data-analysis"]


@pytest.fixture
def examples(bench, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return shutil.copytree(needs.ROOT / "examples", bench.folder, dirs_exist_ok=True)


def joined(names):
    """The examples' evaluators for one run, which loads their model once."""
    assert len({EXAMPLES[name]["spec"]["model"]["name"] for name in names}) == 1
    evaluators = [
        each | {"label": f"{name}.{each['label']}"}
        for name in names
        for each in EXAMPLES[name]["spec"]["evaluators"]
    ]
    return evaluators, EXAMPLES[names[0]]["spec"]["model"]


def values(run):
    results = run.summary["evaluators"]
    assert all(result["valid"] == result["rows"] for result in results.values())
    return {
        label: {name: each["value"] for name, each in r["metrics"].items()} for label, r in results.items()
    }


@pytest.mark.parametrize("name", [*BASE, *CHAT])
def test_an_example_is_valid(examples, name):
    checked = command("validate", "-f", examples / f"{name}.yaml")
    assert (checked.code, checked.err) == (0, "")


@pytest.mark.parametrize(
    ("name", "metric"), [("recorded", "majority"), ("custom-metric", "brevity:is_brief")]
)
def test_an_example_without_a_model_runs(bench, examples, name, metric):
    spec = EXAMPLES[name]["spec"]
    assert bench.run(*spec["evaluators"], gates=spec.get("gates", [])).values[metric] == pytest.approx(2 / 3)


@pytest.mark.model
def test_the_base_models_examples_run_and_a_rerun_imports_no_torch(bench, examples):
    evaluators, model = joined(BASE)
    scores = values(bench.run(*evaluators, model=model))
    assert scores["quickstart.science"]["ll_choice_acc"] >= 0.8
    assert scores["quickstart.questions"]["math_verify"] >= 0.5
    assert scores["classification.sentiment"]["MulticlassAccuracy"] >= 0.5
    assert 5 < scores["perplexity.passages"]["ppl"] < 100

    (bench.folder / "torch.py").write_text("raise ImportError('a stored run needs no torch')")
    again = subprocess.check_output(
        [
            sys.executable,
            "-c",
            "import sys, evalrun.cli; sys.exit(evalrun.cli.main())",
            "run",
            "-f",
            "test.yaml",
            "--json",
        ],
        cwd=bench.folder,
    )
    assert json.loads(again)["requests"]["computed"] == 0


@pytest.mark.model
def test_the_chat_models_examples_run(bench, examples):
    evaluators, model = joined(CHAT)
    with ScriptedEndpoint(lambda request: chat('{"judgement_result": true}')) as judge:
        scores = values(bench.run(*evaluators, model=model, judge=served(judge)))
    assert scores["multiple-choice.science"]["ll_choice_acc"] >= 0.6
    assert scores["freeform.memory"]["keywords"] >= 0.5
    assert scores["data-analysis.bakery"].keys() == {"abq", "pasq", "uasq"}
    assert len(judge.requests) == 7


@pytest.mark.model
def test_the_training_runs_as_it_stands(examples, monkeypatch, capsys):
    monkeypatch.chdir(examples)
    monkeypatch.setattr(sys, "argv", ["train.py"])
    try:
        runpy.run_path("train.py", run_name="__main__")
    finally:
        shutil.rmtree(examples / "results", ignore_errors=True)  # a gigabyte of checkpoints
    scores = [line.split()[1:3] for line in capsys.readouterr().out.splitlines()]
    assert ["6", "passages"] in scores
    assert ["6", "science"] in scores

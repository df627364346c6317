import pytest

from evalrun.evaluators.lm_eval import index
from tests.support.needs import ROOT

MODEL = {"name": "m", "chatTemplate": False, "endpoint": {"url": "http://127.0.0.1:9/v1"}}
OWN = """
task: own
dataset_path: json
dataset_kwargs: {data_files: {test: rows.jsonl}}
test_split: test
doc_to_target: answer
"""


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"lmEval": {"task": "helaswag"}}, "Did you mean hellaswag"),
        ({"lmEval": {"task": "piqa"}}, "Run `evalrun mirror`"),
        ({"lmEval": {"task": "gsm8k"}, "prompt": {"template": "x"}}, "prompt.template has no effect"),
        ({"lmEval": {"task": "gsm8k", "genKwargs": {"num_beams": 4}}}, "do not generate with num_beams"),
    ],
    ids=["misspelt", "not mirrored", "an idle setting", "beam search"],
)
def test_a_mistake_is_named(bench, places, fields, words):
    assert words in bench.validate(fields | {"mirror": places.mirror}, model=MODEL).refusal()


@pytest.mark.parametrize(
    ("more", "helpers", "words"),
    [
        ("doc_to_text: !function helpers.text", "import no_such_package", "pip install no-such-package"),
        ("doc_to_text: question\nunsafe_code: true", "", "outside our sandbox"),
        ("doc_to_text: [question", "", "own.yaml"),
        ("doc_to_text: !function helpers.text", "raise SystemExit('no swipl')", "no swipl"),
        ("dataset_path: old\ndataset_kwargs: {}", "", "is a script"),
    ],
    ids=["a missing package", "its own way to run code", "broken YAML", "an exit", "a script for data"],
)
def test_a_teams_task_that_cannot_run_says_why(bench, more, helpers, words):
    (bench.folder / "tasks/old").mkdir(parents=True)
    (bench.folder / "tasks/old/old.py").touch()
    bench.rows([{"question": "q", "answer": "a"}], "tasks/rows.jsonl")
    (bench.folder / "tasks/own.yaml").write_text(OWN + more)
    (bench.folder / "tasks/helpers.py").write_text(helpers)
    assert words in bench.validate({"lmEval": {"task": "own", "includePath": "tasks"}}, model=MODEL).refusal()


def test_the_table_lists_the_installed_release_and_most_tasks_load():
    from lm_eval.tasks import TaskManager

    listed = index.built_in()
    assert listed.keys() == TaskManager().task_index.keys(), "run make lm-eval-tasks"
    loads = [not each.problem for each in listed.values() if each.kind == "task"]
    assert sum(loads) >= 0.95 * len(loads)
    assert f"{sum(loads):,}" in (ROOT / "docs/reference/lm-eval-tasks.md").read_text()
    assert not any(listed[name].problem for name in ("humaneval", "ifeval", "minerva_math", "leaderboard"))
    assert all("a script" in listed[name].problem for name in ("logiqa", "pubmedqa", "pile_arxiv"))

"""The loop: a scripted model, whose code really runs in the sandbox."""

import json

import pytest

from tests.support import models
from tests.support.analyst import action, analyst
from tests.support.endpoint import ScriptedEndpoint, chat, error
from tests.support.runs import served

READ = "import pandas as pd\ntable = pd.read_csv({!r})"
TOTAL = [READ.format("t.csv"), "print(f'@total[{table.x.sum()}]')"]


def question(name, answer="6", file="t.csv"):
    return {"question": f"<{name}>", "file": file, "answers": {"total": answer}}


@pytest.fixture
def play(bench):
    (bench.folder / "t.csv").write_text("x\n1\n2\n3\n")

    def run(server, rows, **fields):
        return bench.run(bench.evaluator("data_analysis", rows, **fields), model=served(server, revision="1"))

    return run


def observations(sample):
    return [(turn["status"], turn["content"]) for turn in sample["eval_trajectory"] if "status" in turn]


@pytest.mark.parametrize("protocol", ["text", "tools"])
def test_real_questions_are_solved_by_running_code_on_the_real_tables(bench, data, protocol):
    rows = map(json.loads, (data / "dabench/da-dev-questions.jsonl").read_text().splitlines())
    mean_fare, family = (row for row in rows if row["id"] in (0, 5))
    correlation = "stats.pearsonr(table.SibSp + table.Parch + 1, table.Fare)[0]"
    scripts = {
        mean_fare["question"]: [READ.format("test_ave.csv"), "print(f'@mean_fare[{table.Fare.mean():.2f}]')"],
        family["question"]: [
            READ.format("test_ave.csv"),
            "from scipy import stats\nimport statsmodels.api, sklearn.ensemble",
            f"print(f'@correlation_coefficient[{{{correlation}:.2f}}]')",
        ],
    }
    files = {
        "labels": str(data / "dabench/da-dev-labels.jsonl"),
        "files": str(data / "dabench/da-dev-tables"),
    }
    evaluator = bench.evaluator(
        "data_analysis", [mean_fare, family], dataset=files, agent={"protocol": protocol}
    )
    with ScriptedEndpoint(analyst(scripts)) as server:
        run = bench.run(evaluator, model=served(server))

    assert run.column("generated_ans") == ["@mean_fare[34.65]", "@correlation_coefficient[0.21]"]
    assert run.values == {"abq": 1, "pasq": 1, "uasq": 1}
    assert mean_fare["format"] in server.requests[0].text + server.requests[1].text


def test_the_models_turns_are_reused_and_its_code_runs_again(bench, play):
    with ScriptedEndpoint(analyst({"<a>": TOTAL})) as server:
        first, again = play(server, [question("a")]), play(server, [question("a")])
        (bench.folder / "t.csv").write_text("x\n7\n")
        changed = play(server, [question("a")])

    # Only the last of three turns sees the table's sum.
    counts = [run.summary["requests"] for run in (first, again, changed)]
    assert [(each["computed"], each["reused"]) for each in counts] == [(3, 0), (0, 3), (1, 2)]
    assert len(server.requests) == 4
    assert (again.samples, changed.column("generated_ans")) == (first.samples, ["@total[7]"])


def test_bad_code_ends_its_step_and_never_the_run(play):
    scripts = {
        "<loop>": ["while True: pass", *TOTAL],
        "<flood>": ["while True: print('x' * 10**6)", *TOTAL],
        "<killed>": ["import os\nos._exit(3)", *TOTAL],
        "<memory>": ["big = bytearray(10**10)", *TOTAL],
        "<long>": ["print('x' * 10**6)", *TOTAL],
    }
    with ScriptedEndpoint(analyst(scripts)) as server:
        run = play(server, [question(name[1:-1]) for name in scripts], codeExecution={"timeoutSeconds": 2})

    assert run.column("eval_score") == [1] * 5
    first_steps = [observations(sample)[0] for sample in run.samples]
    assert [status for status, _ in first_steps] == ["timeout", "failed", "failed", "failed", "completed"]
    assert max(len(text) for _, text in first_steps) < 5000


def test_an_episode_ends_at_its_step_limit_a_full_context_or_endless_chatter(play):
    def answer(request):
        if "<full>" in request.text and len(request.body["messages"]) > 1:
            return error(
                400, "This model's maximum context length is 8 tokens", code="context_length_exceeded"
            )
        return chat("The final answer is near." if "<chatty>" in request.text else action("print(1)"))

    with ScriptedEndpoint(answer) as server:
        run = play(server, [question(name) for name in ("endless", "full", "chatty")], agent={"maxSteps": 2})

    assert (run.result["valid"], run.values["abq"]) == (3, 0)
    assert run.result["notes"] == {"step_limit": 1, "context_full": 1, "malformed": 1}
    assert len(observations(run.samples[0])) == 2


def test_an_episode_sees_no_other_episode_label_or_credential(bench, play, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "planted-key")
    looks = [
        "import os\nopen('mine', 'w').close()\nprint(sorted(os.listdir()), 'planted' in str(os.environ))",
        "os.listdir('..')",
        f"open({str(bench.folder / 'task.jsonl')!r}).read()",
        "open(f'/proc/{os.getppid()}/environ').read()",
    ]
    with ScriptedEndpoint(analyst({"<a>": looks, "<b>": looks})) as server:
        run = play(server, [question("a"), question("b")])

    for sample in run.samples:
        own, *others = observations(sample)
        assert own == ("completed", "Observation:\n['mine', 't.csv'] False")
        assert ["PermissionError" in text for _, text in others] == [True] * 3


def test_the_model_works_on_while_code_runs(play):
    """The slow episode's second turn comes only after the other episode has had all of its own."""
    with ScriptedEndpoint(analyst({"<a>": ["import time\ntime.sleep(5)"], "<b>": ["1", "2", "3"]})) as server:
        play(server, [question("a"), question("b")], codeExecution={"timeoutSeconds": 60})

    assert ["<a>" in request.text for request in server.requests[2:]] == [False, False, False, True]


@pytest.mark.parametrize("name", ["../t.csv", "/etc/passwd", "s3://bucket/t.csv", "absent.csv"])
def test_a_table_outside_the_folder_is_refused(play, name):
    with ScriptedEndpoint(analyst({})) as server:
        assert "dataset.files" in play(server, [question("a", file=name)]).refusal()


def test_tools_need_a_chat_template_that_shows_them(bench, play, tmp_path):
    evaluator = bench.evaluator("data_analysis", [question("a")], agent={"protocol": "tools"})
    evaluator["generation"] = {"maxTokens": 4}
    assert "chatTemplateUri" in bench.run(evaluator, model={"name": models.tiny(tmp_path / "m")}).refusal()

"""What a task of Inspect gains here, and what is refused."""

import json
import zipfile

import pytest

from evalrun.storage import Storage
from tests.support import lm_eval_data, models
from tests.support.endpoint import ScriptedEndpoint, chat, error
from tests.support.inspect_tasks import asked, erratic, task
from tests.support.reference import Reference
from tests.support.runs import command, served


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("tasks/tasks.py@boxed", "boxed needs a Docker sandbox"),
        ("tasks/tasks.py@doubtde", "Did you mean doubted"),
        ("inspect_evals/gpqa_diamnd", "Did you mean inspect_evals/gpqa_diamond"),
        ("tasks/tasks.py@needs_a_package", "pip install no"),
        ("tasks/tasks.py@wants_logprobs", "the task sets logprobs"),
        ("tasks/tasks.py@two_models", "calls a second model"),
        ("tasks/tasks.py@graded", "judge"),
        ("tasks/rules.py@simulated", "in the role user"),
        ("tasks/rules.py@simulated_later", "in the role user"),
    ],
)
def test_what_cannot_run_is_refused_before_the_model_is_asked(bench, server, name, words):
    assert words in bench.run({"inspect": {"task": name}}, model=served(server)).refusal()
    assert not server.requests


def test_a_run_that_broke_off_goes_on_from_its_last_turn(bench, server):
    evaluator = task("doubted", {"count": 3})
    whole = bench.run(evaluator, model=served(server), output={"uri": "whole"})
    broken = [True]

    def reply(request):
        return error(401) if broken and request.text.count("Sure?") == 2 else erratic(request)

    with ScriptedEndpoint(reply) as flaky:
        assert bench.run(evaluator, model=served(flaky)).code
        answered = {asked(each.body) for each in flaky.requests if each.text.count("Sure?") < 2}
        broken.clear()
        flaky.requests.clear()
        resumed = bench.run(evaluator, model=served(flaky))

    assert resumed.values == whole.values
    # A reply may have been on its way when the run broke off, but not those that led to the refused turn.
    assert len(answered & {asked(each.body) for each in flaky.requests}) <= len(answered) - 2


def test_a_scorers_error_makes_its_row_invalid(bench, server):
    run = bench.run(task("faulty", maxInvalid=1), model=served(server))
    assert (run.values, run.column("eval_valid")[:2]) == ({"accuracy": 1}, [True, False])
    assert "no such luck" in json.dumps(run.samples[1])


@pytest.mark.model
def test_a_local_model_holds_the_conversation(bench):
    from transformers import AutoTokenizer

    folder = models.tiny(bench.folder / "model")
    run = bench.run(task("doubted", {"count": 2, "times": 1}), model={"name": folder, "chatTemplate": True})
    tokenizer, model = AutoTokenizer.from_pretrained(folder), Reference(folder).model
    for row in run.samples:
        *before, last = row["eval_trajectory"][0]
        assert [turn["role"] for turn in before] == ["system", "user", "assistant", "user"]
        prompt = tokenizer.apply_chat_template(before, add_generation_prompt=True, return_tensors="pt")
        tokens = model.generate(**prompt, max_new_tokens=24, do_sample=False)
        assert last["content"].strip() == tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :]).strip()


def test_a_task_of_inspect_evals_runs_without_a_manifest(bench, data, monkeypatch):
    splits = lm_eval_data.shared(data)["openai/gsm8k", "main"]
    lm_eval_data.write({("openai/gsm8k", "main"): splits}, bench.folder)
    monkeypatch.chdir(bench.folder)
    for name in ("XDG_CACHE_HOME", "HF_DATASETS_CACHE"):
        monkeypatch.setenv(name, str(bench.folder / "cache"))
    right = {row["question"]: row["answer"].rpartition("#### ")[2] for row in splits["test"][:3]}

    def reply(request):
        last = request.body["messages"][-1]["content"]
        return chat(f"ANSWER: {next((n for question, n in right.items() if question in last), -1)}")

    with ScriptedEndpoint(reply) as server:
        line = f"run --model m --endpoint {server.url} --inspect inspect_evals/gsm8k --limit 4 --json"
        assert command(*line.split()).values["accuracy"] == 0.75


def test_a_task_in_a_bucket_travels_with_the_plan(bench, server, bucket):
    for file in (bench.folder / "tasks").glob("*.py"):
        Storage().write(f"{bucket}/tasks/{file.name}", file)
    local = bench.run(task("doubted", {"count": 3}), model=served(server), output={"uri": "local"})
    remote = {"inspect": {"task": f"{bucket}/tasks/tasks.py@doubted", "args": {"count": 3}}}

    assert bench.run(remote, model=served(server)).values == local.values
    [archive] = bench.folder.glob("out/**/*.files.zip")
    assert "sums.py" in zipfile.ZipFile(archive).namelist()

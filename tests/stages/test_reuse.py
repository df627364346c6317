"""What is computed, and what is taken from the store."""

import json
import os
import re
import signal
import subprocess
import threading
import time

import pytest

from evalrun.launch import manifest, pod
from evalrun.plan.execution import Execution
from evalrun.stages import infer, prepare, score
from tests.support.endpoint import HANG, ScriptedEndpoint, chat, error
from tests.support.runs import COMMAND, command, served

ROWS = [{"question": f"Say {n}", "target": str(n)} for n in range(6)]
PROMPT = {"template": "{{ question }}"}


def parrot(request):
    return chat(request.text.split()[-1])


@pytest.fixture
def server():
    with ScriptedEndpoint(parrot) as server:
        yield server


def counts(run):
    return run.summary["requests"]["computed"], run.summary["requests"]["reused"]


@pytest.mark.parametrize("where", ["folder", "s3"])
def test_only_what_is_missing_is_computed(bench, server, where, request):
    output = {"uri": request.getfixturevalue("bucket") + "/results" if where == "s3" else "out"}

    def run(*more, shards=1, **fields):
        evaluator = bench.evaluator("key2_qa", ROWS, prompt=PROMPT, **fields)
        return counts(
            bench.run(evaluator, *more, model=served(server, revision="1"), output=output, shards=shards)
        )

    assert run(dataset={"limit": 4}) == (4, 0)
    assert run(dataset={"limit": 4}, metrics=["exact_match"], shards=3) == (0, 4)
    other = bench.evaluator(
        "key2_qa", [ROWS[0], {"question": "Say 9", "target": "9"}], "other", prompt=PROMPT
    )
    assert run(other) == (3, 4)
    assert len(server.requests) == 7


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ({"name": "another"}, {}),
        ({"revision": "2"}, {}),
        ({"engineArgs": {"top_k": 5}}, {}),
        ({"chatTemplateArgs": {"enable_thinking": False}}, {}),
        ({}, {"prompt": {"template": "Please. {{ question }}"}}),
        ({}, {"generation": {"temperature": 0.5}}),
    ],
)
def test_another_model_prompt_or_setting_reuses_nothing(bench, server, model, fields):
    pinned = served(server, revision="1")
    assert counts(bench.run(bench.evaluator("key2_qa", ROWS), model=pinned)) == (6, 0)
    assert counts(bench.run(bench.evaluator("key2_qa", ROWS, **fields), model=pinned | model)) == (6, 0)


@pytest.mark.parametrize(("model", "second"), [({}, (6, 0)), ({"reuse": "always"}, (0, 6))])
def test_an_endpoint_without_a_revision_is_asked_again_by_default(bench, server, model, second):
    runs = [bench.run(bench.evaluator("key2_qa", ROWS), model=served(server, **model)) for _ in range(2)]
    assert counts(runs[1]) == second


@pytest.mark.parametrize(("judge", "second"), [({}, 0), ({"reuse": "always"}, 1), ({"revision": "1"}, 1)])
def test_so_is_a_judge_behind_one(bench, judge, second):
    task, scores = bench.evaluator("freeform", [{"question": "q", "rubric": "r", "reply": "a"}]), []
    with ScriptedEndpoint(lambda _: chat(json.dumps({"judgement_result": not scores}))) as server:
        for _ in range(2):
            scores.append(bench.run(task, judge=served(server, **judge)).values["rubric_judge"])
    assert scores == [1, second]


def test_rows_with_one_prompt_are_each_drawn_with_a_seed_of_their_own(bench, server):
    def seeds(rows, **generation):
        before = len(server.requests)
        task = bench.evaluator("key2_qa", rows, prompt=PROMPT, generation=generation)
        assert bench.run(task, model=served(server)).code == 0
        return {each.body["seed"] for each in server.requests[before:] if each.text == "Say 0"}

    assert len(drawn := seeds(ROWS[:1] * 12, temperature=1, samples=2)) == 24
    assert seeds(ROWS, temperature=1, samples=2) < drawn
    assert len(seeds(ROWS[:1] * 12)) == 1
    assert len(seeds([{"question": ["Say 0", "Say 1"], "target": "1"}] * 12, temperature=1)) == 12


def gate(**fields):
    return {"evaluator": "task", "metric": "math_verify", "advisory": True, **fields}


def test_editing_only_the_gates_asks_nothing_and_says_so(bench, server):
    def run(*gates, **spec):
        evaluator = bench.evaluator("key2_qa", ROWS, prompt=PROMPT)
        return bench.run(evaluator, model=served(server), gates=gates, **spec)

    first = run(gate(min=0.5))
    edited = run(gate(min=1.5))
    assert (counts(edited), edited.summary["gates"][0]["verdict"]) == ((0, 6), "failed")
    [warning] = edited.summary["warnings"]
    assert first.summary["uri"].split("/")[-2] in warning
    assert (counts(run()), len(server.requests)) == ((0, 6), 6)
    assert counts(run(gate(min=0.7), rerun="1")) == (6, 0)
    unedited = run(gate(min=0.7), rerun="1")
    assert (counts(unedited), unedited.summary["warnings"]) == ((6, 0), [])


def test_a_gate_that_is_edited_long_after_the_result_asks_the_endpoint_again(bench, server):
    def run(least):
        task = bench.evaluator("key2_qa", ROWS, prompt=PROMPT)
        return bench.run(task, model=served(server), gates=[gate(min=least)])

    summary = bench.folder / run(0.5).summary["uri"]
    summary.write_text(re.sub(r'("finishedAt": ?")\d{4}', r"\g<1>2020", summary.read_text()))
    assert counts(run(0.6)) == (6, 0)


def test_on_a_cluster_a_gate_keeps_the_responses_unless_its_baseline_is_swapped(bench, server):
    def missing(execution, *gates):
        evaluator = bench.evaluator("key2_qa", ROWS, prompt=PROMPT)
        loaded = manifest.load(bench.manifest(evaluator, model=served(server), gates=gates))
        reports = []
        pod.run_stage("prepare", Execution(loaded, execution), 1, reports.append)
        infer.run(Execution(loaded, execution), reports.append)
        return reports[0].missing

    assert missing("a" * 16, gate(min=0.5)) == 6
    assert missing("b" * 16, gate(maxDrop=0.1, baseline={"run": "march"})) == 0
    assert missing("c" * 16, gate(maxDrop=0.2, baseline={"run": "march"})) == 0
    assert missing("d" * 16, gate(maxDrop=0.2, baseline={"run": "april"})) == 6


def test_a_refused_setting_is_a_warning_of_every_run_that_uses_the_responses(bench):
    refusal = error(400, "Unsupported parameter: 'temperature' is not supported with this model.")
    with ScriptedEndpoint(lambda r: refusal if "temperature" in r.body else parrot(r)) as server:
        for computed in (6, 0):
            run = bench.run(bench.evaluator("key2_qa", ROWS), model=served(server, revision="1"))
            [warning] = run.summary["warnings"]
            assert (counts(run)[0], "6" in warning, "not greedy" in warning) == (computed, True, True)


def test_a_damaged_chunk_is_computed_again(bench, server):
    arguments = bench.evaluator("key2_qa", ROWS, prompt=PROMPT)
    bench.run(arguments, model=served(server, revision="1"))
    for chunk in bench.folder.rglob("*.chunk"):
        chunk.write_bytes(chunk.read_bytes()[:-9])
    again = bench.run(arguments, model=served(server, revision="1"))
    assert (counts(again), again.values) == ((6, 0), {"math_verify": 1})
    assert "is damaged" in again.err


def test_a_failed_request_fails_the_run_and_is_the_only_one_asked_again(bench):
    is_mended = threading.Event()
    with ScriptedEndpoint(
        lambda r: parrot(r) if r.text != "Say 3" or is_mended.is_set() else error(500)
    ) as server:
        evaluator, model = bench.evaluator("key2_qa", ROWS, prompt=PROMPT), served(server, {"maxRetries": 0})
        message = bench.run(evaluator, model=model).refusal(1)
        assert "1 of 6 rows are invalid" in message
        assert "task.jsonl line 4" in message
        assert not list(bench.folder.rglob("summary.json"))
        is_mended.set()
        assert counts(bench.run(evaluator, model=model)) == (1, 5)


def test_a_token_budget_stops_the_run_with_its_work_kept(bench, server):
    evaluator = bench.evaluator(
        "key2_qa", [{"question": f"Say {n}", "target": n} for n in range(40)], prompt=PROMPT
    )
    for _ in range(2):
        message = bench.run(evaluator, model=served(server, {"concurrency": 1, "tokenBudget": 60})).refusal(1)
        assert "tokenBudget is spent" in message
        assert 4 <= len(server.requests) <= 7
    run = bench.run(evaluator, model=served(server, {"tokenBudget": 1000}))
    assert (len(server.requests), run.values) == (40, {"math_verify": 1})
    assert run.summary["tokens"] == {"prompt": 400, "output": 200}


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_run_resumes(bench, ending):
    is_resumed = threading.Event()
    with ScriptedEndpoint(lambda r: parrot(r) if r.text < "Say 4" or is_resumed.is_set() else HANG) as server:
        path = bench.manifest(bench.evaluator("key2_qa", ROWS, prompt=PROMPT), model=served(server))
        with subprocess.Popen([COMMAND, "run", "-f", path], start_new_session=True) as process:
            while not list(bench.folder.rglob("*.chunk")):
                assert process.poll() is None
                time.sleep(0.05)
            os.killpg(process.pid, ending)
        is_resumed.set()
        resumed = command("run", "-f", path, "--json")
    computed, reused = counts(resumed)
    assert 1 <= reused <= 4
    assert (computed + reused, resumed.column("eval_score")) == (6, [1] * 6)


def test_shards_split_the_work_and_the_plan_outlives_its_dataset(bench, server):
    path = bench.manifest(bench.evaluator("key2_qa", ROWS, prompt=PROMPT), model=served(server))
    execution, reports = Execution(manifest.load(path), "0123456789abcdef"), []
    prepare.run(execution, reports.append)
    bench.rows([{"question": "Replaced", "target": "x"}], "task.jsonl")
    asked = []
    for shard in (2, 0, 0, 1):
        prepare.run(execution, reports.append)
        infer.run(execution, reports.append, shard, 3)
        asked.append(len(server.requests))
    summary = score.run(execution, reports.append)
    assert asked == [2, 4, 4, 6]
    assert [report.missing for report in reports if report.kind == "planned"] == [6, 6, 4, 2, 2]
    assert summary.evaluators["task"].metrics["math_verify"].value == 1
    assert score.run(execution, reports.append) == summary


def test_an_endpoint_without_likelihoods_is_refused_at_once(bench):
    rows = [{"question": "q", "choices": ["a b", "c d"], "label": 0, "text": "Some text."}]
    with ScriptedEndpoint(lambda r: error(400, "echo and logprobs cannot be set together")) as server:
        by_choice = bench.run(bench.evaluator("key3_q_choices_a", rows), model=served(server)).refusal()
        by_text = bench.run(bench.evaluator("key1_text_score", rows), model=served(server)).refusal()
    assert "ll_unavailable" in by_choice
    assert "letter_acc" in by_choice
    assert "ppl_unavailable" in by_text

"""`evalrun.evaluate` on functions, rows in memory and metric functions."""

import asyncio
import json
import threading
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import evalrun
from evalrun import InvalidInput
from evalrun_api.summary import Summary
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import served

ROWS = [{"question": f"Say {word}", "target": word} for word in ("one", "two", "three", "four")]


def words(rows=ROWS, **fields):
    return {
        "label": "words",
        "evalType": "key2_qa",
        "metrics": ["exact_match"],
        "dataset": {"rows": rows},
    } | fields


def said(text):
    word = text.split("Say ")[1].split()[0]
    return "no" if word == "four" else word


def parrot(messages):
    return said(messages[-1]["content"])


def values(summary):
    return {name: each.value for name, each in summary.evaluators["words"].metrics.items()}


def test_a_function_gets_an_endpoints_messages_and_the_same_result(bench):
    seen, prompt = [], {"system": "Obey."}
    gates = [{"evaluator": "words", "metric": "exact_match", "min": 0.8}]

    def listening(messages):
        seen.append(messages)
        return parrot(messages)

    summary = evalrun.evaluate(listening, [words(prompt=prompt)], gates=gates)
    with ScriptedEndpoint(lambda request: chat(said(request.text))) as server:
        evaluator = bench.evaluator("key2_qa", ROWS, "words", metrics=["exact_match"], prompt=prompt)
        manifests = evalrun.run(bench.manifest(evaluator, model=served(server), gates=gates))
        named = evalrun.evaluate(served(server), words(prompt=prompt, metrics=[lambda row, reply: 0.5]))

    assert sorted(seen, key=str) == sorted((each.body["messages"] for each in server.requests[:4]), key=str)
    assert summary.evaluators["words"].metrics == manifests.evaluators["words"].metrics
    assert (values(summary), summary.gates, summary.is_blocked) == (
        {"exact_match": 0.75},
        manifests.gates,
        True,
    )
    assert summary == Summary.model_validate_json(Path(summary.uri).read_bytes())
    assert values(named) == {"lambda": 0.5}


def test_calls_overlap_whether_the_function_is_async_or_not():
    meeting, async_meeting = threading.Barrier(4, timeout=60), asyncio.Barrier(4)

    def plain(messages):
        meeting.wait()
        return parrot(messages)

    async def awaited(messages):
        await asyncio.wait_for(async_meeting.wait(), 60)
        return parrot(messages)

    # An asyncio object keeps to its first loop, so the second call shows that there is only one.
    for function in (plain, awaited, awaited):
        assert values(evalrun.evaluate(function, words())) == {"exact_match": 0.75}


def test_what_a_function_raises_makes_an_invalid_row_that_shows_it():
    async def fragile(messages):
        match said(messages[-1]["content"]):
            case "one":
                raise KeyError("the index is down")
            case "two":
                raise SystemExit(3)
            case "three":
                return None
        return "four"

    summary = evalrun.evaluate(fragile, words(maxInvalid=0.75))

    assert (summary.evaluators["words"].errors, values(summary)) == (
        {"function_error": 3},
        {"exact_match": 1},
    )
    errors = [each.get("error") for each in evalrun.samples(summary).eval_details]
    assert "KeyError: 'the index is down' (in fragile, line" in errors[0]
    assert "SystemExit" in errors[1]
    assert "returned None" in errors[2]
    with pytest.raises(evalrun.RunFailed, match="the index is down"):
        evalrun.evaluate(fragile, words())


def test_responses_are_reused_only_under_a_named_version_of_the_same_function():
    def computed(function, **options):
        return evalrun.evaluate(function, words(), **options).requests.computed

    assert [computed(parrot), computed(parrot)] == [4, 4]
    assert [computed(parrot, version=version) for version in ("1", "1", "2")] == [4, 0, 4]
    assert [computed(each, version="1") for each in (lambda _: "one", lambda _: "two")] == [4, 4]


class Bot:
    def __init__(self, word):
        self.word, self.calls = word, 0

    def answer(self, messages):
        self.calls += 1
        return self.word


def saying(word):
    return lambda messages: word


@pytest.mark.parametrize("make", [saying, lambda word: Bot(word).answer])
def test_objects_of_one_class_and_closures_of_one_factory_each_have_their_own_replies(make):
    def result(function):
        summary = evalrun.evaluate(function, words(ROWS[:1]), version="1")
        return values(summary)["exact_match"], summary.requests.computed

    right = make("one")
    assert [result(each) for each in (right, make("two"), right, make("two"))] == [
        (1, 1),
        (0, 1),
        (1, 0),
        (0, 0),
    ]


def test_rows_with_one_prompt_each_have_their_own_draw():
    def computed(rows, temperature):
        evaluator = words(rows, generation={"temperature": temperature})
        return evalrun.evaluate(parrot, evaluator, version="1").requests.computed

    rows = [{"question": "Say one", "target": str(number % 6)} for number in range(12)]
    assert [computed(rows, 0), computed(rows[:1], 1), computed(rows[:5], 1), computed(rows, 1)] == [
        1,
        1,
        4,
        7,
    ]
    assert computed([rows[0], *rows[:0:-1]], 1) == 0


def test_a_function_that_was_mended_after_a_failed_run_is_asked_anew():
    replies = {"one": "wrong"}

    def application(messages):
        return replies[said(messages[-1]["content"])]

    with pytest.raises(evalrun.RunFailed):
        evalrun.evaluate(application, words(ROWS[:2]))
    replies = {"one": "one", "two": "two"}
    assert values(evalrun.evaluate(application, words(ROWS[:2]))) == {"exact_match": 1}


def test_a_function_is_given_the_tools_and_may_answer_with_calls():
    tool = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}
    rows = [{"question": "1 + 2?", "tools": [tool], "calls": [{"name": "add", "arguments": {"a": 1}}]}]

    def agent(messages, tools):
        call = {"name": tools[0]["function"]["name"], "arguments": '{"a": 1}'}
        return {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": call}]}

    summary = evalrun.evaluate(agent, words(rows, evalType="tool_call", metrics=[]))
    assert values(summary) == {"tool_call_match": 1}


def test_rows_of_each_kind_score_alike():
    from datasets import Dataset

    shuffled = Dataset.from_list([{"question": "unused", "target": ""}, *ROWS[::-1]]).select([4, 3, 2, 1])
    kinds = [ROWS, pd.DataFrame(ROWS), pd.DataFrame(ROWS).set_index("question"), shuffled]
    summaries = [evalrun.evaluate(parrot, words(each)) for each in kinds]
    assert [values(each) for each in summaries] == [{"exact_match": 0.75}] * 4
    assert len({each.provenance.evaluators["words"].data_hash for each in summaries}) == 1


def test_a_frames_cells_keep_their_values():
    cells = {"target": [4], "share": np.float32([0.1]), "gap": [np.nan], "none": pd.array([None], "Int64")}
    cells |= {"day": [date(2020, 1, 2)], "list": [np.array([1, 2])], "reply": ["4"]}
    evaluator = words(dataset={"rows": pd.DataFrame(cells), "keys": {"prediction": "reply"}})

    summary = evalrun.evaluate(None, evaluator)

    sample = json.loads(Path(summary.evaluators["words"].samples).read_text())
    assert json.dumps([sample[name] for name in cells]) == '[4, 0.1, null, null, "2020-01-02", [1, 2], "4"]'
    assert values(summary) == {"exact_match": 1}


def test_a_file_that_changes_between_calls_is_read_again(bench):
    evaluator = words(dataset={"uri": bench.rows(ROWS)})
    assert values(evalrun.evaluate(parrot, evaluator)) == {"exact_match": 0.75}
    bench.rows([row | {"target": row["target"][::-1]} for row in ROWS])
    assert values(evalrun.evaluate(parrot, evaluator)) == {"exact_match": 0}


def test_a_metric_function_gets_the_row_and_the_reply_in_the_callers_process():
    seen = []

    def exact_match(row, reply):
        seen.append((row["target"], reply))
        return 1 / (len(reply) - 2)

    exact_match.lower_is_better = True
    summary = evalrun.evaluate(parrot, words(metrics=[exact_match, "token_f1"], maxInvalid=0.25))

    assert seen == [("one", "one"), ("two", "two"), ("three", "three"), ("four", "no")]
    assert values(summary) == {"exact_match": pytest.approx((1 + 1 + 1 / 3) / 3), "token_f1": 1}
    assert summary.evaluators["words"].errors == {"metric_error": 1}
    assert summary.provenance.evaluators["words"].metrics["exact_match"].lower_is_better


@pytest.mark.parametrize(
    "metric",
    [
        lambda answer, row: answer == row["target"],
        lambda row, reply: reply == row["target"],
        lambda a, b: b == a["target"],
        lambda prediction, x: prediction == x["target"],
        lambda text, *, row: text == row["target"],
        lambda answer, least=3, row=None: answer == row["target"] and least == 3,
        lambda answer: answer != "no",
        lambda *both: both[1] == both[0]["target"],
    ],
)
def test_a_metrics_arguments_are_bound_by_name_and_else_the_row_is_first(metric):
    assert values(evalrun.evaluate(parrot, words(metrics=[metric]))) == {"lambda": 0.75}


def test_a_gate_knows_a_metric_function_by_its_code_and_not_by_its_cache():
    def metric_of(score):
        cache = {}
        return lambda row, reply: cache.setdefault(reply, score)

    def verdict(metric):
        gate = {"evaluator": "words", "metric": "lambda", "maxDrop": 1, "baseline": {"uri": first.uri}}
        return evalrun.evaluate(parrot, words(metrics=[metric]), gates=[gate]).gates[0].verdict

    first = evalrun.evaluate(parrot, words(metrics=[same := metric_of(0)]))
    assert [verdict(same), verdict(metric_of(1))] == ["passed", "inconclusive"]


def test_a_kept_draft_asks_an_endpoints_judge_anew():
    task, scores = words([{"question": "Say one", "rubric": "r"}], evalType="freeform", metrics=[]), []
    with ScriptedEndpoint(lambda _: chat(json.dumps({"judgement_result": not scores}))) as server:
        for _ in range(2):
            scores.append(values(evalrun.evaluate(parrot, task, judge=served(server)))["rubric_judge"])
    assert scores == [1, 0]


def test_a_summarys_table_keeps_text_as_text():
    def metric(row, reply):
        return 1

    metric.__name__ = "<script>a</script>b"
    html = evalrun.evaluate(parrot, words(metrics=["exact_match", metric]))._repr_html_()
    assert "<td>exact_match</td><td>0.7500</td>" in html
    assert "</script>" not in html


@pytest.mark.parametrize(
    ("model", "evaluator", "options", "advice"),
    [
        (parrot, words([]), {}, r"evaluators\[0\].dataset.rows is empty"),
        (parrot, words({"question": ["a"]}), {}, "list of dicts"),
        (parrot, words([ROWS[0], "two"]), {}, r"rows\[1\] is 'two'"),
        (parrot, words([{"question": object()}]), {}, r"rows\[0\] cannot be stored"),
        (parrot, words(pd.DataFrame([[1, 2]], columns=["a", "a"])), {}, "two columns named a"),
        (parrot, words(dataset={"rows": ROWS, "uri": "a.csv"}), {}, "either rows or uri"),
        (parrot, words(metrics=[lambda *_: 0, lambda *_: 1]), {}, "__name__"),
        (parrot, words([{"text": "a b"}], evalType="key1_text_score", metrics=[]), {}, "only text"),
        (parrot, words(metrics=[lambda text: 0]), {}, r"must take \(answer, row\)"),
        (parrot, "gsm9k", {}, "gsm8k"),
        (parrot, pd.DataFrame(ROWS), {}, "dataset.rows"),
        (parrot, words(), {"gate": []}, "did you mean gates"),
        (parrot, words(), {"concurrency": 0}, "concurrency"),
        (parrot, words(), {"tokenizer": "gpt2"}, "does not apply to a function"),
        ("gpt2", words(), {"version": "1"}, "does not apply"),
        (7, words(), {}, "model is a int"),
    ],
)
def test_a_mistake_is_named(model, evaluator, options, advice):
    with pytest.raises(InvalidInput, match=advice):
        evalrun.evaluate(model, evaluator, **options)

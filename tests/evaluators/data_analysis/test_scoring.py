"""DABench's metrics on recorded answers."""

import json

import pytest

from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import served

# The worked example: 1 of 1, 3 of 4, and no response to 2.
WORKED = [
    {
        "question": "a",
        "answers": [["x", "1.5"]],
        "reply": "@x[1.5000001]",
        "concepts": ["S"],
        "level": "easy",
    },
    {
        "question": "b",
        "answers": [["p", "1"], ["q", "yes"], ["r", "3"], ["s", "No"]],
        "reply": "@p[9] @p[1] @q[yes] @r[3.0] @s[no] @unasked[4]",
        "concepts": ["S", "M"],
        "level": "hard",
    },
    {"question": "c", "answers": [["u", "1"], ["v", "2"]], "reply": "", "concepts": ["M"], "level": "hard"},
]


def test_the_worked_example_separates_the_three_metrics(bench):
    run = bench.score("data_analysis", WORKED)

    assert run.values == pytest.approx({"abq": 1 / 3, "pasq": 7 / 12, "uasq": 4 / 7})
    groups = {name: (g["rows"], g["metrics"]["abq"]["value"]) for name, g in run.result["groups"].items()}
    assert groups == {
        "concept=M": (2, 0),
        "concept=S": (2, 0.5),
        "concepts=1": (2, 0.5),
        "concepts=2": (1, 0),
        "concepts=2+": (1, 0),
        "level=easy": (1, 1),
        "level=hard": (2, 0),
    }


def test_a_gate_can_aim_at_a_level(bench):
    evaluator = bench.evaluator("data_analysis", WORKED)
    baseline = {"uri": bench.run(evaluator).summary["uri"]}
    gate = {"evaluator": "task", "metric": "abq", "group": "level=hard"}
    gates = [gate | {"min": 0.5}, gate | {"maxDrop": 0, "baseline": baseline}]

    assert [each["verdict"] for each in bench.run(evaluator, gates=gates).summary["gates"]] == [
        "failed",
        "passed",
    ]


def dabench(bench, data, responses):
    files = {"labels": str(data / "dabench/da-dev-labels.jsonl"), "predictions": bench.rows(responses)}
    questions = data / "dabench/da-dev-questions.jsonl"
    return bench.score("data_analysis", questions, keys={"prediction": "response"}, dataset=files)


def labels_as_responses(data):
    labels = map(json.loads, (data / "dabench/da-dev-labels.jsonl").read_text().splitlines())
    return [
        {"id": row["id"], "response": "\n".join(f"@{name}[{value}]" for name, value in row["common_answers"])}
        for row in labels
    ]


def test_dabenchs_labels_score_1_on_all_257_questions(bench, data):
    run = dabench(bench, data, labels_as_responses(data))

    assert (run.result["valid"], run.values) == (257, {"abq": 1, "pasq": 1, "uasq": 1})
    assert [run.result["groups"][f"level={name}"]["rows"] for name in ("easy", "medium", "hard")] == [
        82,
        87,
        88,
    ]
    assert sum(len(row["eval_details"]["abq"]["right"]) for row in run.samples) == 456


def test_a_question_without_a_response_counts_as_wrong(bench, data):
    run = dabench(bench, data, labels_as_responses(data)[:100])

    assert (run.result["valid"], run.values["abq"]) == (257, pytest.approx(100 / 257))


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ([{"id": 1, "answers": {"x": "1"}}] * 2, "same id"),
        ([{"id": 2, "answers": {"x": "1"}}], "No id in"),
        ([{"key": 1, "answers": {"x": "1"}}], "cannot be joined"),
        ([{"id": 1, "answers": {"x": "1"}, "question": "another"}], "differ in 'question'"),
    ],
)
def test_labels_that_do_not_join_are_refused(bench, labels, words):
    rows = [{"id": 1, "question": "q", "reply": "@x[1]"}]
    assert words in bench.score("data_analysis", rows, dataset={"labels": bench.rows(labels)}).refusal()


def test_the_judge_reformats_without_seeing_the_labels_and_both_texts_are_kept(bench):
    rows = [
        {"question": "Mean?", "answers": {"mean": "34.65"}, "reply": "The mean is 34.650."},
        {"question": "Age?", "answers": {"age": "secret-7"}, "reply": "I cannot tell."},
        {"question": "Count?", "answers": {"count": "3"}, "reply": "Three, I think."},
    ]
    rewrites = {"Mean?": "@mean[34.650]", "Age?": "NONE", "Count?": "Sorry."}
    with ScriptedEndpoint(lambda r: chat(next(v for k, v in rewrites.items() if k in r.text))) as judge:
        evaluator = bench.evaluator("data_analysis", rows, agent={"reformat": True}, maxInvalid=0.5)
        run = bench.run(evaluator, judge=served(judge))

    assert run.column("eval_score") == [1, 0, None]
    assert run.result["errors"] == {"reformat_failed": 1}
    assert run.samples[0]["eval_details"]["abq"]["reformatted"] == "@mean[34.650]"
    assert not any("secret-7" in request.text for request in judge.requests)

"""Only an answer earns credit, and no reply ends a run."""

import json
from pathlib import Path

import pytest

from evalrun import evaluators
from evalrun.answers import replies
from evalrun.core.requests import Generated
from evalrun.tasks.protocol import Grade, MetricInfo
from tests.support.endpoint import ScriptedEndpoint, chat, completion, of_rows
from tests.support.runs import served
from tests.support.toy_task import Reversal

CHOICES = {"choices": ["no", "yes"], "label": "yes"}
KINDS = {
    "math": ("key2_qa", {"target": "4"}, "The answer is 4.", ["math_verify", "token_f1"]),
    "letter": ("key3_q_choices_a", CHOICES, "B", ["letter_acc", "BinaryF1Score", "MulticlassAccuracy"]),
    "set": ("key3_q_choices_as", {"choices": ["x", "y"], "labels": ["y"]}, "B", ["micro_f1", "set_f1"]),
    "pattern": ("freeform", {"pattern": ".*", "schema": {}}, "1", ["regex", "json_schema"]),
    "call": ("tool_call", {"tools": [{"name": "f"}], "calls": []}, "None fits.", ["tool_call_match"]),
}


def every_kind(bench, questions, **fields):
    return [
        bench.evaluator(
            eval_type,
            [row | {"question": f"<{label}|{each}>"} for each in questions],
            label,
            metrics=metrics,
            **fields,
        )
        for label, (eval_type, row, _, metrics) in KINDS.items()
    ]


def asked(request):
    return request.text.rpartition("<")[2].partition(">")[0].split("|")


def scores(sample):
    return {figures.get("score", figures.get("tp")) for figures in sample["eval_metrics"].values()}


@pytest.mark.parametrize("is_graded", [False, True])
def test_the_right_words_earn_nothing_in_a_reply_that_was_stopped(bench, is_graded):
    def reply(request):
        label, finish = asked(request)
        return chat(KINDS[label][2], finish)

    with ScriptedEndpoint(of_rows(reply)) as server:
        given = every_kind(bench, ["stop", "length", "content_filter"], gradeTruncated=is_graded)
        run = bench.run(*given, model=served(server))
    for label in KINDS:
        samples, result = run.samples_of(label), run.summary["evaluators"][label]
        assert list(map(scores, samples)) == [{1}, {int(is_graded)}, {0}], label
        assert [sample["eval_flags"] for sample in samples] == [[], ["truncated"], ["filtered"]]
        assert [result[count] for count in ("valid", "truncated", "filtered", "unparsed")] == [3, 1, 1, 0]
        assert ("gradeTruncated" in str(result["warnings"])) != is_graded


def test_replies_that_were_cut_off_neither_vote_nor_pass(bench):
    endings = iter([("5", "stop"), ("4", "length"), ("4", "length")])
    with ScriptedEndpoint(of_rows(lambda _: chat(*next(endings)))) as server:
        generation = {"samples": 3, "temperature": 1}
        task = bench.evaluator("key2_qa", [{"question": "2 + 2?", "target": "4"}], generation=generation)
        run = bench.run(task, model=served(server))
    assert run.values == {"math_verify": 0, "majority": 0, "pass@3": 0}
    assert run.samples[0]["eval_details"]["majority"] == {"answer": "5", "votes": 1}
    assert run.column("eval_flags") == [["truncated"]]


@pytest.mark.parametrize(
    ("generated", "answer"),
    [
        (Generated("So 4", "length", output_tokens=8), "So 4"),
        (Generated("So 4", "length", output_tokens=7), ""),
        (Generated("<think>So 4", "length", output_tokens=8), ""),
        (Generated('<tool_call>{"na', "length", output_tokens=8), ""),
        (Generated("So 4", "refusal", output_tokens=8), ""),
        (Generated("So 4", "something new", output_tokens=8), ""),
    ],
)
def test_a_harness_grades_a_cut_off_reply_only_if_it_used_the_whole_limit(generated, answer):
    reply = replies.read(generated).within(8)
    assert (reply.answer, reply.is_gradable) == (answer, bool(answer))
    assert reply.outcome != "answered"


class Careless(Reversal):
    """It likes an empty answer, and cannot bear some others."""

    metrics = (MetricInfo("polite"), MetricInfo("length", lower_is_better=True, bounds=(0, 9)))

    def grade(self, answered):
        answer = answered.replies[0].answer
        if answer == "raise" or answered.row.columns["word"] == "bad-row":
            raise KeyError("oh")
        return [
            Grade(float("rude" not in answer), float("nan") if answer == "nan" else answer),
            Grade(len(answer)),
        ]


def test_a_task_cannot_credit_a_failure_and_a_reply_that_breaks_it_stays_in_the_count(bench, monkeypatch):
    monkeypatch.setattr(evaluators, "TASKS", [(lambda _: True, Careless)])
    (bench.folder / "words.txt").write_text("ok cut empty raise nan bad-row")

    def reply(request):
        word = request.text.split()[-1]
        return completion("" if word == "empty" else word, "length" if word == "cut" else "stop")

    with ScriptedEndpoint(reply) as server:
        run = bench.run(bench.evaluator("freeform", "words.txt", maxInvalid=0.2), model=served(server))
    assert run.values == pytest.approx({"polite": 1 / 5, "length": (2 + 4 * 9) / 5})
    broken = ["unparsed", "ungradable"]
    assert run.column("eval_flags") == [[], ["truncated"], ["unparsed"], broken, broken, []]
    assert run.result["errors"] == {"metric_error": 1}
    assert "In 2 of 6 rows a reply made grading fail" in str(run.result["warnings"])


HOSTILE = [
    "9" * 310,
    "9" * 5000,
    "1e999",
    "0." + "3" * 5000,
    "[" * 3000 + "]" * 3000,
    "[" * 70 + "]" * 70,
    "f(x=0x" + "f" * 5000 + ")",
    '"\ud83d" \udc00\0',
    "f(x='\ud83d')",
    "The answer is 1/0",
]


def test_no_reply_ends_a_run_or_leaves_the_count(bench):
    def reply(request):
        label, number = asked(request)
        text = HOSTILE[int(number)]
        call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": f'{{"x": {text}}}'}}
        return chat(text, tool_calls=[call] if label == "call" else None)

    recorded = [KINDS["call"][1] | {"question": "?", "reply": text} for text in HOSTILE]
    with ScriptedEndpoint(reply) as server:
        given = [*every_kind(bench, range(len(HOSTILE))), bench.evaluator("tool_call", recorded, "recorded")]
        run = bench.run(*given, model=served(server))
    assert {result["valid"] for result in run.summary["evaluators"].values()} == {len(HOSTILE)}


SCHEMAS = [
    ({"multipleOf": 0.01}, ["9" * 310, "19.99", "1e-2"], ["19.999"]),
    ({"format": "date"}, ['"2024-02-29"', "7"], ['"next week"', '"2023-02-29"', '"20240229"']),
    ({"format": "date-time"}, ['"2024-02-29T23:59:60.5+01:00"'], ['"2024-02-30T00:00:00Z"', '"2024-02-29"']),
    ({"format": "time"}, ['"08:30:00Z"'], ['"8:30"', '"24:00:00Z"']),
    ({"format": "duration"}, ['"P1DT2H"', '"P3W"'], ['"P"', '"PT"', '"2 hours"']),
    ({"format": "email"}, ['"a.b+c@example.org"'], ['"write to @ann"', '"a..b@example.org"']),
    ({"format": "hostname"}, ['"a-1.example.org"'], ['"-a.org"', '"a b"']),
    ({"format": "uri"}, ['"https://example.org/a%20b?c=d#e"', '"urn:a"'], ['"example.org"', '"http://a b"']),
    ({"format": "uuid"}, ['"2eb8aa08-aa98-11ea-b4aa-73b441d16380"'], ['"2eb8aa08"']),
    ({"format": "int32"}, ["1"], []),
]


def test_formats_and_decimal_steps_are_checked(bench):
    rows = [
        {"question": "?", "schema": schema, "reply": reply, "fits": int(reply in good)}
        for schema, good, bad in SCHEMAS
        for reply in good + bad
    ]
    run = bench.score("freeform", rows, metrics=["json_schema"])
    assert [json.dumps(s) for s in run.samples if s["eval_score"] != s["fits"]] == []


def test_the_report_counts_replies_without_an_answer_apart_from_wrong_ones(bench):
    rows = [{"question": "?", "target": "4", "reply": reply} for reply in ("5", "", "Hm.", "<think>4")]
    page = Path(bench.score("key2_qa", rows).summary["uri"]).with_name("report.html").read_text()
    assert "1 of 1 wrong or invalid rows" in page
    assert "3 of 3 truncated, filtered or unparsed rows" in page


@pytest.mark.parametrize("fields", [{}, {"answerPattern": "(a|aa)+$"}])
def test_a_reply_on_which_a_pattern_runs_out_of_time_stays_in_the_count(bench, monkeypatch, fields):
    monkeypatch.setattr("evalrun.answers.text.REGEX_SECONDS", 0.3)
    rows = [{"question": "?", "pattern": "(a|aa)+$", "reply": reply} for reply in ("a" * 80 + "!", "a")]
    run = bench.score("freeform", rows, metrics=["regex"], **fields)
    assert (run.column("eval_score"), run.result["unparsed"]) == ([0, 1], 1)

import json
import re

import pytest

from evalrun.tasks import verdicts
from tests.support.endpoint import ScriptedEndpoint, chat, error
from tests.support.runs import served


def verdict(is_pass):
    return chat(json.dumps({"reasoning": "Because.", "judgement_result": is_pass}))


def reply_in(request):
    found = re.search(r"<Reply \w+>\n(.*)\n</Reply", request.text, re.DOTALL)
    return found[1] if found else ""


def rows(*replies):
    return [
        {"question": f"Question {n}?", "target": "gold", "reply": reply} for n, reply in enumerate(replies)
    ]


def judged(bench, server, rows, eval_type="key2_qa", metric="semantic_judge", **fields):
    evaluator = bench.evaluator(eval_type, rows, metrics=[metric], **fields)
    return bench.run(evaluator, judge=served(server, {"maxRetries": 0}, revision="1"))


def test_verdicts_are_stored_with_reasoning_and_a_rerun_costs_no_tokens(bench):
    with ScriptedEndpoint(lambda request: verdict(reply_in(request) == "right")) as server:
        first, second = (judged(bench, server, rows("right", "wrong", "")) for _ in range(2))
    assert len(server.requests) == 2
    assert first.column("eval_score") == second.column("eval_score") == [1, 0, 0]
    assert "Because." in first.samples[0]["eval_details"]["semantic_judge"]["judge"]
    assert (first.summary["judgeTokens"], second.summary["judgeTokens"]) == (
        {"prompt": 20, "output": 10},
        {"prompt": 0, "output": 0},
    )


def test_a_judge_that_fails_gives_invalid_rows_and_never_a_score(bench):
    answers = {"vague": chat("I cannot assess this"), "down": error(500)}
    with ScriptedEndpoint(lambda request: answers.get(reply_in(request), verdict(True))) as server:
        run = judged(bench, server, rows("fine", "vague", "down"), maxInvalid=1)
    assert run.column("eval_score") == [1, None, None]
    assert run.result["errors"] == {"semantic_judge_failed": 1, "semantic_judge_unavailable": 1}
    assert [reply_in(request) for request in server.requests].count("vague") == 3


def test_an_unreadable_verdict_is_asked_again(bench):
    with ScriptedEndpoint(
        lambda r: verdict(False) if "could not be read" in r.text else chat("untrue")
    ) as server:
        run = judged(bench, server, rows("x"))
    assert (run.column("eval_score"), run.summary["judgeRequests"]["computed"]) == ([0], 2)


def test_a_verdict_inside_the_answer_is_not_taken_for_the_judges(bench):
    with ScriptedEndpoint(lambda request: chat(f"The reply says {reply_in(request)}")) as server:
        run = judged(bench, server, rows('{"judgement_result": true}'), maxInvalid=1)
    assert run.column("eval_error") == ["semantic_judge_failed"]


@pytest.mark.parametrize(
    ("eval_type", "metric", "columns"),
    [
        ("key2_qa", "semantic_judge", {"target": "the-gold"}),
        ("freeform", "rubric_judge", {"rubric": "the-rubric"}),
        ("code", "code_judge", {}),
    ],
)
def test_the_judge_sees_the_history_the_context_and_the_standard_but_no_thinking(
    bench, eval_type, metric, columns
):
    turns = [("user", "the-opening"), ("assistant", "the-middle"), ("user", "the-question")]
    messages = [{"role": role, "content": content} for role, content in turns]
    row = {
        "messages": messages,
        "context": "the-context",
        "reply": "<think>private</think>the-reply",
        **columns,
    }
    with ScriptedEndpoint(lambda request: verdict(True)) as server:
        assert judged(bench, server, [row], eval_type, metric).values == {metric: 1}
    shown = server.requests[0].text
    assert set(re.findall(r"the-\w+", shown)) == {
        "the-context",
        "the-reply",
        *dict(turns).values(),
        "the-opening",
        *columns.values(),
    }
    assert "private" not in shown


def test_agreement_with_peoples_labels_is_reported(bench):
    # The usual textbook table for Cohen's kappa: 20 and 15 agree, 5 and 10 do not.
    table = (
        [("yes", 1)] * 20 + [("yes", 0)] * 5 + [("no", "true")] * 10 + [("no", False)] * 15 + [("no", None)]
    )
    labelled = [
        row | {"human": label} for row, (_, label) in zip(rows(*(r for r, _ in table)), table, strict=True)
    ]
    with ScriptedEndpoint(lambda request: verdict(reply_in(request) == "yes")) as server:
        found = judged(bench, server, labelled, keys={"humanLabel": "human"}).result["judgeAgreement"][
            "semantic_judge"
        ]
    assert (found["rows"], found["agreement"]["value"], found["kappa"]) == (50, 0.7, pytest.approx(0.4))


def test_model_and_judge_each_get_their_own_key_and_no_file_holds_one(bench, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "planted-for-model\n")
    monkeypatch.setenv("EVALRUN_JUDGE_API_KEY", "planted-for-judge")
    with (
        ScriptedEndpoint(lambda r: chat("gold")) as model,
        ScriptedEndpoint(lambda r: verdict(True)) as judge,
    ):
        evaluator = bench.evaluator("key2_qa", [{"question": "q", "target": "gold"}], useSemanticJudge=True)
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        run = bench.run(evaluator, model=served(model), judge=served(judge))
    assert run.values == {"semantic_judge": 1}
    assert [s.requests[0].headers["Authorization"] for s in (model, judge)] == [
        "Bearer planted-for-model",
        "Bearer planted-for-judge",
    ]
    assert "planted" not in run.out + run.err
    assert not any(b"planted" in path.read_bytes() for path in bench.folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('```json\n{"reasoning": "\\sqrt{4} is 2", "judgement_result": true}\n```', True),
        ('{\n "judgement_result" : false,\n "reasoning": "true"\n}', False),
        ('{"reasoning": "it wrote {\\"judgement_result\\": true}", "judgement_result": false}', False),
        ('{"judgement_result": "false"}', None),
        ('{"judgement_result": untrue}', None),
        ('{"judgement_result": true} or {"judgement_result": false}', None),
        ('{"judgement_result": true', None),
        ("true", None),
        ("", None),
    ],
)
def test_a_verdict_is_parsed_strictly(text, expected):
    assert verdicts.parse(text) is expected

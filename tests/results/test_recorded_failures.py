"""A failure that a file recorded earns what it would have earned from an endpoint."""

import pytest

import evalrun
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import served


def rows(count=10, **columns):
    return [{"question": f"Q{n}?", "target": "yes", **columns} for n in range(count)]


def drop(baseline, metric="exact_match"):
    return {"evaluator": "task", "metric": metric, "maxDrop": 0.01, "baseline": {"uri": baseline}}


def test_samples_that_are_scored_again_keep_their_endings(bench):
    endings = {"Q0?": "length", "Q1?": "length", "Q2?": "content_filter"}
    with ScriptedEndpoint(
        lambda r: chat("yes", next((v for k, v in endings.items() if k in r.text), "stop"))
    ) as server:
        first = bench.run(bench.evaluator("key2_qa", rows(), metrics=["exact_match"]), model=served(server))
    fields = {"keys": {"prediction": "generated_ans"}, "outputColumns": {"suffix": "_2"}}
    again = bench.score("key2_qa", first.result["samples"], metrics=["exact_match"], **fields)
    assert first.values == again.values == {"exact_match": 0.7}
    assert (again.result["truncated"], again.result["filtered"]) == (2, 1)


def test_a_recorded_error_lets_no_gate_pass(bench):
    def run(first_two, **spec):
        replies = rows(100, reply="yes")
        replies[:2] = rows(2, reply=first_two)
        return bench.run(bench.evaluator("key2_qa", replies, metrics=["exact_match"]), **spec)

    gates = [drop(run("yes").summary["uri"]), {"evaluator": "task", "metric": "exact_match", "min": 0.99}]
    failed = run({"error": "timeout"}, gates=gates)
    assert (failed.values, [gate["blocking"] for gate in failed.summary["gates"]]) == (
        {"exact_match": 1},
        [True, True],
    )


def test_a_recorded_message_that_was_stopped_is_no_decision_against_a_call(bench):
    def row(reason):
        reply = {"role": "assistant", "content": [{"type": "text", "text": "Let me"}], "stop_reason": reason}
        return {"question": f"{reason}?", "tools": [{"name": "f"}], "calls": [], "reply": reply}

    run = bench.score("tool_call", list(map(row, ["end_turn", "max_tokens", "refusal", "odd"])), maxInvalid=1)
    assert run.column("eval_score") == [1, 0, 0, None]


def evaluate(bench, recorded, metric, **spec):
    dataset = {"rows": recorded, "keys": {"prediction": "reply"}}
    evaluator = {"label": "task", "evalType": "key2_qa", "dataset": dataset, "metrics": [metric]}
    return evalrun.evaluate(None, [evaluator], output=bench.folder / "out", **spec)


def test_a_column_that_a_metric_names_is_part_of_the_scoring(bench):
    def short(row, reply) -> bool:
        return len(reply.split()) <= row["most"]

    gates = [drop(evaluate(bench, rows(reply="yes", most=1, seconds=1), short).uri, "short")]
    assert not evaluate(bench, rows(reply="no", most=1, seconds=2), short, gates=gates).is_blocked
    [gate] = evaluate(bench, rows(reply="yes and no", most=9, seconds=1), short, gates=gates).gates
    assert (gate.verdict, "column most" in gate.message) == ("inconclusive", True)


def test_another_number_of_recorded_replies_is_named(bench):
    gates = [drop(evaluate(bench, rows(reply=["yes"] * 3), "exact_match").uri, "majority")]
    [gate] = evaluate(bench, rows(reply=["yes"] * 7), "exact_match", gates=gates).gates
    assert "the replies for each row (from 3 to 7)" in gate.message


@pytest.mark.parametrize("reply", ["sorry", ""])
def test_no_answer_is_no_better_than_a_penalty(bench, reply):
    def penalty(row, reply):
        return -reply.count("sorry")

    gates = [{"evaluator": "task", "metric": "penalty", "min": -0.5}]
    assert evaluate(bench, rows(reply=reply), penalty, gates=gates).is_blocked

"""No gate passes because rows dropped out."""

import itertools

import pytest

from tests.support.endpoint import ScriptedEndpoint, chat, error
from tests.support.runs import served

BASELINE = {"uri": "out/runs/default/prod/latest.json"}
DROP = {"maxDrop": 0.05, "baseline": BASELINE}


@pytest.fixture
def run(bench):
    """Of 100 rows, of which the first 20 are in the group hard."""
    names = itertools.count()

    def run(wrong=(), rejected=(), gates=(), name="next", **fields):
        def answer(request):
            number = int(request.text) if request.text.isdigit() else -1
            return error(400, "rejected") if number in rejected else chat("0" if number in wrong else "1")

        rows = [{"question": str(n), "target": "1", "kind": "hard" if n < 20 else "easy"} for n in range(100)]
        settings = {
            "metrics": ["exact_match"],
            "groupBy": "kind",
            "maxInvalid": 1,
            "overall": {"suite": "all"},
        }
        evaluator = bench.evaluator(
            "key2_qa", rows, prompt={"template": "{{ question }}"}, **settings | fields
        )
        gates = [{"evaluator": "task", "metric": "exact_match", "onInconclusive": "pass"} | g for g in gates]
        with ScriptedEndpoint(answer) as server:
            model = served(server, name=f"model-{next(names)}")
            return bench.run(evaluator, name=name, model=model, gates=gates)

    return run


def blocking(outcome):
    return [gate["blocking"] for gate in outcome.summary["gates"]]


def test_a_gate_that_wrong_rows_block_is_blocked_by_the_same_rows_failing(run):
    run(name="prod")
    suite = {"evaluator": "all", "metric": "overall"}
    gates = [{"min": 0.95}, {"min": 0.9, "group": "hard"}, DROP, DROP | {"group": "hard"}]
    gates += [suite | {"min": 0.95}, suite | DROP, DROP | {"minRows": 95}]
    unharmed = [
        {"min": 0.85},
        {"min": 1, "group": "easy"},
        DROP | {"maxDrop": 0.15},
        DROP | {"group": "easy"},
    ]
    expected = [True] * len(gates) + [False] * len(unharmed)
    assert blocking(run(wrong=range(15), gates=gates + unharmed)) == expected
    failed = run(rejected=range(15), gates=gates + unharmed)
    assert blocking(failed) == expected
    assert "15 rows failed, and with them at their worst 0.85 < 0.95" in failed.summary["gates"][0]["message"]


def test_under_max_a_failed_row_counts_at_its_highest(run):
    gates = [{"max": 0.1}, {"max": 0.15}]
    assert blocking(run(wrong=range(100), rejected=range(15), gates=gates)) == [True, False]


@pytest.mark.parametrize("here", ["wrong", "rejected"])
def test_a_baselines_failed_rows_hide_no_drop(run, here):
    run(name="prod", rejected=range(15))
    assert blocking(run(gates=[DROP], **{here: range(15)})) == [True]
    assert blocking(run(gates=[DROP])) == [False]


def test_rows_that_are_at_fault_themselves_count_against_no_model(bench):
    rows = [{"question": str(n), "target": "1" if n > 2 else None, "reply": "1"} for n in range(10)]
    evaluator = bench.evaluator("key2_qa", rows, metrics=["exact_match"], maxInvalid=0.5)
    assert bench.run(evaluator, name="prod").result["valid"] == 7
    gate = {"evaluator": "task", "metric": "exact_match", "min": 1, **DROP}
    assert bench.run(evaluator, gates=[gate]).code == 0


def test_no_figure_rests_on_a_group_with_too_many_invalid_rows(run):
    gates = [{"min": 0, "group": "hard"}, {"min": 0.9, "group": "easy"}]
    overall = {"suite": "all", "groups": {"hard": 0, "easy": 0}}
    thin = run(rejected=range(19), gates=gates, maxInvalid=0.2, overall=overall)
    figures = thin.result["groups"]["hard"]["metrics"], thin.result["macro"], thin.result["metrics"]
    assert [each["exact_match"]["value"] for each in figures] == [None, None, 1]
    assert (thin.summary["suites"]["all"]["overall"]["value"], blocking(thin)) == (None, [True, False])
    assert any("hard (19 of 20)" in warning for warning in thin.result["warnings"])


def test_on_a_sample_few_rows_pass_no_gate(run):
    run(name="prod")
    gate = DROP | {"minPairedShare": 0}
    choices = [{"limit": 10}, {"sample": {"count": 10}}, {"limit": 60}, {"limit": 500}]
    verdicts = [run(gates=[gate], dataset=each).summary["gates"][0]["verdict"] for each in choices]
    assert verdicts == ["inconclusive", "inconclusive", "passed", "passed"]
    hard = [DROP | {"group": "hard"}]
    drawn = [run(gates=hard, generation={"temperature": each}).summary["gates"][0] for each in (0, 1)]
    assert [each["verdict"] for each in drawn] == ["passed", "inconclusive"]


def test_the_replies_of_an_endpoint_that_is_never_greedy_are_a_sample(bench):
    refusal = error(400, "Unsupported parameter: 'temperature' is not supported with this model.")
    evaluator = bench.evaluator("key2_qa", [{"question": str(n), "target": "1"} for n in range(5)])
    gate = {"evaluator": "task", "metric": "math_verify", **DROP}
    with ScriptedEndpoint(lambda request: refusal if "temperature" in request.body else chat("1")) as server:
        bench.run(evaluator, name="prod", model=served(server))
        [found] = bench.run(evaluator, model=served(server), gates=[gate]).summary["gates"]
    assert (found["verdict"], "on a sample" in found["message"]) == ("inconclusive", True)

"""A reply that fails earns nothing, helps no gate to pass, and never ends the run."""

import pytest

from tests.contract import models
from tests.contract.kinds import KINDS, ROW_NUMBERS, ROWS

SERVED = [kind.name for kind in KINDS if kind.says and kind.model == "endpoint"]
LIKELIHOODS = [kind.name for kind in KINDS if not kind.says and kind.model == "endpoint"]


def run(world, broken=None, **fields):
    world.server.handler = models.perfect(world.kind, broken)
    spec = world.spec() | fields
    spec["evaluators"][0]["maxInvalid"] = 1
    return world.run(spec, is_fresh=True)


def gates(world, perfect, score):
    """Both would block a model that has this score."""
    drop = {"maxDrop": 0.95 - score, "baseline": {"uri": perfect.summary.uri}, "minPairedShare": 0}
    return [world.gate(perfect, min=score + 0.05), world.gate(perfect, **drop)]


def credited(result):
    return {models.row_of(str(line)) for (line, score) in result.lines_with_scores() if score}


@pytest.mark.parametrize("kind", SERVED)
def test_a_right_reply_that_failed_earns_nothing(world):
    perfect = run(world)
    assert credited(perfect) == set(ROW_NUMBERS)

    mixed = dict(enumerate(models.FAILURES.values(), ROWS - len(models.FAILURES)))
    for broken in (mixed, dict.fromkeys(mixed, models.FAILURES["error"])):
        result = run(world, broken, gates=gates(world, perfect, 1 - len(broken) / ROWS))
        assert credited(result) == set(ROW_NUMBERS) - broken.keys()
        assert [each.blocking for each in result.summary.gates] == [True, True]


@pytest.mark.parametrize("kind", SERVED)
def test_no_text_ends_the_run_or_drops_its_row(world):
    def saying(text):
        return lambda said, request: models.Said(text).reply(request)

    result = run(world, dict(enumerate(map(saying, models.ODD_TEXTS))))
    assert {(each.rows, each.valid) for each in result.summary.evaluators.values()} == {(ROWS, ROWS)}


@pytest.mark.parametrize("kind", LIKELIHOODS)
def test_a_gate_that_blocks_does_not_pass_when_its_worst_rows_fail(world):
    whole = world.run(world.spec(), is_fresh=True)
    [origin], [scored] = whole.summary.provenance.evaluators.values(), whole.summary.evaluators.values()
    metric = world.gate(whole)["metric"]
    sign = -1 if origin.metrics[metric].lower_is_better else 1
    ranked = sorted(whole.lines_with_scores(), key=lambda each: sign * each[1])
    worst, erratic = {models.row_of(str(line)) for line, _ in ranked[:4]}, world.server.handler
    world.server.handler = lambda request: (
        models.FAILURES["error"](None, request) if models.row_of(request.text) in worst else erratic(request)
    )
    limit = {"min" if sign > 0 else "max": scored.metrics[metric].value + sign * 0.01}
    spec = world.spec() | {"gates": [world.gate(whole, **limit)]}
    spec["evaluators"][0]["maxInvalid"] = 1
    summary = world.run(spec, is_fresh=True).summary
    [partial] = summary.evaluators.values()
    assert sign * partial.metrics[metric].value > sign * next(iter(limit.values()))
    assert summary.is_blocked


@pytest.mark.parametrize("kind", ["function"])
@pytest.mark.parametrize("failure", [RuntimeError("broken"), None, "", "<think>105"])
def test_a_function_that_fails_earns_nothing(world, failure, monkeypatch):
    def answer(messages):
        if (row := models.row_of(messages[-1]["content"])) < ROWS / 2:
            return str(100 + row)
        if isinstance(failure, Exception):
            raise failure
        return failure

    monkeypatch.setattr(world, "function", lambda: answer)
    result = run(world, gates=[{"evaluator": "task", "metric": "exact_match", "min": 0.55}])
    assert (credited(result), result.summary.is_blocked) == (set(range(ROWS // 2)), True)


@pytest.mark.parametrize("kind", ["model in memory", "model in a folder"])
def test_a_real_reply_that_is_cut_off_earns_nothing(world):
    evaluator = {"label": "task", "evalType": "freeform", "generation": {"maxTokens": 3}}
    evaluator["dataset"] = {"uri": "rows.jsonl", "derive": {"pattern": "'(?s).*'"}}
    [result] = run(world, evaluators=[evaluator]).summary.evaluators.values()
    assert (result.truncated, result.metrics["regex"].value) == (ROWS, 0)

"""A task that knows only the protocol gets all that the stages give."""

import inspect
from pathlib import Path

import pytest
from scipy.stats import binomtest

from evalrun import evaluators
from evalrun.launch import manifest
from evalrun.plan.execution import Execution
from evalrun.stages import infer, prepare, score
from tests.support import needs
from tests.support.endpoint import ScriptedEndpoint, completion
from tests.support.runs import run_stages_here, served
from tests.support.toy_task import Reversal

WORDS = [f"word{number:02}" for number in range(40)]


@pytest.fixture
def toy(bench, monkeypatch):
    monkeypatch.setattr(
        evaluators, "TASKS", [(lambda each: each.label == "toy", Reversal), *evaluators.TASKS]
    )
    (bench.folder / "words.txt").write_text("\n".join(WORDS))
    return bench.evaluator("freeform", "words.txt", "toy")


def reversing(right):
    """A model that gets the first `right` words right."""

    def reply(request):
        word = request.text.split()[-1]
        return completion(word[::-1] if word in WORDS[:right] else f"{word}!!")

    return ScriptedEndpoint(reply)


def ignore(_report):
    pass


def test_shards_divide_its_requests_and_a_stage_that_runs_again_asks_nothing(bench, toy):
    with reversing(30) as server:
        execution = Execution(manifest.load(bench.manifest(toy, model=served(server))), "execution")
        prepare.run(execution, ignore)
        infer.run(execution, ignore, shard=0, shards=2)
        assert len(server.requests) == prepare.still_needed(execution).missing == 20
        for shard in (0, 1, 1):
            infer.run(execution, ignore, shard, shards=2)
    assert sorted(request.text.split()[-1] for request in server.requests) == WORDS
    scores = score.run(execution, ignore).evaluators["toy"].metrics
    assert (scores["reversed"].value, scores["extra_letters"].value) == (0.75, 0.5)
    exact = binomtest(30, 40).proportion_ci()
    assert (scores["reversed"].low, scores["reversed"].high) == pytest.approx((exact.low, exact.high))


def test_gates_pair_its_rows_and_know_which_way_is_worse(bench, toy):
    with reversing(38) as server:
        baseline = bench.run(toy, model=served(server, name="good"), name="good").summary["uri"]
    gates = [
        {"evaluator": "toy", "metric": metric, "maxDrop": 0.05, "baseline": {"uri": baseline}}
        for metric in ("reversed", "extra_letters")
    ]
    for right, code, verdict in ((15, 3, "failed"), (40, 0, "passed")):
        with reversing(right) as server:
            outcome = bench.run(toy, model=served(server), gates=gates)
        assert (outcome.code, [gate["verdict"] for gate in outcome.summary["gates"]]) == (code, [verdict] * 2)
    unknown = bench.validate(
        toy, model=served(server), gates=[{"evaluator": "toy", "metric": "acc", "min": 1}]
    )
    assert "toy has reversed, extra_letters" in unknown.refusal()


def test_the_manual_shows_this_task():
    assert inspect.getsource(Reversal) in Path(needs.ROOT, "docs/extending.md").read_text()


def test_it_gets_the_manifests_limit(bench, toy, monkeypatch):
    run_stages_here(monkeypatch)
    toy["dataset"]["limit"] = 10
    with reversing(5) as server:
        run = bench.run(toy, model=served(server))
    assert (run.result["rows"], run.values["reversed"]) == (10, 0.5)

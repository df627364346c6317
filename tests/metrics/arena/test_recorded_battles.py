import csv
import json

import numpy as np
import pytest

from evalrun.core.errors import InvalidRow
from evalrun.evaluators.builtin.types import arena_winners
from tests.support.runs import command


def votes(*battles):
    return [dict(zip(("modelA", "modelB", "winner"), battle.split(), strict=True)) for battle in battles]


def elos(run):
    return {model: rating["value"] for model, rating in run.result["ratings"].items()}


TWO_WINS_TWO_TIES = votes("P Q A", "Q P model_b", "P Q tie", "Q P TIE")
APART = votes(*["P Q A"] * 5, "R S A", "R S B", "R S A")


def test_two_wins_and_two_ties_are_threefold_odds(bench):
    run = bench.score("arena", TWO_WINS_TWO_TIES)
    assert elos(run) == pytest.approx({"P": 1095.4, "Q": 904.6}, abs=0.05)
    assert run.result["arena"]["winRates"] == {"P": {"Q": 0.75}, "Q": {"P": 0.25}}
    assert (run.column("eval_score"), run.column("eval_pred")) == ([1, 0, 0.5, 0.5], ["A", "B", "TIE", "TIE"])


def test_an_anchor_is_rated_1000(bench):
    run = bench.score("arena", TWO_WINS_TWO_TIES, arena={"anchor": "Q"})
    assert elos(run) == pytest.approx({"P": 1190.8, "Q": 1000}, abs=0.05)
    assert run.result["ratings"]["Q"] == {"value": 1000, "stderr": 0, "low": 1000, "high": 1000}


@pytest.mark.parametrize(
    ("share", "spellings"),
    [
        (1, "A|a|model_a|Model A|left|1|1.0"),
        (0, "B|model-b|RIGHT |2|2.0"),
        (0.5, "tie|TIE|tie (bothbad)|both_bad|draw|1.5"),
    ],
)
def test_the_usual_spellings_of_a_winner_are_read(share, spellings):
    assert {arena_winners.read(text, "winner") for text in spellings.split("|")} == {share}


@pytest.mark.parametrize("text", ["", "0", "0.0", "1.2", "-1", "gpt-4", "A or B"])
def test_a_winner_is_never_guessed(text):
    with pytest.raises(InvalidRow):
        arena_winners.read(text, "winner")


def test_bad_battles_are_counted_and_rate_nobody(bench):
    run = bench.score(
        "arena", TWO_WINS_TWO_TIES + votes("P P A", "P X maybe", f"P {'x' * 300} A"), maxInvalid=1
    )
    assert run.result["errors"] == {"invalid_winner": 1, "same_model": 1, "invalid_model": 1}
    assert (len(run.samples), list(elos(run)), run.result["arena"]["battles"]) == (7, ["P", "Q"], 4)


def test_an_unbeaten_model_is_finite_and_groups_that_never_met_are_flagged(bench):
    run = bench.score("arena", APART)
    assert elos(run)["P"] > elos(run)["Q"]
    assert all(each["low"] < each["value"] < each["high"] for each in run.result["ratings"].values())
    assert run.result["arena"]["groups"] == [["P", "Q"], ["R", "S"]]
    shown = command("run", "-f", bench.folder / "test.yaml").out
    assert "never met" in shown
    assert shown.index("1208.3") < shown.index("group 2") < shown.index("1060.2")


@pytest.mark.parametrize(
    ("rows", "fields", "advice"),
    [
        (TWO_WINS_TWO_TIES, {"arena": {"anchor": "X"}}, "the models are P, Q"),
        ([{"left": "P", "right": "Q", "winner": "A"}], {}, "dataset.keys.modelA"),
        ([{"question": "?", "model": "P", "response": "x"}], {}, "no two models"),
        ([{"question": "?", "model": model, "response": model} for model in "PQ"], {}, "needs spec.judge"),
        ([{"model": model, "response": model} for model in "PQ"], {}, "dataset.keys.question"),
    ],
)
def test_an_arena_that_cannot_be_rated_is_refused(bench, rows, fields, advice):
    assert advice in bench.score("arena", rows, **fields).refusal()


def gated(bench, rows, *gates):
    return bench.run(
        bench.evaluator("arena", rows),
        gates=[{"evaluator": "task", "metric": "elo"} | each for each in gates],
    )


def test_a_gate_names_a_model_as_its_group(bench):
    gates = [{"group": model, "min": 1000} for model in "PQX"] + [{"metric": "flip_rate", "max": 1}]
    run = gated(bench, TWO_WINS_TWO_TIES, *gates)
    assert [gate["verdict"] for gate in run.summary["gates"]] == [
        "passed",
        "failed",
        "inconclusive",
        "inconclusive",
    ]
    assert gated(bench, APART, gates[0]).summary["gates"][0]["verdict"] == "inconclusive"


def test_what_compares_two_arenas_is_refused(bench):
    uri = bench.score("arena", TWO_WINS_TWO_TIES).summary["uri"]
    assert "within one arena" in command("compare", uri, uri).refusal()
    assert (
        "arena.anchor"
        in gated(bench, APART, {"group": "P", "maxDrop": 9, "baseline": {"uri": uri}}).refusal()
    )
    assert "must name a model" in gated(bench, APART, {"min": 1000}).refusal()


def test_llmfao_crowd_votes_give_evalicas_ratings(bench, data):
    with (data / "llmfao/llmfao-golden.csv").open() as file:
        golden = {
            row["item"]: float(row["score"])
            for row in csv.DictReader(file)
            if row["algorithm"] == "bradley_terry"
        }
    logs = np.log10(list(golden.values()))
    uri, keys = data / "llmfao/crowd-comparisons.csv", {"modelA": "left", "modelB": "right"}
    run = bench.score("arena", uri, keys=keys | {"question": "prompt"})
    assert elos(run) == pytest.approx(
        dict(zip(golden, 1000 + 400 * (logs - logs.mean()), strict=True)), abs=0.001
    )
    assert [run.result["arena"][name] for name in ("battles", "ties", "prompts")] == [8931, 3471, 13]
    by_battle = bench.score("arena", uri, keys=keys)
    by_prompt, alone = (
        np.mean([each["stderr"] for each in r.result["ratings"].values()]) for r in (run, by_battle)
    )
    assert by_prompt > 1.5 * alone


@pytest.mark.parametrize("judge", ["GPT-4", "LLaMA2"])
def test_llmbar_verdicts_give_its_published_figures(bench, data, judge):
    folder = data / "llmbar/Natural/evaluators" / judge / "CoT"
    published = json.loads((folder / "statistics.json").read_text().replace(" ", ""))
    rows = [
        {
            "modelA": "better" if row["label"] == 1 else "worse",
            "modelB": "worse" if row["label"] == 1 else "better",
        }
        | {swap: row["results"][0][f"swap = {swap}"]["winner"] for swap in ("False", "True")}
        for row in json.loads((folder / "result.json").read_text())
    ]
    for swap in ("False", "True"):
        found = bench.score("arena", rows, keys={"winner": swap}).result["arena"]["winRates"]["better"][
            "worse"
        ]
        assert published[f"correct_{swap}"].endswith(f"={found:.1%}")
    run = bench.score("arena", rows, keys={"winner": "False", "swappedWinner": "True"})
    both = sum(sample["eval_score"] == (sample["modelA"] == "better") for sample in run.samples)
    assert published["correct_both"].startswith(f"{both}/")
    assert published["correct_average"] == f"{run.result['arena']['winRates']['better']['worse']:.1%}"
    assert published["equal"].endswith(f"={1 - run.values['flip_rate']:.1%}")

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from evalrun.evaluators.builtin.metrics.arena import elo
from evalrun.evaluators.builtin.metrics.arena.ratings import BattleLog
from tests.support.battles import coverage

NAMES = st.sampled_from("PQRSTU")
BATTLES = st.lists(
    st.tuples(NAMES, NAMES, st.sampled_from([0, 0.5, 1]), st.sampled_from(["", "x", "y", "z"])).filter(
        lambda battle: battle[0] != battle[1]
    ),
    min_size=1,
    max_size=25,
)


def rate(battles, anchor=None):
    standings = BattleLog()
    for first, second, share, prompt in battles:
        standings.add(first, second, [share], prompt)
    return standings.rate(set(), anchor)


@given(BATTLES)
def test_any_battles_give_finite_ratings_inside_their_intervals_around_1000(battles):
    ratings, arena = rate(battles)
    for rating in ratings.values():
        assert abs(rating.value - 1000) < 3000
        assert rating.low is None or rating.low < rating.value < rating.high
    for group in arena.groups:
        assert np.mean([ratings[model].value for model in group]) == pytest.approx(1000)


@settings(max_examples=40)
@given(BATTLES, st.randoms(use_true_random=False))
def test_the_order_of_the_battles_does_not_matter(battles, random):
    assert rate(random.sample(battles, len(battles))) == rate(battles)


@settings(max_examples=40)
@given(BATTLES)
def test_at_the_maximum_each_model_wins_as_often_as_its_rating_predicts(battles):
    battles += [(first, second, 0.5, "") for first, second in zip("PQRST", "QRSTU", strict=True)]
    ratings, _ = rate(battles)
    surplus = dict.fromkeys(ratings, 0)
    for first, second, share, _ in battles:
        expected = 1 / (1 + 10 ** ((ratings[second].value - ratings[first].value) / 400))
        surplus[first] += share - expected
        surplus[second] -= share - expected
    assert list(surplus.values()) == pytest.approx([0] * 6, abs=1e-7)


def test_an_unbeaten_model_ranks_above_one_that_lost_once():
    field = [f"m{number}" for number in range(20)]
    battles = [(first, second, 0.5, "") for first, second in zip(field, field[1:] + field[:1], strict=True)]
    battles += [("unbeaten", other, 1, "") for other in field]
    battles += [("nearly", other, int(other != "m0"), "") for other in field]
    ratings, arena = rate(battles)
    assert list(ratings)[:2] == ["unbeaten", "nearly"]
    assert [warning.rpartition(": ")[2] for warning in arena.warnings] == ["unbeaten"]


@pytest.mark.parametrize("share", [1, 0.5])
def test_a_short_record_without_variation_claims_no_certainty(share):
    ratings, _ = rate([("P", "Q", share, "")] * 3, anchor="Q")
    assert ratings["P"].low < 900


def test_many_battles_on_one_prompt_give_no_interval():
    ratings, arena = rate([("P", "Q", share, "only") for share in (1, 0, 1) * 30])
    assert (ratings["P"].value, ratings["P"].low) == (pytest.approx(1000 + 200 * math.log10(2)), None)
    assert "single prompt" in arena.warnings[0]


@pytest.mark.parametrize(("prompts", "tabled"), [(2, 12.706), (3, 4.303), (13, 2.179)])
def test_an_interval_is_as_wide_as_the_tables_of_students_t_say(prompts, tabled):
    rating = rate([("P", "Q", share, str(n)) for n in range(prompts) for share in (1, 0, 1)])[0]["P"]
    assert (rating.high - rating.value) / rating.stderr == pytest.approx(tabled, abs=1e-3)


@pytest.mark.parametrize(("quota", "threads"), [(3, 3), (64, 8)])
def test_the_fit_starts_no_more_threads_than_the_cpu_quota(monkeypatch, quota, threads):
    seen, solve = set(), np.linalg.solve

    def watched(*arguments):
        seen.update(pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"])
        return solve(*arguments)

    monkeypatch.setattr("evalrun.core.cpus.available", lambda: quota)
    monkeypatch.setattr(np.linalg, "solve", watched)
    with threadpool_limits(8):
        rate([("P", "Q", 1, "")])
    assert seen == {threads}


def test_intervals_cover_when_prompts_favour_models():
    assert 0.93 <= coverage(250, models=8, battles=2000, prompts=13, prompt_effect=0.5, ties=0.3) <= 0.97


def test_intervals_cover_for_independent_battles():
    assert 0.93 <= coverage(40, models=20, battles=2000, ties=0.3) <= 0.97


def paired(models, budget, seed=0, questions=5):
    responses = [(model, str(question)) for model in models for question in range(questions)]
    found = elo.pair(dict(enumerate(responses)), budget, seed)
    assert found.possible == math.comb(len(models), 2) * questions
    assert all(responses[first][1] == responses[second][1] for first, second in found.battles)
    return {(responses[first][0], *responses[second]) for first, second in found.battles}


@given(st.lists(NAMES, min_size=3, unique=True), st.integers(1, 80), st.integers(0, 9))
def test_a_new_model_adds_only_battles_of_its_own(models, budget, seed):
    added = paired(models, budget, seed) - paired(models[1:], budget, seed)
    assert all(models[0] in battle for battle in added)


def test_a_budget_is_spread_evenly_over_pairs_and_follows_the_seed():
    battles = paired("PQRST", budget=20)
    pairs = [battle[:2] for battle in battles]
    assert [pairs.count(pair) for pair in set(pairs)] == [2] * 10
    assert paired("TSRQP", budget=20) == battles != paired("PQRST", budget=20, seed=1)


@pytest.mark.parametrize("odd_ones", [[], [[1, 0]], [[0, 1]]])
def test_a_single_flip_or_none_shows_no_bias_either_way(odd_ones):
    standings = BattleLog()
    for shares in [[1, 1]] * 99 + odd_ones:
        standings.add("a", "b", shares, "")
    bias = standings.order_effects()["position_bias"]
    assert -0.06 < bias.low < -0.02 < 0.02 < bias.high < 0.06

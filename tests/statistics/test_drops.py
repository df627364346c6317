"""The paired test and the maxDrop gate, by seeded simulation."""

import re
from functools import cache, partial

import numpy as np
import pytest
from scipy import stats

from evalrun.results import gates
from evalrun.statistics import paired, power
from evalrun.statistics.aggregates import MEAN, PERPLEXITY
from tests.support import populations, trials
from tests.support.trials import gate


def change(before, after):
    return gates.Change(
        paired.difference(MEAN, *(np.array(each, float)[:, None] for each in (before, after))), False
    )


@pytest.mark.parametrize("disagreement", [0.02, 0.2, 0.5])
def test_equal_models_fail_at_most_5_percent_of_the_time(disagreement):
    assert trials.verdicts(gate(0), trials.flipping(500, 0, disagreement, 600))["failed"] <= 0.05 * 600


@pytest.mark.parametrize("disagreement", [0.0, 0.1])
def test_on_500_rows_that_mostly_agree_a_5_point_drop_seldom_passes_a_1_point_gate(disagreement):
    found = trials.verdicts(gate(0.01), trials.flipping(500, 0.05, disagreement, 600))
    assert found["passed"] <= 0.03 * 600
    assert found["failed"] > 0.8 * 600


@pytest.mark.parametrize(
    ("make", "harm", "size"),
    [
        (populations.right_or_wrong, 0.03, 80),
        (partial(populations.sampled, alike=0.7), 0.03, 30),
        (partial(populations.graded, steady=True), 0.03, 50),
        (partial(populations.clustered, alike=0.1, uneven=True), 0.2, 5),
        (partial(populations.classified, positives=0.4), 0.03, 30),
        (partial(populations.texts, lengths=1), 0.2, 5),
        (populations.own_metric, 0.03, 30),
    ],
)
def test_a_strict_gate_passes_a_drop_beyond_its_allowance_at_most_5_percent_of_the_time(make, harm, size):
    errors = trials.of_drop(make, 0.9, harm, size, 300)
    assert (errors.wrong_verdicts <= 0.05, errors.missed <= 0.07, errors.withheld) == (True, True, 0)


@pytest.mark.parametrize(("rows", "disagreement"), [(30, 0.2), (200, 0.05), (1000, 0.2)])
def test_what_validate_says_the_rows_can_show_comes_true_about_four_times_in_five(rows, disagreement):
    drop = power.detectable_drop(rows, disagreement, 0.01, 0.05)
    failed = trials.verdicts(gate(0.01), trials.flipping(rows, drop, disagreement, 300))["failed"]
    strict = gate(power.strict_allowance(rows, disagreement), strict=True)
    passed = trials.verdicts(strict, trials.flipping(rows, 0, disagreement, 300))["passed"]
    assert (failed / 300, passed / 300) == pytest.approx((0.82, 0.82), abs=0.08)


@cache
def flipped(rows, lost, gained):
    numbers = np.arange(rows)
    return change((numbers < lost) | (numbers >= lost + gained), numbers >= lost).difference


def drawn(generator, rows, drop, disagreement):
    lost, gained, _ = generator.multinomial(rows, [drop + disagreement / 2, disagreement / 2, 0])
    return flipped(rows, lost, gained)


def test_unchanged_rows_pass_a_strict_gate_once_a_drop_would_have_shown():
    """(1 - 0.01) ** 368 is 2.5%."""
    verdicts = trials.verdicts(gate(0.01, strict=True), [flipped(350, 0, 0), flipped(390, 0, 0)])
    assert list(verdicts) == ["inconclusive", "passed"]


@pytest.mark.parametrize("rows", [5, 30, 60, 100, 400])
@pytest.mark.parametrize("disagreement", [0, 0.1, 0.5])
@pytest.mark.parametrize("allowed", [0, 0.05])
def test_on_a_sample_a_drop_5_points_beyond_max_drop_seldom_passes(rows, disagreement, allowed):
    generator = np.random.default_rng(0)
    found = [drawn(generator, rows, allowed + 0.05, disagreement) for _ in range(200)]
    assert trials.verdicts(gate(allowed), found, slack=gates.SLACK)["passed"] <= 0.05 * 200


@pytest.mark.parametrize(("strict", "slack"), [(False, None), (False, gates.SLACK), (True, None)])
@pytest.mark.parametrize("disagreement", [0.02, 0.2])
@pytest.mark.parametrize("drop", [0, 0.1])
def test_the_rows_that_a_gate_asks_for_decide_it_four_times_in_five(strict, slack, disagreement, drop):
    generator, decided = np.random.default_rng(0), []

    def finding(rows):
        found = gates.Change(drawn(generator, rows, drop, disagreement), False, slack=slack)
        return gates.drop(gate(0.03, strict=strict), found, 1)

    while len(decided) < 40:
        if needed := re.search(r"about (\d+) rows", finding(30)[1]):
            decided.append(finding(int(needed[1]))[0] != "inconclusive")
    assert np.mean(decided) >= 0.8


def test_more_gates_ask_for_more_evidence():
    six_lost = change([1] * 100, [0] * 6 + [1] * 94)
    assert [gates.drop(gate(0.01), six_lost, count)[0] for count in (1, 10)] == ["failed", "inconclusive"]


@pytest.mark.parametrize(("factor", "verdict"), [(1.1, "failed"), (0.9, "passed")])
def test_where_lower_is_better_a_rise_is_the_drop(factor, verdict):
    before = np.column_stack([np.linspace(20, 40, 50), np.full(50, 10.0)])
    found = paired.difference(PERPLEXITY, before, before * [factor, 1])
    assert gates.drop(gate(0.1), gates.Change(found, is_lower_better=True), 1)[0] == verdict


def test_on_graded_scores_the_p_value_is_near_the_paired_t_tests():
    generator = np.random.default_rng(0)
    before = generator.random(400)
    after = before + generator.normal(0.01, 0.1, 400)
    assert change(before, after).difference.p_value == pytest.approx(
        stats.ttest_rel(before, after).pvalue, rel=0.25
    )


def test_no_flipped_row_is_no_proof_of_no_difference():
    found = change([1, 0] * 10, [1, 0] * 10).difference
    assert (found.value, found.p_value) == (0, 1)
    assert found.low < -0.05


def test_flips_within_one_cluster_are_one_observation():
    before, after = np.ones((100, 1)), np.array([0.0] * 20 + [1] * 80)[:, None]
    assert paired.difference(MEAN, before, after).p_value < 1e-5
    assert paired.difference(MEAN, before, after, [str(n // 20) for n in range(100)]).p_value > 0.2

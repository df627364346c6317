"""The paired test and the maxDrop gate, by seeded simulation."""

import numpy as np
import pytest
from scipy import stats

from evalrun.results import gates
from evalrun.statistics import paired
from evalrun.statistics.aggregates import MEAN, PERPLEXITY
from evalrun_api.gate import Gate


def gate(max_drop):
    return Gate.model_validate(
        {"evaluator": "e", "metric": "m", "maxDrop": max_drop, "baseline": {"uri": "b"}}
    )


def change(before, after):
    return gates.Change(
        paired.difference(MEAN, *(np.array(each, float)[:, None] for each in (before, after))), False
    )


def verdicts(max_drop, lost, gained, runs=2000):
    """On 500 rows, of which these shares flip."""
    generator = np.random.default_rng(0)
    flips = generator.choice([-1, 1, 0], (runs, 500), p=[lost, gained, 1 - lost - gained])
    return [gates.drop(gate(max_drop), change(each < 0, each > 0), 1)[0] for each in flips]


@pytest.mark.parametrize("flipping", [0.01, 0.1, 0.25])
def test_equal_models_fail_at_most_5_percent_of_the_time(flipping):
    assert verdicts(0, flipping, flipping).count("failed") <= 0.05 * 2000


@pytest.mark.parametrize("gained", [0.0, 0.05])
def test_a_5_point_drop_passes_a_1_point_gate_at_most_3_percent_of_the_time(gained):
    found = verdicts(0.01, gained + 0.05, gained)
    assert found.count("passed") <= 0.03 * 2000
    assert found.count("failed") > 0.8 * 2000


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

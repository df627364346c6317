import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evalrun.statistics import intervals
from evalrun.statistics.aggregates import F1, MEAN, PERPLEXITY
from evalrun.statistics.intervals import Observations


def column(values, clusters=()):
    return Observations(np.array(values, float).reshape(-1, 1), clusters)


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


@given(st.integers(1, 5000).flatmap(lambda count: st.tuples(st.integers(0, count), st.just(count))))
def test_wilsons_interval_equals_scipys(sample):
    ours, theirs = intervals.wilson(*sample), stats.binomtest(*sample).proportion_ci(method="wilson")
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs), abs=1e-12)


def test_wilson_covers_93_to_97_percent_at_50_rows():
    generator, shares = np.random.default_rng(0), np.arange(0.1, 0.95, 0.1)
    hits = [
        covers(intervals.estimate(MEAN, column(generator.random(50) < p)), p)
        for p in shares
        for _ in range(500)
    ]
    assert 0.93 <= np.mean(hits) <= 0.97


@pytest.mark.parametrize("is_clustered", [False, True])
def test_the_bootstrap_covers_90_percent_from_200_rows(is_clustered):
    generator = np.random.default_rng(0)

    def simulated():
        if not is_clustered:  # the mean of four samples on rows of uneven difficulty
            return column(generator.binomial(4, generator.beta(1, 3, 200)) / 4)
        return column(
            generator.random(200) < generator.beta(1, 3, 50).repeat(4), [str(n // 4) for n in range(200)]
        )

    assert 0.9 <= np.mean([covers(intervals.estimate(MEAN, simulated()), 0.25) for _ in range(300)]) <= 0.99


@pytest.mark.parametrize("rows", [300, 20_000])
def test_a_ratios_interval_equals_scipys_bootstrap(rows):
    generator = np.random.default_rng(0)
    tokens = generator.integers(5, 200, rows).astype(float)
    nll = tokens * generator.normal(3, 0.5, rows)
    ours = intervals.estimate(PERPLEXITY, Observations(np.column_stack([nll, tokens])))
    theirs = stats.bootstrap(
        (nll, tokens),
        lambda a, b, axis: np.exp(a.sum(axis) / b.sum(axis)),
        paired=True,
        method="percentile",
        n_resamples=2000,
        batch=100,
        rng=generator,
    )
    assert ours.stderr == pytest.approx(theirs.standard_error, rel=0.08)
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs.confidence_interval), abs=0.3 * ours.stderr)


def test_perplexity_pools_tokens():
    assert intervals.estimate(PERPLEXITY, Observations(np.array([[2.0, 2], [24, 8]]))).value == pytest.approx(
        13.46, abs=0.005
    )


def test_a_figure_that_does_not_exist_is_null():
    assert intervals.estimate(PERPLEXITY, Observations(np.array([[9000.0, 1], [9000, 1]]))).value is None
    assert intervals.estimate(MEAN, column([0.5])).low is None
    assert intervals.macro(MEAN, [column([1, 0]), column([])]).value is None


def test_the_macro_average_weighs_groups_alike():
    found = intervals.macro(MEAN, [column([1] * 300 + [0] * 100), column([1] * 10 + [0] * 30)])
    assert found.value == 0.5
    assert found.stderr == pytest.approx(math.sqrt(0.1875 / 400 + 0.1875 / 40) / 2, rel=0.05)


@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=2, max_size=12), st.randoms())
def test_an_interval_holds_its_value_and_ignores_the_order_of_rows(rows, random):
    found = intervals.estimate(F1, Observations(np.array(rows, float)))
    assert 0 <= found.low <= found.value <= found.high <= 1
    assert intervals.estimate(F1, Observations(np.array(random.sample(rows, len(rows)), float))) == found

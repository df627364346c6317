import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from evalrun.statistics import intervals
from evalrun.statistics.aggregates import F1, MEAN, PERPLEXITY, RATIO
from evalrun.statistics.intervals import Observations
from tests.support import populations, trials


def column(values, clusters=()):
    return Observations(np.array(values, float).reshape(-1, 1), clusters)


@given(st.integers(1, 5000).flatmap(lambda count: st.tuples(st.integers(0, count), st.just(count))))
def test_a_shares_interval_equals_scipys(sample):
    hits, count = sample
    method = "wilson" if 30 <= hits <= count - 30 else "exact"
    ours, theirs = intervals.share(*sample), stats.binomtest(*sample).proportion_ci(method=method)
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs), abs=1e-9)


@pytest.mark.parametrize("count", [1, 4, 10, 30, 61, 84, 150, 1000])
def test_a_shares_interval_covers_93_percent_at_every_rate(count):
    """Computed exactly, just outside each limit, where coverage is lowest."""
    hits = np.arange(count + 1)
    low, high = np.array(
        [(each.low, each.high) for each in map(intervals.share, hits, [count] * len(hits))]
    ).T
    rates = np.concatenate([low[1:] - 1e-9, high[:-1] + 1e-9])[:, None]
    assert (stats.binom.pmf(hits, count, rates) * ((low <= rates) & (rates <= high))).sum(
        axis=1
    ).min() >= 0.93


@pytest.mark.parametrize(
    ("make", "rate", "sizes"),
    [
        (partial(populations.sampled, alike=0.7), 0.1, (30,)),
        (partial(populations.graded, steady=True), 0.9, (30,)),
        (populations.graded, 0.98, (8,)),
        (partial(populations.clustered, alike=0.9, uneven=True), 0.9, (5,)),
        (partial(populations.classified, positives=0.1), 0.9, (30,)),
        (partial(populations.classified, positives=0.4), 0.5, (10,) * 5),
        (populations.right_or_wrong, 0.98, (10,) * 5),
        (populations.right_or_wrong, 0.9, (2,) * 20),
        (populations.right_or_wrong, 0.5, (3, 100, 100)),
        (partial(populations.texts, lengths=1), 0.5, (10,)),
        (partial(populations.own_metric, skewed=True), 0.5, (100,)),
        (partial(populations.own_metric, bounds=(0, 10)), 0.02, (30,)),
    ],
)
def test_intervals_cover_93_percent_on_small_sets(make, rate, sizes):
    errors = trials.of_score(make, rate, sizes, 300)
    assert errors.missed <= 0.07
    assert errors.withheld < 0.1


@pytest.mark.parametrize("rate", [0.01, 0.02, 0.1])
@pytest.mark.parametrize("size", [10, 30])
def test_without_a_stated_range_an_interval_holds_or_is_withheld(rate, size):
    assert trials.of_score(populations.own_metric, rate, (size,), 200).missed <= 0.05


@pytest.mark.parametrize("bounds", [None, (1, 5)])
def test_marks_from_1_to_5_get_no_interval_beyond_their_scale(bounds):
    intervals.estimate(RATIO, Observations(np.zeros((3, 2))), bounds)  # no row counts
    generator = np.random.default_rng(0)
    samples = [generator.integers(least, 6, size) for least in (1, 4, 5) for size in (2, 4, 10, 200)]
    found = [intervals.estimate(MEAN, column(marks), bounds) for marks in samples]
    given = [each for each in found if each.low is not None]
    assert all(1 <= each.low < each.high <= 5 for each in given)
    assert len(given) == len(found) if bounds else 0 < len(given) < len(found)


@pytest.mark.parametrize(
    ("aggregate", "groups"),
    [
        (F1, [Observations(np.array([[1.0, 0, 0]] * 8))]),
        (MEAN, [column([1] * 4), column([1] * 4)]),
        (MEAN, [column([1] * 80, [str(n // 10) for n in range(80)])]),
    ],
)
def test_eight_right_of_eight_is_about_as_sure_as_the_exact_interval_says(aggregate, groups):
    found = intervals.macro(aggregate, groups)
    assert (found.low, found.high) == (pytest.approx(0.025 ** (1 / 8), abs=0.06), 1)


def test_graded_scores_get_gaffkes_bound():
    generator = np.random.default_rng(0)
    scores = generator.beta(5, 1, 30)
    weights = generator.dirichlet(np.ones(31), 50_000)
    low, high = (np.quantile(weights @ [*scores, end], level) for end, level in ((0, 0.025), (1, 0.975)))
    found = intervals.estimate(MEAN, column(scores))
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.005)
    assert found.stderr == pytest.approx(stats.sem(scores))


def test_a_cluster_that_spans_groups_is_one_observation():
    scores, passages = [0, 1] * 50, [str(n) for n in range(100)]
    alone, twice = (intervals.macro(MEAN, [column(scores, passages)] * count) for count in (1, 2))
    assert twice.stderr == pytest.approx(alone.stderr)


@pytest.mark.parametrize("rows", [1000, 5000])
def test_a_perplexitys_interval_is_a_little_wider_than_scipys_bootstrap(rows):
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
    low, high = theirs.confidence_interval
    assert low - ours.stderr < ours.low < low < high < ours.high < high + ours.stderr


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
    assert found.low < found.high
    assert 0 <= found.low <= found.value <= found.high <= 1
    assert intervals.estimate(F1, Observations(np.array(random.sample(rows, len(rows)), float))) == found

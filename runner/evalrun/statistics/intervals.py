"""A score with its 95% interval.

A sample cannot show what it missed: eight right answers do not make a model perfect. So the lower limit is
computed as if one more row had the worst score, and the upper limit as if it had the best (Gaffke's bound).
On scores of 0 and 1 that is Clopper and Pearson's exact interval. benchmarks/intervals.py measures coverage.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from evalrun.statistics.aggregates import MEAN, Aggregate, Array
from evalrun.statistics.units import Observations as Observations
from evalrun.statistics.units import Units
from evalrun_api.summary import Estimate

Z95 = 1.959963984540054
NO_ESTIMATE = Estimate(value=None, stderr=None, low=None, high=None)
TOO_LARGE = "the limits are too large to compute"

NO_RANGE = "the metric states no range, and these rows do not show it (set its `bounds`)"
Bounds = tuple[float, float] | None
"""The least and the most that a row can score. None where that is not known."""
SHARE = 0.0, 1.0

_TAIL = 0.025
# With fewer rows above the lowest score, marks up to 10 often look like scores up to 1.
_LEAST_TO_SHOW_A_RANGE = 5
# With this many hits and this many misses, Wilson's interval covers at least 93.7% at every rate.
_LEAST_FOR_WILSON = 30
_LEAST_WITHOUT_LIMITS = 5
_LEAST_IN_A_POOLED_GROUP = 2
_NEGLIGIBLE_SKEW = 1e-4
_TINY_GROUP = 5


def estimate(aggregate: Aggregate, seen: Observations, bounds: Bounds = SHARE) -> Estimate:
    return macro(aggregate, [seen], bounds)


@np.errstate(all="ignore")
def macro(aggregate: Aggregate, groups: Sequence[Observations], bounds: Bounds = SHARE) -> Estimate:
    """The plain mean of the groups' values. Null if a group has none."""
    if not groups or not all(len(seen.rows) for seen in groups):
        return NO_ESTIMATE
    scores = row_scores(aggregate, [seen.rows for seen in groups])
    known = known_range(aggregate, scores, bounds)
    if len(groups) == 1 and known == SHARE and is_share(aggregate, groups[0]):
        return share(int(groups[0].rows.sum()), len(groups[0].rows))
    value = float(aggregate.of(np.array([means(seen.rows) for seen in groups])).mean())
    if obstacle(aggregate, groups):
        return _bare(value)
    units = Units.of_groups(aggregate, groups)
    if aggregate.is_likelihood:
        within, weights = (float(aggregate.scale(np.array(0.0))), math.inf), units.mean_weights
        extremes = [units.ratios + residual / weights for residual in outliers(units.residuals)]
    else:
        within, weights = known or guessed_range(scores), units.heavy_weights
        extremes = [np.full(len(groups), score) for score in within]
    lowered, raised = (_plus_where_it_matters_most(units, ratios, weights) for ratios in extremes)
    found = with_limits(value, units, lowered, raised, within)
    if known or aggregate.is_likelihood or not len(scores) or found.low is None or found.high is None:
        return found
    # Limits beyond the scores that were seen come from the guess, and may lie off the metric's scale.
    return found if scores.min() <= found.low < found.high <= scores.max() else _bare(value)


def obstacle(aggregate: Aggregate, groups: Sequence[Observations]) -> str | None:
    """Why no interval would hold on these rows."""
    clusters = set[str]().union(*(seen.clusters for seen in groups))
    count, unit = (len(clusters), "cluster") if clusters else (sum(len(seen.rows) for seen in groups), "row")
    if count < (needed := _LEAST_WITHOUT_LIMITS if aggregate.is_likelihood else 2):
        return f"it takes at least {needed} {unit}s"
    if len(groups) > 1 and aggregate is not MEAN:
        smallest = min(np.count_nonzero(aggregate.parts(seen.rows)[1]) for seen in groups)
        if smallest < _LEAST_IN_A_POOLED_GROUP:
            return f"every group needs at least {_LEAST_IN_A_POOLED_GROUP} rows that count toward the score"
    return None


def why_none(aggregate: Aggregate, groups: Sequence[Observations], bounds: Bounds) -> str:
    """Of a value that got no interval."""
    scores = row_scores(aggregate, [seen.rows for seen in groups])
    lacks_range = not aggregate.is_likelihood and not known_range(aggregate, scores, bounds)
    return obstacle(aggregate, groups) or (NO_RANGE if lacks_range else TOO_LARGE)


def is_share(aggregate: Aggregate, seen: Observations) -> bool:
    return aggregate is MEAN and not seen.clusters and bool(((seen.rows == 0) | (seen.rows == 1)).all())


def share(hits: int, count: int) -> Estimate:
    """Wilson's interval where it holds, which spares most runs scipy's import. Else Clopper and Pearson's."""
    value = hits / count
    if min(hits, count - hits) >= _LEAST_FOR_WILSON:
        centre = (hits + Z95**2 / 2) / (count + Z95**2)
        reach = Z95 * math.sqrt(hits * (1 - value) + Z95**2 / 4) / (count + Z95**2)
        low, high = centre - reach, centre + reach
    else:
        from scipy.special import betaincinv

        low = float(betaincinv(hits, count - hits + 1, _TAIL)) if hits else 0.0
        high = float(betaincinv(hits + 1, count - hits, 1 - _TAIL)) if hits < count else 1.0
    stderr = math.sqrt(value * (1 - value) / (count - 1)) if count > 1 else None
    return Estimate(value=value, stderr=stderr, low=low, high=high)


def with_limits(
    value: float, units: Units, lowered: Units, raised: Units, within: tuple[float, float]
) -> Estimate:
    """`lowered` and `raised` are `units` with an extreme one added. A ratio's bias widens its side."""
    seen = Jackknife.of(units)
    low = Jackknife.of(lowered).quantile(_TAIL) - max(seen.bias, 0)
    high = Jackknife.of(raised).quantile(1 - _TAIL) - min(seen.bias, 0)
    if not all(map(math.isfinite, (value, seen.stderr, low, high))):
        return _bare(value)
    low, high = min(max(low, within[0]), value), max(min(high, within[1]), value)
    return Estimate(value=value, stderr=seen.stderr, low=low, high=high)


def row_scores(aggregate: Aggregate, samples: Sequence[Array]) -> Array:
    """Of the rows that count toward the value."""
    amounts, weights = aggregate.parts(np.concatenate(samples))
    return np.asarray(aggregate.value(amounts, weights)[weights != 0])


def known_range(aggregate: Aggregate, scores: Array, bounds: Bounds) -> Bounds:
    """The stated range, unless a score lies outside it. Or else 0 to 1, where enough rows show that."""
    if aggregate.is_likelihood:
        return None
    if bounds and _lie_within(scores, bounds):
        return bounds
    is_shown = len(scores) and np.count_nonzero(scores > scores.min()) >= _LEAST_TO_SHOW_A_RANGE
    return SHARE if is_shown and _lie_within(scores, SHARE) else None


def _lie_within(scores: Array, bounds: tuple[float, float]) -> bool:
    return bool(((scores >= bounds[0] - 1e-9) & (scores <= bounds[1] + 1e-9)).all())


def guessed_range(scores: Array) -> tuple[float, float]:
    """A metric that is never negative is taken to start at 0."""
    scores = np.append(scores, 0)
    # Counts and costs are more skewed than likelihoods, so their stand-ins lie further out.
    least, most = outliers(scores, ranges=2)
    return least if scores.min() else 0.0, most


def outliers(values: Array, ranges: int = 1) -> tuple[float, float]:
    """Stand-ins for limits that are not known: beyond the values by this many times their range."""
    least, most = float(values.min()), float(values.max())
    return least - ranges * (most - least), most + ranges * (most - least)


def _plus_where_it_matters_most(units: Units, ratios: Array, weights: Array) -> Units:
    if units.is_macro:
        # Heavier, so that it takes the share of its group that a real row has.
        weights = weights * units.sizes / np.maximum(units.sizes - 1, 0.1)
    chosen = [int(np.abs(units.moves(ratios, weights)).argmax())]
    return units.plus(chosen, ratios[chosen], weights[chosen])


def means(rows: Array) -> Array:
    """Exact sums, so that the order of the rows cannot show in the last digit."""
    return np.array([math.fsum(column) / len(rows) for column in rows.T.tolist()])


def _bare(value: float) -> Estimate:
    return Estimate(value=finite(value), stderr=None, low=None, high=None)


def finite(number: float | np.floating) -> float | None:
    return float(number) if math.isfinite(number) else None


@dataclass(frozen=True)
class Jackknife:
    """How much a figure depends on each unit, found by leaving each out in turn."""

    value: float
    bias: float
    influences: Array
    """Of each unit. Their squares add up to the value's variance."""

    @classmethod
    def of(cls, units: Units) -> Self:
        terms, value_of = units.terms, units.aggregate.value
        amounts, weights, sizes = units.by_term(units.amounts), units.total_weights, units.sizes[terms]
        values = value_of(amounts, weights)
        without = value_of(amounts[terms] - units.amounts, weights[terms] - units.weights)
        moves, kept = np.where(sizes > 1, values[terms] - without, 0), 1 - 1 / sizes
        influences = moves * np.sqrt(kept)
        if units.is_macro:
            # A tiny group shows little of its own spread, and none of its skew. The other groups stand in.
            pooled = moves * kept + (values[terms] - values.mean()) / sizes
            influences = np.where(sizes < _TINY_GROUP, pooled, influences)
        factors = units.factors[terms]
        return cls(
            value=float((units.factors * values).sum()),
            bias=-float((factors * moves * kept).sum()),
            influences=np.asarray(
                np.bincount(units.numbers, factors * influences)[units.numbers.min() :], float
            ),
        )

    @property
    def stderr(self) -> float:
        return math.sqrt(np.square(self.influences).sum())

    def quantile(self, level: float) -> float:
        """Of the value when the units get uniformly random weights (Rubin's Bayesian bootstrap).

        Nothing is drawn: it is the quantile of the gamma curve with the same mean, variance and skew.
        """
        from scipy import special

        count, stderr = len(self.influences), self.stderr
        if not 0 < stderr < math.inf:
            return self.value + stderr
        scaled = self.influences / stderr
        spread = stderr * math.sqrt((count - 1) / (count + 1))
        skew = 2 * float((scaled * scaled * scaled).sum()) * math.sqrt(count * (count + 1)) / (count + 2)
        if abs(skew) < _NEGLIGIBLE_SKEW:
            return self.value + spread * float(special.ndtri(level))
        shape = 4 / skew**2
        gamma = float(special.gammaincinv(shape, level if skew > 0 else 1 - level))
        return self.value + spread * (gamma - shape) * skew / 2

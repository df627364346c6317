"""A score with its 95% interval: Wilson's for shares, the bootstrap's for the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evalrun.statistics.aggregates import MEAN, Aggregate, Array
from evalrun_api.summary import Estimate

Z95 = 1.959963984540054
RESAMPLES = 4000
_MOST_DISTINCT_ROWS = 5000
NO_ESTIMATE = Estimate(value=None, stderr=None, low=None, high=None)


@dataclass(frozen=True)
class Observations:
    rows: Array
    """A line for each dataset row, a column for each field."""
    clusters: Sequence[str] = ()
    """Each row's cluster; empty when rows are independent."""

    @property
    def independent(self) -> int:
        return len(set(self.clusters)) or len(self.rows)

    def draws(self, seed: int = 0) -> Array:
        """Column means of bootstrap samples, in which a cluster's rows stay together."""
        if not self.clusters:
            return resampled_means(self.rows, seed)
        _, index, sizes = np.unique(self.clusters, return_inverse=True, return_counts=True)
        totals = np.column_stack([*(np.bincount(index, column) for column in self.rows.T), sizes])
        drawn = resampled_means(totals, seed)
        return drawn[:, :-1] / drawn[:, -1:]


def estimate(aggregate: Aggregate, seen: Observations) -> Estimate:
    if not len(seen.rows):
        return NO_ESTIMATE
    value = float(aggregate.of(means(seen.rows)))
    # Where all clusters agree, the bootstrap would claim certainty.
    if is_share(aggregate, seen.rows) and (not seen.clusters or value in (0, 1)):
        return wilson(round(value * seen.independent), seen.independent)
    return from_draws(value, aggregate.of(seen.draws()) if seen.independent > 1 else None)


def macro(aggregate: Aggregate, groups: Sequence[Observations]) -> Estimate:
    """The plain mean of the groups' values, each group resampled on its own. Null if a group has none."""
    if not groups or not all(len(seen.rows) for seen in groups):
        return NO_ESTIMATE
    value = np.mean([aggregate.of(means(seen.rows)) for seen in groups])
    draws = np.mean([aggregate.of(seen.draws(seed)) for seed, seen in enumerate(groups)], axis=0)
    return from_draws(float(value), draws if any(seen.independent > 1 for seen in groups) else None)


def is_share(aggregate: Aggregate, rows: Array) -> bool:
    return aggregate is MEAN and bool(((rows == 0) | (rows == 1)).all())


def wilson(hits: int, count: int) -> Estimate:
    share = hits / count
    centre = (hits + Z95**2 / 2) / (count + Z95**2)
    reach = Z95 * math.sqrt(hits * (1 - share) + Z95**2 / 4) / (count + Z95**2)
    return Estimate(
        value=share,
        stderr=math.sqrt(share * (1 - share) / (count - 1)) if count > 1 else None,
        low=centre - reach if hits else 0.0,
        high=centre + reach if hits < count else 1.0,
    )


def means(rows: Array) -> Array:
    """Exact sums, so that the order of the rows cannot show in the last digit."""
    return np.array([math.fsum(column) / len(rows) for column in rows.T])


def resampled_means(rows: Array, seed: int = 0) -> Array:
    """Column means of RESAMPLES bootstrap samples. The same rows in any order give the same draws."""
    generator = np.random.default_rng(seed)
    distinct, counts = np.unique(rows, axis=0, return_counts=True)
    if len(distinct) > _MOST_DISTINCT_ROWS:
        # At this size the resampled means are normal, and drawing them directly takes no time.
        covariance = np.atleast_2d(np.cov(distinct.T, fweights=counts)) / len(rows)
        return generator.multivariate_normal(means(rows), covariance, RESAMPLES, check_valid="ignore")
    batches = (generator.multinomial(len(rows), counts / len(rows), 200) for _ in range(RESAMPLES // 200))
    return np.concatenate([weights @ distinct for weights in batches]) / len(rows)


def from_draws(value: float, draws: Array | None) -> Estimate:
    if draws is None or not np.isfinite(draws).all():
        return Estimate(value=finite(value), stderr=None, low=None, high=None)
    low, high = np.quantile(draws, [0.025, 0.975])
    with np.errstate(over="ignore"):
        stderr = finite(draws.std(ddof=1))
    return Estimate(
        value=finite(value), stderr=stderr, low=finite(min(low, value)), high=finite(max(high, value))
    )


def finite(number: float | np.floating) -> float | None:
    return float(number) if math.isfinite(number) else None

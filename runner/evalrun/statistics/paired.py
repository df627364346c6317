"""The difference between two results on the same rows.

Its limits are computed as if one more row had gone from the best score to the worst, or the other way. So
they stay open when no row changed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evalrun.statistics import intervals
from evalrun.statistics.aggregates import Aggregate, Array
from evalrun.statistics.units import Observations, Units


@dataclass(frozen=True)
class Difference:
    """The second result minus the first."""

    pairs: int
    value: float | None = None
    stderr: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    """Two-sided, against no difference."""
    obstacle: str | None = None
    """Why there is no interval."""

    def moved(self, by: float, pairs: int) -> "Difference":
        """The move is taken as certain."""
        value, low, high = (None if x is None else x + by for x in (self.value, self.low, self.high))
        return Difference(pairs, value, self.stderr, low, high, 0.0, self.obstacle)


@np.errstate(all="ignore")
def difference(
    aggregate: Aggregate,
    first: Array,
    second: Array,
    clusters: Sequence[str] = (),
    bounds: intervals.Bounds = intervals.SHARE,
) -> Difference:
    if not len(first):
        return Difference(pairs=0)
    seen = Observations(np.hstack([first, second]), clusters)
    value = float(aggregate.of(intervals.means(second)) - aggregate.of(intervals.means(first)))
    if obstacle := intervals.obstacle(aggregate, [seen]):
        return Difference(len(first), intervals.finite(value), obstacle=obstacle)
    units = Units.of_pairs(aggregate, first, second, clusters)
    if aggregate.is_likelihood:
        span, weights = math.inf, units.mean_weights
        extremes = _outlying_texts(units)
    else:
        scores = intervals.row_scores(aggregate, [first, second])
        known = intervals.known_range(aggregate, scores, bounds)
        if not known and not scores.any():
            return Difference(len(first), value, p_value=1.0, obstacle=intervals.NO_RANGE)
        least, most = known or intervals.guessed_range(scores)
        span, weights = most - least, units.heavy_weights
        extremes = [np.array([most, least]), np.array([least, most])]
    lowered, raised = (units.plus([0, 1], ratios, weights) for ratios in extremes)
    found = intervals.with_limits(value, units, lowered, raised, (-span, span))
    if found.stderr is None:
        return Difference(len(first), found.value, obstacle=intervals.TOO_LARGE)
    if intervals.is_share(aggregate, seen):
        p_value = _sign_test(int((second > first).sum()), int((second < first).sum()))
    else:
        before, after = np.column_stack([units.amounts, units.weights]).reshape(2, -1, 2)
        changed = int((before != after).any(axis=1).sum())
        # However alike they are, a few changed rows prove no more than as many coin tosses.
        p_value = max(_t_test(value, found.stderr, max(units.effective_count - 1, 1)), _sign_test(changed, 0))
    return Difference(len(first), value, found.stderr, found.low, found.high, p_value)


def _outlying_texts(units: Units) -> list[Array]:
    """The two that move the difference most: very easy or very hard, and changed much more than any seen."""
    before, after = (units.residuals / units.mean_weights[units.terms]).reshape(2, -1)
    # If all texts changed alike, or none did, the differences between texts stand in.
    changes = intervals.outliers(after - before if (after != before).any() else after)
    levels = units.ratios + np.transpose([intervals.outliers(before), intervals.outliers(after)])
    texts = [level + np.array([0, change]) for level in levels for change in changes]
    texts.sort(key=lambda ratios: float(units.moves(ratios, units.mean_weights).sum()))
    return [texts[0], texts[-1]]


def _t_test(value: float, stderr: float, freedom: float) -> float:
    from scipy.special import stdtr

    return 2 * float(stdtr(freedom, -abs(value) / stderr)) if stderr else float(value == 0)


def _sign_test(up: int, down: int) -> float:
    """On the rows that flipped, this is McNemar's exact test."""
    from scipy.special import bdtr

    return min(1.0, 2 * float(bdtr(min(up, down), up + down, 0.5)))

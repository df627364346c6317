"""The difference between two results on the same rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from evalrun.statistics import intervals
from evalrun.statistics.aggregates import Aggregate, Array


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


def difference(aggregate: Aggregate, first: Array, second: Array, clusters: Sequence[str] = ()) -> Difference:
    if not len(first):
        return Difference(pairs=0)
    both = np.hstack([first, second])
    seen, is_changed = intervals.Observations(both, clusters), (first != second).any(axis=1)
    if intervals.is_share(aggregate, both) and not clusters:
        return _of_shares(
            gained=int((second > first).sum()), lost=int((second < first).sum()), pairs=len(both)
        )

    def gap(means: Array) -> Array:
        before, after = np.split(means, 2, axis=-1)
        return aggregate.of(after) - aggregate.of(before)

    draws = gap(seen.draws()) if seen.independent > 1 else None
    found = intervals.from_draws(float(gap(intervals.means(both))), draws)
    p_value = None
    if found.value is not None and found.stderr is not None:
        changed = len(set(compress(clusters, is_changed))) or int(is_changed.sum())
        normal = math.erfc(abs(found.value) / found.stderr / math.sqrt(2)) if found.stderr else 0.0
        # However alike they are, a few changed rows prove no more than as many coin tosses.
        p_value = 1.0 if found.value == 0 else max(normal, _sign_test(changed, 0))
    return Difference(len(both), found.value, found.stderr, found.low, found.high, p_value)


def _of_shares(gained: int, lost: int, pairs: int) -> Difference:
    """McNemar's exact test, and Agresti and Min's interval, which stays open when no row changed."""
    value = (gained - lost) / pairs
    centre = (gained - lost) / (pairs + 2)
    stderr = math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / (pairs + 2)) / (pairs + 2)
    low, high = centre - intervals.Z95 * stderr, centre + intervals.Z95 * stderr
    low, high = max(min(low, value), -1.0), min(max(high, value), 1.0)
    return Difference(pairs, value, stderr, low, high, _sign_test(gained, lost))


def _sign_test(up: int, down: int) -> float:
    tosses = up + down
    scale = math.lgamma(tosses + 1) - tosses * math.log(2)
    tail = (
        math.exp(scale - math.lgamma(k + 1) - math.lgamma(tosses - k + 1)) for k in range(min(up, down) + 1)
    )
    return min(1.0, 2 * math.fsum(tail))

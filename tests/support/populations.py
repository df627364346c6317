"""Simulated evaluations whose true score is known, for checking intervals and gates.

A population is a long list of units, rows or clusters, that two models have answered. A trial draws some
units from it at random, so the truth is simply the score of the whole list.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evalrun.statistics import intervals, paired
from evalrun.statistics.aggregates import BITS, F1, MEAN, PERPLEXITY, RATIO

UNITS = 10_000
# Written out here, so that the truth does not come from the code under test.
_SCORES = {
    MEAN: lambda score: score,
    RATIO: lambda right, asked: right / asked,
    F1: lambda tp, fp, fn: 2 * tp / (2 * tp + fp + fn),
    PERPLEXITY: lambda nll, units: np.exp(nll / units),
    BITS: lambda nll, units: nll / units / np.log(2),
}


@dataclass
class Population:
    aggregate: object
    before: np.ndarray
    after: np.ndarray
    sizes: np.ndarray | None = None
    """Rows in each cluster, which lie one after another."""
    bounds: tuple | None = (0, 1)
    """As the metric states them."""

    def __post_init__(self):
        self.before, self.after = (
            np.asarray(rows, float).reshape(len(rows), -1) for rows in (self.before, self.after)
        )

    @cached_property
    def truths(self):
        return [float(_SCORES[self.aggregate](*rows.mean(axis=0))) for rows in (self.before, self.after)]

    @cached_property
    def _ends(self):
        return np.cumsum(self.sizes)

    def draw(self, generator, count):
        """Row numbers, and each row's cluster."""
        units = generator.integers(len(self.before if self.sizes is None else self.sizes), size=count)
        if self.sizes is None:
            return units, []
        sizes = self.sizes[units]
        names = [name for number, size in enumerate(sizes.tolist()) for name in [str(number)] * size]
        return np.arange(len(names)) + np.repeat(self._ends[units] - sizes.cumsum(), sizes), names

    def observe(self, generator, count):
        rows, clusters = self.draw(generator, count)
        return intervals.Observations(self.before[rows], clusters)

    def compare(self, generator, count):
        rows, clusters = self.draw(generator, count)
        return paired.difference(self.aggregate, self.before[rows], self.after[rows], clusters, self.bounds)


def evened(population):
    """Every unit once more with the models exchanged, which makes them equal."""
    before, after, sizes = population.before, population.after, population.sizes
    both = np.vstack([before, after]), np.vstack([after, before])
    return Population(
        population.aggregate, *both, None if sizes is None else np.tile(sizes, 2), population.bounds
    )


def _chances(generator, rate, alike):
    """Each unit's chance of a right answer. `alike` is the correlation of two answers within a unit."""
    return generator.beta(rate * (1 / alike - 1), (1 - rate) * (1 / alike - 1), UNITS)


def _some(generator, share):
    return generator.permutation(UNITS) < round(share * UNITS)


def right_or_wrong(generator, rate, harm):
    """In every population, the second model does badly on a share `harm` of the units."""
    before = _some(generator, rate)
    return Population(MEAN, before, before & ~_some(generator, harm))


def flips(generator, drop, disagreement):
    """Right or wrong, where `disagreement` is the share of rows that flip for no net change."""
    luck = generator.permutation(UNITS) + 0.5
    gained = luck < UNITS * disagreement / 2
    return Population(MEAN, ~gained, gained | (luck > UNITS * (disagreement + drop)))


def sampled(generator, rate, harm, alike, samples=16):
    chances = _chances(generator, rate, alike)
    worse = chances * ~_some(generator, harm)
    return Population(MEAN, *(generator.binomial(samples, each) / samples for each in (chances, worse)))


def graded(generator, rate, harm, steady=False):
    """Like token_f1: mostly 0 or 1, some between. Or steady near `rate`, but for one row in 25."""
    if steady:
        scores = np.where(_some(generator, 0.04), rate < 0.5, generator.normal(rate, 0.01, UNITS)).clip(0, 1)
    else:
        partial = generator.beta(4 * rate, 4 * (1 - rate), UNITS)
        scores = np.where(_some(generator, 0.3), partial, _some(generator, rate))
    return Population(MEAN, scores, scores * ~_some(generator, harm))


def clustered(generator, rate, harm, alike, uneven=False):
    sizes = np.ceil(generator.lognormal(2, 1, UNITS)).astype(int) if uneven else np.full(UNITS, 20)
    before = generator.random(sizes.sum()) < _chances(generator, rate, alike).repeat(sizes)
    return Population(MEAN, before, before & ~_some(generator, harm).repeat(sizes), sizes)


def classified(generator, rate, harm, positives, labels=1):
    """F1 over `labels` yes-or-no decisions a row. Precision and recall are both near `rate`, at best."""
    gold = generator.random((UNITS, labels)) < positives
    said = generator.random(gold.shape) < np.where(gold, rate, (1 - rate) * positives / (1 - positives))
    worse = np.where(_some(generator, harm)[:, None], ~gold, said)
    counts = (
        np.stack([gold & each, ~gold & each, gold & ~each], axis=1).sum(axis=2) for each in (said, worse)
    )
    return Population(F1, *counts)


def subquestions(generator, rate, harm):
    asked = generator.geometric(0.5, UNITS)
    right = generator.binomial(asked, _chances(generator, rate, 0.6))
    worse = right * ~_some(generator, harm)
    return Population(RATIO, np.column_stack([right, asked]), np.column_stack([worse, asked]))


def texts(generator, rate, harm, lengths, in_bits=False):
    """Lengths and losses are skewed. A lower `rate` means texts of more uneven difficulty."""
    tokens = np.ceil(generator.lognormal(5, lengths, UNITS))
    nll = tokens * generator.lognormal(1, 0.3 - rate / 4, UNITS)
    worse = nll * generator.lognormal(harm / 5, 0.02, UNITS)
    aggregate = BITS if in_bits else PERPLEXITY
    return Population(aggregate, np.column_stack([nll, tokens]), np.column_stack([worse, tokens]))


def own_metric(generator, rate, harm, skewed=False, bounds=None):
    """Marks from 0 to 10, or a skewed count such as a reply's length."""
    if skewed:
        scores = generator.lognormal(4, 1.1 - rate, UNITS)
    else:
        scores = generator.binomial(10, _chances(generator, rate, 0.3))
    return Population(MEAN, scores, scores * ~_some(generator, harm), bounds=bounds)

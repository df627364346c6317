"""How often the interval of a suite's overall score, and of a difference in it, holds the true value."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from evalrun.results.overall import weighted_mean
from evalrun.results.overall.weighted_mean import Pairing, Term
from evalrun.statistics import intervals, paired
from evalrun.statistics.aggregates import MEAN
from evalrun_api.summary import Estimate

LEAST_COVERAGE, MOST_FALSE_ALARMS = 0.93, 0.06
_FLIPS = 0.3


class Models(NamedTuple):
    """The rate of guessing, and the true rates of two models."""

    chance: float
    before: float
    after: float


class Outcome(NamedTuple):
    score: float
    difference: float
    drops_found: float
    """How often a one-sided test at 5% found the second model worse."""


MODELS = {
    "both guess": Models(0.25, 0.25, 0.25),
    "one guesses": Models(0.5, 0.6, 0.5),
    "just above chance": Models(0.25, 0.25, 0.28),
    "below chance": Models(0.25, 0.15, 0.25),
    "middling": Models(0.25, 0.6, 0.5),
    "equal": Models(0, 0.5, 0.5),
    "near 0": Models(0, 0.02, 0.05),
    "near 1": Models(0.1, 0.98, 0.95),
}


@cache
def _share(hits: int, rows: int) -> Estimate:
    return intervals.share(hits, rows)


@cache
def _change(lost: int, gained: int, rows: int) -> paired.Difference:
    first, second = np.zeros((2, rows, 1))
    first[:lost], second[lost : lost + gained] = 1, 1
    return paired.difference(MEAN, first, second)


def simulate(models: Models, parts: int, rows: int, trials: int, shared_rows: bool = False) -> Outcome:
    """With `shared_rows`, all the parts score one dataset alike, which is the worst that sharing can be."""
    chance, before, after = models
    both = min(before, after) - _FLIPS * (min(before, after) - before * after)
    cells = [both, before - both, after - both, 1 - before - after + both]
    terms = [
        Term(str(n), "m", weight=1 / parts, chance=chance, dataset="" if shared_rows else str(n))
        for n in range(parts)
    ]
    true_before, true_after = (max(rate - chance, 0) / (1 - chance) for rate in (before, after))
    random, counts = np.random.default_rng(0), np.zeros(3)
    for _ in range(trials):
        drawn = random.multinomial(rows, cells, 1 if shared_rows else parts).tolist()
        pairings = [
            Pairing(_share(kept + lost, rows), _share(kept + gained, rows), _change(lost, gained, rows))
            for kept, lost, gained, _ in drawn * (parts if shared_rows else 1)
        ]
        score = weighted_mean.estimate(terms, [each.after for each in pairings])
        change = weighted_mean.difference(terms, pairings)
        counts += [
            score.low - 1e-12 <= true_after <= score.high + 1e-12,
            change.low - 1e-12 <= true_after - true_before <= change.high + 1e-12,
            change.value < 0 and change.p_value / 2 <= 0.05,
        ]
    return Outcome(*counts / trials)


def settled(models: Models, parts: int, rows: int, shared_rows: bool) -> Outcome:
    """A case that comes near the target gets more trials."""
    found = simulate(models, parts, rows, 400, shared_rows)
    is_near = min(found.score, found.difference) < LEAST_COVERAGE + 0.015
    return simulate(models, parts, rows, 3000, shared_rows) if is_near else found


def main(quick: bool) -> bool:
    sizes = [(2, 10), (24, 250)] if quick else list(product((2, 6, 24, 57), (10, 50, 250)))
    cases = [(*size, False) for size in sizes] + [(6, 250, True)]
    print("| Models | Score | Difference | Equal models fail |\n|---|--:|--:|--:|")
    is_met = True
    for name, models in MODELS.items():
        found = [settled(models, *case) for case in cases]
        score, difference = (min(each[column] for each in found) for column in (0, 1))
        are_equal = max(models.before, models.chance) == max(models.after, models.chance)
        alarms = max(each.drops_found for each in found) if are_equal else None
        print(f"| {name} | {score:.1%} | {difference:.1%} | {'' if alarms is None else f'{alarms:.1%}'} |")
        is_met &= min(score, difference) >= LEAST_COVERAGE and (alarms or 0) <= MOST_FALSE_ALARMS
    return is_met

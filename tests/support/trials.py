"""Repeated trials on simulated populations: how often intervals miss, and how often gates decide wrongly."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from evalrun.results import gates
from evalrun.statistics import intervals
from evalrun_api.gate import Gate
from tests.support import populations


@dataclass(frozen=True)
class Errors:
    """Shares of the trials."""

    missed: float
    """An interval was given, and the truth lay outside it."""
    withheld: float
    wrong_verdicts: float = 0.0


def gate(max_drop, **fields):
    return Gate.model_validate(
        {"evaluator": "e", "metric": "m", "maxDrop": max_drop, "baseline": {"uri": "b"}, **fields}
    )


def of_score(make, rate, sizes, trials, seed=0):
    """Several sizes make a macro average, of groups whose rates differ."""
    generator = np.random.default_rng(seed)
    kinds = [make(generator, rate**power, 0) for power in (1, 0.7, 1.4)[: len(sizes)]]
    groups = [(kinds[index % len(kinds)], size) for index, size in enumerate(sizes)]
    found = [
        intervals.macro(
            kinds[0].aggregate, [each.observe(generator, size) for each, size in groups], kinds[0].bounds
        )
        for _ in range(trials)
    ]
    return Errors(*_missed_and_withheld(found, np.mean([each.truths[0] for each, _ in groups])))


def of_drop(make, rate, harm, size, trials, seed=0):
    """A strict gate allows just less than the true drop, where passing wrongly is easiest."""
    generator = np.random.default_rng(seed)
    population = make(generator, rate, harm)
    change = population.truths[1] - population.truths[0]
    found = [population.compare(generator, size) for _ in range(trials)]
    passed = verdicts(gate(0.999 * abs(change), strict=True), found, is_lower_better=change > 0)["passed"]
    return Errors(*_missed_and_withheld(found, change), passed / trials)


def of_equals(make, rate, size, trials, seed=0):
    """Each model does badly on its own fifth of the units, and the gate allows no drop at all."""
    generator = np.random.default_rng(seed)
    population = populations.evened(make(generator, rate, 0.4))
    found = [population.compare(generator, size) for _ in range(trials)]
    return Errors(*_missed_and_withheld(found, 0), verdicts(gate(0), found)["failed"] / trials)


def flipping(rows, drop, disagreement, trials):
    generator = np.random.default_rng(0)
    population = populations.flips(generator, drop, disagreement)
    return [population.compare(generator, rows) for _ in range(trials)]


def verdicts(gate, differences, is_lower_better=False, slack=None):
    return Counter(
        gates.drop(gate, gates.Change(each, is_lower_better, slack=slack), 1)[0] for each in differences
    )


def _missed_and_withheld(found, truth):
    given = [each for each in found if each.low is not None]
    missed = sum(not each.low - 1e-12 <= truth <= each.high + 1e-12 for each in given)
    return missed / len(found), 1 - len(given) / len(found)

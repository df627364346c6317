"""What a number of paired rows can show, by the normal curve."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from evalrun.statistics.intervals import Z95

POWER = 0.8
_Z_POWER = NormalDist().inv_cdf(POWER)
# Aimed at, so that POWER also holds where the first rows misled.
_AIM = 0.9
_MOST_ROWS = 10**7


def detectable_drop(rows: int, disagreement: float, max_drop: float, level: float) -> float | None:
    """The least true drop that fails a gate with the chance POWER, on scores of 0 and 1. None if none does.

    `disagreement` is the share of rows that flip besides, half of them each way.
    """
    z = NormalDist().inv_cdf(1 - level)
    for step in range(1, round(1000 * (1 - disagreement)) + 1):
        drop = step / 1000
        # One row more, since counts are whole and the test is exact.
        to_fail = max(max_drop, z * math.sqrt((disagreement + drop) / rows)) + 1 / rows
        if drop - _Z_POWER * math.sqrt((disagreement + drop - drop**2) / rows) >= to_fail:
            return drop
    return None


def strict_allowance(rows: int, disagreement: float) -> float:
    """The least maxDrop with which equal models pass a strict gate with the chance POWER."""
    # The interval's added row moves it and widens it.
    return (
        (Z95 * math.sqrt(disagreement * rows + 1) + _Z_POWER * math.sqrt(disagreement * rows)) + 1.5
    ) / rows


@dataclass(frozen=True)
class GateRule:
    max_drop: float
    slack: float | None
    """How far beyond `max_drop` a passing drop's interval may reach. None for any distance."""
    level: float
    """Of the one-sided test that fails it."""


def rows_to_decide(rule: GateRule, pairs: int, drop: float, stderr: float, reach: float) -> int | None:
    """With how many rows the gate will pass or fail, four times in five. None if no number is likely to do.

    The true drop may be any that the `pairs` so far allow. Often it is none, so that case is met on its own.
    `reach` is from `drop` to the end of its interval. It allows for changes that were not met yet.
    """
    z, doubt = NormalDist().inv_cdf(1 - rule.level), max(stderr, reach / Z95, 1e-12)
    may_be_equal = abs(drop) <= Z95 * doubt and rule.max_drop > 0

    def is_enough(rows: int) -> bool:
        noise = doubt * math.sqrt(pairs / rows)
        passes = rule.max_drop - (0 if rule.slack is None else max(Z95 * noise - rule.slack, 0))
        fails = max(rule.max_drop, z * noise)
        futures = [NormalDist(drop, math.hypot(doubt, noise)), *[NormalDist(0, noise)] * may_be_equal]
        return all(each.cdf(fails) - each.cdf(passes) <= 1 - _AIM for each in futures)

    rows = math.ceil(1.5 * pairs)
    while not is_enough(rows):
        if (rows := math.ceil(1.05 * rows)) > _MOST_ROWS:
            return None
    return rows

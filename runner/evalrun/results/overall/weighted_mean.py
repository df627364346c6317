"""One figure from several scores, with an interval made from theirs (Zou and Donner's MOVER).

Scores below chance count as 0, so noise lifts a model that only guesses, and over many groups that adds up
faster than the noise does. The limit on that side is therefore moved by what the floor may have added.
benchmarks/overall.py measures coverage.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from evalrun.statistics.intervals import NO_ESTIMATE, Z95
from evalrun.statistics.paired import Difference
from evalrun_api.summary import Estimate


@dataclass(frozen=True)
class Term:
    evaluator: str
    metric: str
    group: str | None = None
    weight: float = 1
    chance: float = 0
    design_effect: float = 1
    dataset: str = ""
    """Terms on one dataset may share rows, unless they are groups of the same score."""

    @property
    def name(self) -> str:
        return " ".join(filter(None, [self.evaluator, self.group, self.metric]))

    @property
    def factor(self) -> float:
        return self.weight / (1 - self.chance)

    def above_chance(self, score: float) -> float:
        return max(score - self.chance, 0) if self.chance else score


@dataclass(frozen=True)
class Pairing:
    """One term in two results, on the rows that both scored."""

    before: Estimate
    after: Estimate
    difference: Difference


def estimate(terms: Sequence[Term], scores: Sequence[Estimate]) -> Estimate:
    value = total(terms, [each.value for each in scores])
    if value is None:
        return NO_ESTIMATE
    if not (figures := _with_limits(scores)):
        return Estimate(value=value, stderr=None, low=None, high=None)
    values, stderrs, lows, highs = zip(*figures, strict=True)
    stderr, ups = _spread(terms, stderrs), zip(terms, values, highs, strict=True)
    down = _margin(terms, [x - low for x, low in zip(values, lows, strict=True)], stderr)
    up = _margin(terms, [term.above_chance(high) - term.above_chance(x) for term, x, high in ups], stderr)
    low = value - down - _lift(terms, scores)
    if all(each >= 0 for each in lows):
        low = max(low, 0.0)
    return Estimate(value=value, stderr=stderr, low=low, high=value + up)


def difference(terms: Sequence[Term], pairings: Sequence[Pairing]) -> Difference:
    """The second result minus the first."""
    changes = [each.difference for each in pairings]
    if len(terms) == 1 and (terms[0].factor, terms[0].chance, terms[0].design_effect) == (1, 0, 1):
        return changes[0]
    pairs = sum({(t.evaluator, t.group): each.pairs for t, each in zip(terms, changes, strict=True)}.values())
    before, after = [each.before for each in pairings], [each.after for each in pairings]
    first, second = (total(terms, [each.value for each in side]) for side in (before, after))
    if first is None or second is None:
        return Difference(pairs, obstacle=next(filter(None, (c.obstacle for c in changes)), None))
    value = second - first
    if not (figures := _with_limits(changes)):
        return Difference(pairs, value, obstacle=next(filter(None, (c.obstacle for c in changes)), None))
    stderr = _spread(terms, (each[1] for each in figures))
    down = _margin(terms, [x - low for x, _, low, _ in figures], stderr)
    up = _margin(terms, [high - x for x, _, _, high in figures], stderr)
    # Between equal models the floor lifts both alike, so the test needs no room for it.
    p_value = math.erfc(abs(value) * Z95 / max(down if value > 0 else up, 1e-12) / math.sqrt(2))
    low, high = value - down - _lift(terms, after), value + up + _lift(terms, before)
    return Difference(pairs, value, stderr, low, high, p_value)


def total(terms: Sequence[Term], values: Sequence[float | None]) -> float | None:
    """A mean over fewer terms would not compare with another."""
    parts = [t.factor * t.above_chance(x) for t, x in zip(terms, values, strict=True) if x is not None]
    return math.fsum(parts) if parts and len(parts) == len(terms) else None


def _with_limits(figures: Sequence[Estimate | Difference]) -> list[tuple[float, float, float, float]]:
    """Empty unless all have them."""
    whole = [
        (each.value, each.stderr or 0.0, each.low, each.high)
        for each in figures
        if each.value is not None and each.low is not None and each.high is not None
    ]
    return whole if len(whole) == len(figures) else []


def _margin(terms: Sequence[Term], margins: Sequence[float], stderr: float) -> float:
    """Near 0 or 1 a score's interval is lopsided, but a sum of many is not, so its short side is widened."""
    parts = zip(terms, margins, strict=True)
    all_at_their_limits = sum(term.factor * margin * math.sqrt(term.design_effect) for term, margin in parts)
    return min(max(_spread(terms, margins), Z95 * stderr), all_at_their_limits)


def _spread(terms: Sequence[Term], margins: Iterable[float]) -> float:
    """Margins on separate rows add in squares. Where rows may be shared, they add as they are."""
    scores: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for term, margin in zip(terms, margins, strict=True):
        scores[term.dataset, term.evaluator, term.metric].append(
            term.factor * margin * math.sqrt(term.design_effect)
        )
    datasets: dict[str, float] = defaultdict(float)
    for (dataset, _, _), groups in scores.items():
        datasets[dataset] += math.hypot(*groups)
    return math.hypot(*datasets.values())


def _lift(terms: Sequence[Term], scores: Sequence[Estimate]) -> float:
    """What the floor added to the total, as far as noise can explain a score below chance."""
    return math.fsum(
        term.factor * (min(term.chance, each.high) - each.value)
        for term, each in zip(terms, scores, strict=True)
        if term.chance and each.value is not None and each.high is not None and each.value < term.chance
    )

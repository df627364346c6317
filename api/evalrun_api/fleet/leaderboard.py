"""Ranking a fleet's runs by the weighted mean of each evaluator's first metric."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from evalrun_api.base import Record
from evalrun_api.evaluator import Evaluator
from evalrun_api.fleet.spec import EvalFleetSpec
from evalrun_api.fleet.status import Place
from evalrun_api.reports import PairedTest, Score
from evalrun_api.spec import Storage


@dataclass(frozen=True)
class Leaderboard:
    places: list[Place]
    ranked_by: list[str]

    def tested(self, tests: Mapping[str, PairedTest | None]) -> "Leaderboard":
        """`tests` is by run."""
        places = [place.model_copy(update={"against_best": tests.get(place.run)}) for place in self.places]
        return Leaderboard(places, self.ranked_by)


def rank(evaluators: Sequence[Evaluator], runs: Sequence[tuple[Place, Sequence[Score]]]) -> Leaderboard:
    """A perplexity and an accuracy have no mean, so lower-is-better metrics count only if all are such."""
    firsts = [(place, {s.evaluator: s for s in reversed(scores)}) for place, scores in runs]
    lower = {label for _, first in firsts for label, score in first.items() if score.lower_is_better}
    weighted = {each.label: each.weight for each in evaluators if each.weight and each.eval_type != "arena"}
    higher = {label: weight for label, weight in weighted.items() if label not in lower}
    weights, sign = (higher, -1) if higher else (weighted, 1)
    scored = [(place, None if place.stopped_early else _overall(first, weights)) for place, first in firsts]
    order = sorted(sign * overall for _, overall in scored if overall is not None)
    places = [
        place
        if overall is None
        else place.model_copy(update={"overall": overall, "rank": order.index(sign * overall) + 1})
        for place, overall in scored
    ]
    return Leaderboard(sorted(places, key=lambda place: place.rank or math.inf), list(weights))


def _overall(first: Mapping[str, Score], weights: Mapping[str, float]) -> float | None:
    """A mean over fewer evaluators would not compare with the others."""
    terms = [
        weight * score.value
        for label, weight in weights.items()
        if (score := first.get(label)) and score.value is not None
    ]
    if not weights or len(terms) < len(weights):
        return None
    return round(math.fsum(terms) / math.fsum(weights.values()), 12)


class CompareOrder(Record):
    """What the paired tests of a fleet's variants need to know."""

    format_version: Literal[1] = 1
    storage: Storage
    weights: dict[str, float]
    """Of the labels in the overall score."""
    results: list[tuple[str, str]]
    """Each run's name and summary, best first."""


def to_test(spec: EvalFleetSpec, board: Leaderboard, results: Mapping[str, str]) -> CompareOrder | None:
    """None where there is nothing to test. `results` is by run."""
    ranked = [(place.run, results[place.run]) for place in board.places if place.rank]
    if not spec.variants or len(ranked) < 2:
        return None
    weights = {each.label: each.weight for each in spec.template.evaluators if each.label in board.ranked_by}
    return CompareOrder(storage=spec.template.storage, weights=weights, results=ranked)

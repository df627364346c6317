"""What the paired tests of a fleet's variants need to know."""

from collections.abc import Mapping
from typing import Literal

from evalrun_api.base import Record
from evalrun_api.fleet.leaderboard import Leaderboard
from evalrun_api.fleet.spec import EvalFleetSpec
from evalrun_api.spec import Storage


class CompareOrder(Record):
    format_version: Literal[1] = 1
    storage: Storage
    weights: dict[str, float]
    """Of the labels in the overall score."""
    results: list[tuple[str, str]]
    """Each run's name and summary, best first."""


def order(spec: EvalFleetSpec, board: Leaderboard, results: Mapping[str, str]) -> CompareOrder | None:
    """None where there is nothing to test. `results` is by run."""
    ranked = [(place.run, results[place.run]) for place in board.places if place.rank]
    if not spec.variants or len(ranked) < 2:
        return None
    weights = {each.label: each.weight for each in spec.template.evaluators if each.label in board.ranked_by}
    return CompareOrder(storage=spec.template.storage, weights=weights, results=ranked)

"""Taking back what a scorer gave for a reply that is no answer, before reducers and metrics see it."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from inspect_ai.scorer import CORRECT, INCORRECT, PARTIAL, Score

_WORSE = {CORRECT: INCORRECT, PARTIAL: INCORRECT, "yes": "no", "true": "false"}


def withhold(
    scores: Sequence[Score], least: float, figures: Callable[[], Mapping[Any, float | None]]
) -> None:
    """`scores` are one scorer's, and are changed in place.

    A dictionary may hold what is no credit, such as IFEval's count of instructions. So a key is set to its
    worst only where that lowers one of the `figures`.
    """
    tables = [each.value for each in scores if isinstance(each.value, dict)]
    for score in scores:
        if not isinstance(score.value, dict):
            score.value = _worst(score.value, least)
    for key in sorted({key for table in tables for key in table}):
        before, given = figures(), [(table, table[key]) for table in tables if key in table]
        for table, value in given:
            table[key] = _worst(value, least)
        after = figures()
        if not any(_falls(value, after.get(name)) for name, value in before.items()):
            for table, value in given:
                table[key] = value


def _falls(before: float | None, after: float | None) -> bool:
    return after is not None and (before is None or after < before)


def _worst(value: Any, least: float) -> Any:
    if isinstance(value, list):
        return [_worst(each, least) for each in value]
    if isinstance(value, bool):
        return False
    if isinstance(value, int | float):
        return least if math.isnan(value) else type(value)(min(value, least))
    if isinstance(value, str):
        with suppress(ValueError):
            return str(_worst(float(value), least))
        return _WORSE.get(value) or _WORSE.get(value.lower(), value)
    return value

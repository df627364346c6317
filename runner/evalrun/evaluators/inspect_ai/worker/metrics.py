"""A task's metrics, computed by Inspect from the stored scores."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from inspect_ai import Task
from inspect_ai._eval.task.results import ScorerInfo, eval_results
from inspect_ai.log import EvalResults
from inspect_ai.scorer import CORRECT, INCORRECT, NOANSWER, PARTIAL, SampleScore, Score
from inspect_ai.scorer._scorer import unique_scorer_name

from evalrun.core.errors import InvalidInput
from evalrun.evaluators.inspect_ai import weights
from evalrun.evaluators.inspect_ai.messages import FAILED, Measured
from evalrun.evaluators.inspect_ai.metric_names import Place, is_spread, named
from evalrun.evaluators.inspect_ai.worker import snapshots
from evalrun.evaluators.inspect_ai.worker.loader import Loaded

_GRADES = (CORRECT, INCORRECT, NOANSWER, PARTIAL)
RowScores = tuple[int | str, list[dict[str, Any]]]
"""A sample's id, and its scores and metadata in each epoch."""
_WORSE = {CORRECT: INCORRECT, PARTIAL: INCORRECT, "yes": "no", "true": "false"}


class _Metrics:
    def __init__(self, task: Task, rows: Sequence[RowScores]) -> None:
        self._task, self._names = task, list[str]()
        for scorer in task.scorer or []:
            self._names.append(unique_scorer_name(scorer, self._names))
        self._scorers = [ScorerInfo.from_scorer(each) for each in task.scorer or []]
        live = {each.id: each.metadata or {} for each in task.dataset}
        self._rows = [[self._read(id_, each, live.get(id_, {})) for each in epochs] for id_, epochs in rows]

    def results(self, rows: Sequence[int]) -> EvalResults:
        scores = [each for row in rows for each in self._rows[row]]
        task = self._task
        return eval_results(
            len(scores),
            scores,
            task.epochs_reducer,
            list(self._scorers),
            task.metrics,
            self._names,
            headline_metric=task.headline_metric,
        )[0]

    def values(self, rows: Sequence[int]) -> dict[Place, float | None]:
        """Empty where a metric cannot be computed on so few rows."""
        with suppress(Exception):
            return _values(self.results(rows))
        return {}

    def withhold_credit(self, counts: Sequence[Sequence[bool]]) -> None:
        void = defaultdict(list)
        for row, epochs in enumerate(self._rows):
            for scores, is_counted in zip(epochs, counts[row], strict=True):
                for name, each in () if is_counted else scores.items():
                    void[name].append(each.score)
        for name, given in void.items():
            least, _ = self._stated_bounds(name) or (0, 0)
            _withhold_credit(given, least, lambda: self.values(range(len(self._rows))))

    def bounds(self, place: Place, statistics: weights.Statistics) -> tuple[float, float] | None:
        """As its scorer states them, or those of grades and of accuracy. The rows must lie within them."""
        scores = (
            epoch[place.scorer].score.value for row in self._rows for epoch in row if place.scorer in epoch
        )
        values = [each.get(place.score) if isinstance(each, dict) else each for each in scores]
        are_grades = values and all(isinstance(each, bool) or each in _GRADES for each in values)
        bounds = self._stated_bounds(place.scorer) or (
            (0, 1) if are_grades or place.metric == "accuracy" else None
        )
        if bounds and all(
            bounds[0] * weight <= amount <= bounds[1] * weight for amount, weight in statistics
        ):
            return bounds
        return None

    def _stated_bounds(self, scorer: str) -> tuple[float, float] | None:
        info = dict(zip(self._names, self._scorers, strict=True)).get(scorer)
        match info.metadata.get("bounds") if info else None:
            case None:
                return None
            case [int() | float() as least, int() | float() as most] if least < most:
                return float(least), float(most)
        raise InvalidInput(f"bounds of the scorer {scorer} must be two numbers, such as (1, 5).", "BadTask")

    def is_unscored(self, row: int) -> bool:
        """By all its scorers, or by one that failed. Another may leave a row out on purpose."""
        scores = [each.score for epoch in self._rows[row] for each in epoch.values()]
        absent = [each for each in scores if isinstance(each.value, float) and math.isnan(each.value)]
        return len(absent) == len(scores) or any(each.reason in FAILED for each in absent)

    def _read(self, id_: int | str, stored: dict[str, Any], live: dict[str, Any]) -> dict[str, SampleScore]:
        metadata = snapshots.kept(stored["metadata"], live)
        return {
            name: SampleScore(
                score=Score(**score),
                sample_id=id_,
                sample_metadata=metadata,
                scorer=name if name in self._names else None,
            )
            for name, score in stored["scores"].items()
        }


def measure(loaded: Loaded, rows: list[RowScores], groups: list[str | None]) -> Measured:
    warnings.simplefilter("ignore")  # numpy's, about the spread of one row
    metrics = _Metrics(loaded.task, rows)
    loaded.opened.read.clear()
    metrics.withhold_credit([[each["counts"] for each in epochs] for _, epochs in rows])
    everything = metrics.results(range(len(rows)))
    names, overall = _names(everything), _values(everything)
    values = cache(metrics.values)

    def value(place: Place, subset: Sequence[int]) -> float | None:
        return values(tuple(subset)).get(place)

    found = {name: weights.row_statistics(partial(value, place), len(rows)) for place, name in names.items()}
    bounds = {name: metrics.bounds(place, each) for place, name in names.items() if (each := found[name])}
    members = defaultdict(list)
    for row, group in enumerate(groups):
        if group is not None:
            members[group].append(row)
    return Measured(
        overall={name: overall[place] for place, name in names.items()},
        groups={
            group: {name: value(place, subset) for place, name in names.items()}
            for group, subset in members.items()
        },
        statistics={name: each for name, each in found.items() if each},
        unscored=list(map(metrics.is_unscored, range(len(rows)))),
        bounds={name: each for name, each in bounds.items() if each},
        files=loaded.opened.data(loaded.opened.read),
    )


def expected_names(
    task: Task, trial: dict[str, Any], samples: list[dict[str, Any]], epochs: int
) -> list[str]:
    """As if every sample had the trial's score: some metrics have a name for each value of the metadata."""
    scores = trial["scores"]
    for scorer in task.scorer or []:
        if (name := unique_scorer_name(scorer, [])) not in trial["scores"]:
            scores = scores | {name: {"value": 0.0}}
    rows = [
        (each["id"], [{"scores": scores, "metadata": trial["metadata"] | each.get("metadata", {})}] * epochs)
        for each in samples
    ]
    with suppress(Exception):
        return list(_names(_Metrics(task, rows).results(range(len(rows)))).values())
    return []


def _values(results: EvalResults) -> dict[Place, float | None]:
    return {
        Place(score.scorer, score.name, score.reducer or "", name): (
            float(metric.value) if math.isfinite(metric.value) else None
        )
        for score in results.scores
        for name, metric in score.metrics.items()
        if not is_spread(name)
    }


def _names(results: EvalResults) -> dict[Place, str]:
    """The headline comes first."""
    places, head = list(_values(results)), results.headline
    headline = head and Place(head.scorer or "", head.score or "", head.reducer or "", head.metric or "")
    return named(sorted(places, key=lambda each: each != headline))


def _withhold_credit(
    scores: Sequence[Score], least: float, figures: Callable[[], Mapping[Any, float | None]]
) -> None:
    """Taking back what a scorer gave for a reply that is no answer, before reducers and metrics see it.

    `scores` are one scorer's, and are changed in place.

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

"""lm-eval's figures, each by the task's own aggregation, with the best interval that we have for it.

One that is no sum over rows, such as BLEU, gets its interval by drawing its rows again.
"""

import math
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import sacrebleu
from lm_eval.api import metrics

from evalrun.statistics import aggregates, intervals, paired
from evalrun.statistics.aggregates import MEAN, Aggregate, Array
from evalrun.statistics.intervals import Observations
from evalrun.statistics.paired import Difference
from evalrun_api.summary import Estimate

Aggregation = Callable[[list[Any]], Any]
Items = Mapping[str, Any]
"""What process_results gave for one row, by our name for the metric."""
DRAWS, LEAST_ROWS, LEAST_CHANGED = 500, 30, 10
_MOST_SECONDS_A_DRAW = 0.1
NEEDS = f"it takes at least {LEAST_ROWS} rows that do not all score alike, and a quick aggregation"
_SACREBLEU: dict[Any, Callable[[], Any]] = {
    metrics.bleu: sacrebleu.BLEU,
    metrics.chrf: sacrebleu.CHRF,
    metrics.chrfpp: lambda: sacrebleu.CHRF(word_order=2),
    metrics.ter: sacrebleu.TER,
}


@dataclass(frozen=True)
class RowWise:
    """An aggregation of lm-eval's that is one of our aggregates."""

    aggregate: Aggregate
    statistics: Callable[[Any], tuple[float, ...] | None]
    """None for an item that does not count."""


def _per_unit(item: Any) -> tuple[float, float]:
    return -float(item[0]), float(item[1])


def _confusion(item: Any) -> tuple[float, float, float]:
    is_gold, is_predicted = bool(item[0] == 1), bool(item[1] == 1)
    return float(is_gold and is_predicted), float(is_predicted > is_gold), float(is_gold > is_predicted)


_ROW_WISE: dict[Aggregation, RowWise] = {
    metrics.mean: RowWise(MEAN, lambda item: (float(item),)),
    metrics.nanmean: RowWise(MEAN, lambda item: None if math.isnan(item) else (float(item),)),
    metrics.perplexity: RowWise(aggregates.PERPLEXITY, lambda item: (-float(item), 1.0)),
    metrics.weighted_perplexity: RowWise(aggregates.PERPLEXITY, _per_unit),
    metrics.bits_per_byte: RowWise(aggregates.BITS, _per_unit),
    metrics.f1_score: RowWise(aggregates.F1, _confusion),
}
_INSTRUCTIONS = RowWise(aggregates.RATIO, lambda item: (float(sum(item)), float(len(item))))


def row_wise(aggregation: Aggregation) -> RowWise | None:
    name, module = getattr(aggregation, "__name__", ""), aggregation.__module__
    is_ifeval = name == "agg_inst_level_acc" and module.startswith("lm_eval.")
    return _INSTRUCTIONS if is_ifeval else _ROW_WISE.get(aggregation)


def our_name(metric: str, filter_name: str) -> str:
    return metric if filter_name == "none" else f"{metric},{filter_name}"


def aggregation_of(task: Any, name: str) -> Aggregation:
    known = task.aggregation()
    found: Aggregation = known.get(name) or known.get(name.rpartition(",")[0]) or metrics.mean
    return found


def is_weighted(group: Any, name: str) -> bool | None:
    """Whether a group weights its tasks by size for this metric. None if it gives no figure for it."""
    found = None
    for each in group.aggregate_metric_list or ():
        if each.filter_list is None and each.metric in (name, name.rpartition(",")[0]):
            found = each.weight_by_size
        elif name in [our_name(each.metric, filter_name) for filter_name in each.filter_list or ()]:
            found = bool(each.weight_by_size)
    return found


@dataclass(frozen=True)
class Part:
    """One metric in one task."""

    aggregation: Aggregation
    items: list[Any]
    rows: int
    """Of the task, with this metric or another."""
    clusters: list[str]
    """Each item's question. Empty where none repeats."""
    _draws: dict[frozenset[str], Array | None] = field(default_factory=dict)

    @cached_property
    def value(self) -> float:
        try:
            return float(self.aggregation(self.items))
        except OverflowError:
            return math.inf

    @cached_property
    def aggregate(self) -> Aggregate | None:
        return kind.aggregate if (kind := row_wise(self.aggregation)) else None

    @cached_property
    def seen(self) -> Observations:
        kind = row_wise(self.aggregation)
        assert kind
        counted = list(map(kind.statistics, self.items))
        rows = np.array(list(filter(None, counted))).reshape(-1, len(kind.aggregate.fields))
        return Observations(rows, list(compress(self.clusters, counted)))

    def resampled(self, pool: frozenset[str]) -> Array | None:
        """From the questions in `pool`, or else from its own rows."""
        if pool not in self._draws:
            numbers = {name: number for number, name in enumerate(sorted(pool))}
            units = [numbers[name] for name in self.clusters] or list(range(len(self.items)))
            self._draws[pool] = _bootstrap(self.aggregation, self.items, units, len(pool or units))
        return self._draws[pool]


@dataclass(frozen=True)
class Figure:
    """The mean of its parts' values, as lm-eval's groups take it. A task's figure has one part."""

    parts: Sequence[Part]
    is_weighted: bool
    bounds: intervals.Bounds

    @property
    def value(self) -> float:
        return float(self._mean([part.value for part in self.parts]))

    def estimate(self) -> Estimate:
        value, seen = intervals.finite(self.value), [part.seen for part in self.parts if part.aggregate]
        if value is None:
            return intervals.NO_ESTIMATE
        if aggregate := self._pooled:
            found = intervals.estimate(aggregate, self._seen, self.bounds)
        elif not self.is_weighted and (aggregate := self._shared):
            found = intervals.macro(aggregate, seen, self.bounds)
        else:
            return _percentile_interval(value, self._resampled(), self._rows)
        return found.model_copy(update={"value": value})

    def minus(self, before: "Figure", changed: int) -> paired.Difference:
        """Both have the same rows in the same order, of which `changed` differ."""
        whole = all(len(p.seen.rows) == len(p.items) for f in (self, before) for p in f.parts if p.aggregate)
        if whole and (aggregate := self._pooled):
            first, second = before._seen, self._seen
            return paired.difference(aggregate, first.rows, second.rows, second.clusters, self.bounds)
        draws = before._resampled(), self._resampled()
        changes = None if draws[0] is None or draws[1] is None else draws[1] - draws[0]
        return _percentile_difference(self.value - before.value, changes, self._rows, changed)

    @property
    def _rows(self) -> int:
        """That are independent."""
        questions = {name for part in self.parts for name in part.clusters}
        return len(questions) or sum(len(part.items) for part in self.parts)

    @property
    def _seen(self) -> Observations:
        rows = np.concatenate([part.seen.rows for part in self.parts])
        return Observations(rows, [name for part in self.parts for name in part.seen.clusters])

    @property
    def _shared(self) -> Aggregate | None:
        first, *others = {part.aggregate for part in self.parts}
        return None if others else first

    @property
    def _pooled(self) -> Aggregate | None:
        """The aggregate that gives this figure from all rows at once."""
        if len(self.parts) == 1:
            return self._shared
        is_mean = self.is_weighted and self._shared is MEAN
        return MEAN if is_mean and all(len(part.seen.rows) == part.rows for part in self.parts) else None

    def _mean(self, values: Sequence[Any]) -> Any:
        if len(values) == 1:
            return values[0]
        return metrics.aggregate_subtask_metrics(values, [part.rows for part in self.parts], self.is_weighted)

    def _resampled(self) -> Array | None:
        """Tasks that share questions are drawn together. Others get another order of the draws each."""
        pools, orders, draws = list[frozenset[str]](), dict[object, Any](), []
        for own in (frozenset(part.clusters) for part in self.parts):
            joined = own.union(*(pool for pool in pools if not own.isdisjoint(pool)))
            pools = [pool for pool in pools if own.isdisjoint(pool)] + [joined]
        shuffle = np.random.default_rng(0).permutation
        for number, part in enumerate(self.parts):
            pool = next(each for each in pools if each.issuperset(part.clusters))
            if (found := part.resampled(pool)) is None:
                return None
            draws.append(found[orders.setdefault(pool or number, shuffle(DRAWS))])
        return np.asarray(self._mean(draws))


def _bootstrap(
    aggregation: Callable[[list[Any]], Any], items: list[Any], units: list[int], count: int
) -> Array | None:
    """`units` numbers each item's question, of `count`. Figures with one count get the same draws."""
    figure_of, random, values = _of_positions(aggregation, items), np.random.default_rng(0), []
    positions, numbers = np.arange(len(items)), np.array(units)
    started = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        for done in range(1, DRAWS + 1):
            try:
                times = np.bincount(random.integers(count, size=count), minlength=count)
                values.append(float(figure_of(positions.repeat(times[numbers]))))
            except Exception:  # it may need each row once, or every class
                return None
            if time.process_time() - started > 1 + done * _MOST_SECONDS_A_DRAW:
                return None
    return np.array(values) if all(map(math.isfinite, values)) else None


def _of_positions(aggregation: Callable[[list[Any]], Any], items: list[Any]) -> Callable[[Any], Any]:
    if aggregation not in _SACREBLEU:
        return lambda positions: aggregation([items[at] for at in positions.tolist()])
    # As in sacrebleu's own bootstrap, each sentence is counted once.
    metric = _SACREBLEU[aggregation]()
    references, replies = metrics._sacreformat(*list(zip(*items, strict=True))[:2])
    counts = np.array(metric._extract_corpus_statistics(replies, references))
    return lambda positions: metric._compute_score_from_stats(counts[positions].sum(0).tolist()).score


def _percentile_interval(value: float, draws: Array | None, rows: int) -> Estimate:
    if draws is None or rows < LEAST_ROWS or not np.ptp(draws):
        return Estimate(value=value, stderr=None, low=None, high=None)
    from scipy.special import ndtr, stdtrit

    # Hesterberg's correction: the bootstrap is too narrow on few rows, as the normal curve is.
    tail = float(ndtr(stdtrit(rows - 1, 0.025) * math.sqrt(rows / (rows - 1))))
    low, high = np.quantile(draws, [tail, 1 - tail], method="weibull").tolist()
    return Estimate(value=value, stderr=float(draws.std(ddof=1)), low=min(low, value), high=max(high, value))


def _percentile_difference(value: float, draws: Array | None, rows: int, changed: int) -> Difference:
    found = (
        _percentile_interval(value, draws, rows)
        if math.isfinite(value) and changed >= LEAST_CHANGED
        else None
    )
    if not found or not found.stderr:
        obstacle = f"{NEEDS}, and at least {LEAST_CHANGED} rows that changed"
        return Difference(rows, intervals.finite(value), obstacle=obstacle)
    from scipy.special import stdtr

    p_value = 2 * float(stdtr(changed - 1, -abs(value) / found.stderr))
    return Difference(rows, value, found.stderr, found.low, found.high, p_value)

"""Rankings of results on one benchmark, and their rows by model. The cells are those of `evalrun table`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Literal

from evalrun.results import matrix
from evalrun_api.summary import Estimate
from evalrun_viewer.executions import StoredResult

BENCHMARKS_A_PAGE = 6
Mark = Literal["best", "tied", ""]


@dataclass(slots=True)
class Entry:
    stored: StoredResult
    estimate: Estimate
    setup: int
    """Entries that share this number had the same rows, prompts, generation settings and scoring."""
    mark: Mark = ""
    """Against the others of its setup."""


@dataclass(frozen=True, eq=False)
class Ranking:
    label: str
    metric: str
    other_metrics: list[str]
    is_lower_better: bool
    entries: list[Entry]
    """Best first."""
    newest_first: list[Entry]
    lacking: list[StoredResult]
    """Results on this benchmark that do not have the metric."""
    setups: int

    @cached_property
    def extent(self) -> tuple[float, float]:
        return extent(self.entries)


@dataclass(frozen=True)
class MatrixRow:
    stored: StoredResult
    """One of the model's results."""
    cells: dict[str, list[Entry]]
    """By benchmark, newest first."""


def extent(entries: Iterable[Entry]) -> tuple[float, float]:
    estimates = (entry.estimate for entry in entries)
    figures = [x for each in estimates for x in (each.value, each.low, each.high) if x is not None] or [0]
    return min(figures), max(figures)


class Leaderboard:
    """Of one list of results, newest first. It keeps what it has worked out, for the next page."""

    def __init__(self, results: Sequence[StoredResult]) -> None:
        results = [each for each in results if each.status != "partial"]
        newest = newest_by_label(results)
        scored = {
            label: [each for each in found if _is_scored(each, label)] for label, found in newest.items()
        }
        self._scored = {label: found for label, found in scored.items() if found}
        self.labels = list(self._scored)
        current, ranked = (set(chain(*each.values())) for each in (newest, scored))
        self.superseded, self.unranked = len(results) - len(current), len(current) - len(ranked)
        self.ranking = lru_cache(32)(lambda label, metric: _rank(label, self._scored[label], metric))
        self.rows = lru_cache(4)(_rows)

    def prepare_first_page(self) -> None:
        self.rows(tuple(self.ranking(label, "") for label in self.labels[:BENCHMARKS_A_PAGE]))


def newest_by_label(results: Sequence[StoredResult]) -> dict[str, list[StoredResult]]:
    """A result gives way only to a newer one of the same run, model, step and evaluator."""
    found: dict[str, list[StoredResult]] = defaultdict(list)
    taken: dict[object, set[str]] = defaultdict(set)
    for each in results:
        labels = taken[each.run, each.model_key]
        for label in set(each.labels) - labels:
            found[label].append(each)
        labels.update(each.labels)
    return dict(sorted(found.items()))


def _is_scored(stored: StoredResult, label: str) -> bool:
    result = stored.summary.evaluators[label]
    return bool(result.metrics) and result.eval_type != "arena"


def _rank(label: str, results: Sequence[StoredResult], wanted_metric: str) -> Ranking:
    """By the metric that most results have, unless another is wanted."""
    summaries = [each.summary for each in results]
    counts = Counter(name for each in summaries for name in each.evaluators[label].metrics)
    metrics = [name for name, _ in counts.most_common()]
    metric = wanted_metric if wanted_metric in metrics else metrics[0]
    cells = matrix.column(summaries, label, metric)
    entries = [Entry(results[at], cell.estimate, cell.setup) for at, cell in cells.items()]
    lacking = [each for at, each in enumerate(results) if at not in cells]
    known = entries[0].stored.provenance.evaluators[label].metrics.get(metric)
    sign = 1 if known and known.lower_is_better else -1
    ranked = sorted(
        entries, key=lambda entry: (entry.estimate.value is None, sign * (entry.estimate.value or 0))
    )
    _mark(ranked)
    others = [name for name in metrics if name != metric]
    return Ranking(label, metric, others, sign == 1, ranked, entries, lacking, max(e.setup for e in entries))


def _rows(rankings: tuple[Ranking, ...]) -> list[MatrixRow]:
    rows: dict[object, MatrixRow] = {}
    for ranking in rankings:
        for entry in ranking.newest_first:
            if (model := entry.stored.model_key) not in rows:
                rows[model] = MatrixRow(entry.stored, {})
            rows[model].cells.setdefault(ranking.label, []).append(entry)
    return list(rows.values())


def by_score(rows: Sequence[MatrixRow], ranking: Ranking, is_reversed: bool) -> list[MatrixRow]:
    """Best first, unless reversed. The models that the ranking lacks come last either way."""
    places = {entry.stored: -place if is_reversed else place for place, entry in enumerate(ranking.entries)}
    label = ranking.label
    return sorted(
        rows, key=lambda row: places[row.cells[label][0].stored] if label in row.cells else math.inf
    )


def is_within_noise(one: Estimate, other: Estimate) -> bool:
    """Whether the 95% interval of their difference, made from their own (Newcombe, 1998), includes 0."""
    lower, upper = (one, other) if (one.value or 0) < (other.value or 0) else (other, one)
    if lower.value is None or upper.value is None or lower.high is None or upper.low is None:
        return False
    return upper.value - lower.value <= math.hypot(lower.high - lower.value, upper.value - upper.low)


def _mark(best_first: Sequence[Entry]) -> None:
    best: dict[int, Entry] = {}
    for entry in best_first:
        leader = best.setdefault(entry.setup, entry)
        if leader is not entry and entry.estimate.value is not None:
            leader.mark = "best"
            is_equal = entry.estimate.value == leader.estimate.value
            entry.mark = "tied" if is_equal or is_within_noise(entry.estimate, leader.estimate) else ""


_TICKS = 5
_MOST_LINES = 5
Line = dict[int, Entry]
"""By step."""


@dataclass(frozen=True)
class Chart:
    """Positions run from 0 to 1."""

    lines: dict[str, Line]
    steps: list[int]
    least: float
    most: float
    lines_left_out: int
    points_left_out: int

    def across(self, step: int) -> float:
        return (step - self.steps[0]) / (self.steps[-1] - self.steps[0])

    def height(self, value: float) -> float:
        return (value - self.least) / (self.most - self.least)

    @property
    def levels(self) -> list[float]:
        return [self.least + (self.most - self.least) * tick / (_TICKS - 1) for tick in range(_TICKS)]

    @property
    def labelled_steps(self) -> list[int]:
        def distance(step: int, tick: int) -> float:
            return abs(self.across(step) * (_TICKS - 1) - tick)

        nearest = {tick: min(self.steps, key=lambda step: distance(step, tick)) for tick in range(_TICKS)}
        return [step for tick, step in nearest.items() if distance(step, tick) < 0.35]


def chart(ranking: Ranking, most_points: int) -> Chart | None:
    """A ranking's scores over training steps.

    Of the trainings with the newest results. Scores on other rows or prompts make a line of their own.
    """
    found: dict[str, Line] = defaultdict(dict)
    for entry in ranking.newest_first:
        if entry.stored.step is not None and entry.estimate.value is not None:
            setup = f", setup {entry.setup}" if ranking.setups > 1 else ""
            found[entry.stored.training + setup].setdefault(entry.stored.step, entry)
    names = sorted(found, key=lambda name: len(found[name]) < 2)[:_MOST_LINES]
    lines = {name: _thinned(found[name], most_points // len(names)) for name in names}
    if len(steps := sorted({step for line in lines.values() for step in line})) < 2:
        return None
    least, most = extent(entry for line in lines.values() for entry in line.values())
    left_out = sum(len(found[name]) - len(line) for name, line in lines.items())
    return Chart(lines, steps, least, most if most > least else least + 1, len(found) - len(lines), left_out)


def _thinned(line: Line, most: int) -> Line:
    """Evenly, with the first and the last step."""
    steps = sorted(line)
    if len(steps) > most:
        steps = [steps[round(number * (len(steps) - 1) / (most - 1))] for number in range(most)]
    return {step: line[step] for step in steps}

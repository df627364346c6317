"""Models by benchmarks: each model's newest score on each. The viewer ranks the same columns."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from evalrun.results import setups, stored
from evalrun_api import suite
from evalrun_api.summary import Estimate, Summary


@dataclass(frozen=True)
class Cell:
    estimate: Estimate
    setup: int
    """From 1. Within a column, cells that share it had the same rows, prompts, generation and scoring."""
    summary: str


@dataclass(frozen=True)
class Matrix:
    metrics: dict[str, str]
    """Of each column, by its label. Suites come first."""
    rows: dict[str, dict[str, Cell]]
    """By model, then by label."""


def of(newest_first: Sequence[Summary], wanted_metrics: Sequence[str] = ()) -> Matrix:
    """A column shows the first of `wanted_metrics` that it has, or else what most results put first."""
    newest: dict[str, dict[str, Summary]] = defaultdict(dict)
    for name, summary in zip(_row_names(newest_first), newest_first, strict=True):
        for label in _labels(summary):
            newest[name].setdefault(label, summary)
    labels = dict.fromkeys(label for cells in newest.values() for label in cells)
    suites = {label for each in newest_first for label in each.suites or ()}
    metrics: dict[str, str] = {}
    # A model's steps are listed in their order.
    order = sorted(newest, key=lambda name: _order(name, next(iter(newest[name].values()))))
    rows: dict[str, dict[str, Cell]] = {name: {} for name in order}
    for label in sorted(labels, key=lambda label: label not in suites):
        names = [name for name in rows if label in newest[name]]
        summaries = [newest[name][label] for name in names]
        scores = [_scores(summary, label) for summary in summaries]
        usual = Counter(next(iter(each)) for each in scores).most_common(1)[0][0]
        had = [metric for metric in wanted_metrics if any(metric in each for each in scores)]
        metrics[label] = had[0] if had else usual
        for place, cell in column(summaries, label, metrics[label]).items():
            rows[names[place]][label] = cell
    return Matrix(metrics, rows)


def column(summaries: Sequence[Summary], label: str, metric: str) -> dict[int, Cell]:
    """By their place, for the summaries that have the metric. All must have the label."""
    found = {at: score for at, each in enumerate(summaries) if (score := _scores(each, label).get(metric))}
    numbers = _setups([summaries[at] for at in found], label, metric)
    return {at: Cell(found[at], setup, summaries[at].uri) for at, setup in zip(found, numbers, strict=True)}


def _labels(summary: Summary) -> list[str]:
    """An arena's ratings are of other models, so it has no score."""
    own = (label for label, each in summary.evaluators.items() if each.metrics and not each.arena)
    return [*(summary.suites or ()), *own]


def _scores(summary: Summary, label: str) -> dict[str, Estimate]:
    if result := summary.evaluators.get(label):
        return result.metrics
    return {suite.METRIC: (summary.suites or {})[label].overall}


def _row_names(summaries: Sequence[Summary]) -> Iterator[str]:
    """A model's runs share a row, unless two of them scored the same label."""
    runs: dict[tuple[str, str], set[str]] = defaultdict(set)
    for each in summaries:
        for label in _labels(each):
            runs[stored.model_of(each), label].add(stored.run_of(each))
    split = {model for (model, _), names in runs.items() if len(names) > 1}
    for each in summaries:
        model = stored.model_of(each)
        yield f"{model} ({stored.run_of(each)})" if model in split else model


def _order(name: str, summary: Summary) -> tuple[str, int, str]:
    origin = summary.provenance
    return origin.model.name if origin.model else origin.run, origin.step or 0, name


def _setups(summaries: Sequence[Summary], label: str, metric: str) -> list[int]:
    """A suite's setup is how it weighs its parts, and each part's own."""
    if all(label in each.evaluators for each in summaries):
        return setups.numbered([each.provenance for each in summaries], label, metric)
    parts = [_parts(each, label, metric) for each in summaries]
    numbers: dict[tuple[str, str], dict[int, int]] = {}
    for score in {score for each in parts for score in each}:
        places = [place for place, each in enumerate(parts) if score in each]
        found = setups.numbered([summaries[place].provenance for place in places], *score)
        numbers[score] = dict(zip(places, found, strict=True))
    known: dict[Hashable, int] = {}
    keys = (
        frozenset((score, weighing, numbers[score][place]) for score, weighing in each.items())
        for place, each in enumerate(parts)
    )
    return [known.setdefault(key, len(known) + 1) for key in keys]


def _parts(summary: Summary, label: str, metric: str) -> dict[tuple[str, str], str]:
    """By evaluator and metric, how it is weighed."""
    if not (found := (summary.suites or {}).get(label)):
        return {(label, metric): ""}
    return {
        (name, each): part.model_dump_json(exclude={"score"})
        for name, part in found.parts.items()
        if part.weight
        for each in part.metrics
    }

"""Models by benchmarks: each model's newest score on each."""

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
        for label in _scores(summary):
            newest[name].setdefault(label, summary)
    labels = dict.fromkeys(label for cells in newest.values() for label in cells)
    suites = {label for each in newest_first for label in each.suites or ()}
    metrics: dict[str, str] = {}
    # A model's steps are listed in their order.
    order = sorted(newest, key=lambda name: _order(name, next(iter(newest[name].values()))))
    rows: dict[str, dict[str, Cell]] = {name: {} for name in order}
    for label in sorted(labels, key=lambda label: label not in suites):
        column = {name: newest[name][label] for name in rows if label in newest[name]}
        scores = {name: _scores(summary)[label] for name, summary in column.items()}
        usual = Counter(next(iter(each)) for each in scores.values()).most_common(1)[0][0]
        had = [metric for metric in wanted_metrics if any(metric in each for each in scores.values())]
        metrics[label] = metric = had[0] if had else usual
        column = {name: summary for name, summary in column.items() if metric in scores[name]}
        for (name, summary), setup in zip(
            column.items(), _setups([*column.values()], label, metric), strict=True
        ):
            rows[name][label] = Cell(scores[name][metric], setup, summary.uri)
    return Matrix(metrics, rows)


def _scores(summary: Summary) -> dict[str, dict[str, Estimate]]:
    """An arena's ratings are of other models, so it has none."""
    overall = {label: {suite.METRIC: each.overall} for label, each in (summary.suites or {}).items()}
    return overall | {
        label: each.metrics for label, each in summary.evaluators.items() if each.metrics and not each.arena
    }


def _row_names(summaries: Sequence[Summary]) -> Iterator[str]:
    """A model's runs share a row, unless two of them scored the same label."""
    runs: dict[tuple[str, str], set[str]] = defaultdict(set)
    for each in summaries:
        for label in _scores(each):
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

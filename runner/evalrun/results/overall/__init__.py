"""A suite's overall score, and the difference between two results in it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from evalrun.results import formatting
from evalrun.results.comparison import Comparison
from evalrun.results.overall import weighted_mean
from evalrun.results.overall.weighted_mean import Pairing, Term
from evalrun.statistics.intervals import NO_ESTIMATE
from evalrun.statistics.paired import Difference
from evalrun_api.evaluator import Evaluator
from evalrun_api.summary import Estimate, EvaluatorResult, GroupResult, SuitePart, SuiteResult, Summary


def added(summary: Summary, evaluators: Sequence[Evaluator]) -> Summary:
    """A run that stopped early has scores of some rows only, and gets none."""
    suites: dict[str, dict[str, SuitePart]] = {}
    for evaluator in evaluators:
        if (overall := evaluator.overall) and not summary.stopped_early:
            part = SuitePart(
                **overall.model_dump(include={"chance", "groups", "design_effect"}),
                weight=1 if overall.weight is None else overall.weight,
                metrics=overall.metrics
                or [next(iter(summary.provenance.evaluators[evaluator.label].metrics))],
                score=NO_ESTIMATE,
            )
            score = estimate(summary, _terms(summary, evaluator.label, part, 1))
            suites.setdefault(overall.suite, {})[evaluator.label] = part.model_copy(update={"score": score})
    results = {
        label: SuiteResult(overall=estimate(summary, terms(summary, parts)), parts=parts)
        for label, parts in suites.items()
    }
    doubts = [f"{label}: {text}" for label, parts in suites.items() for text in _doubts(summary, parts)]
    return summary.model_copy(update={"suites": results or None, "warnings": [*summary.warnings, *doubts]})


def terms(summary: Summary, parts: Mapping[str, SuitePart]) -> list[Term]:
    """Their weights add up to 1."""
    total = sum(part.weight for part in parts.values())
    return [
        term
        for label, part in parts.items()
        if part.weight
        for term in _terms(summary, label, part, part.weight / total)
    ]


def leaderboard_terms(summary: Summary, weights: Mapping[str, float]) -> list[Term]:
    """Of a fleet's overall score, in which a label is a suite's or an evaluator's."""
    total, every = sum(weights.values()), list[Term]()
    for label, weight in weights.items():
        if suite := (summary.suites or {}).get(label):
            own = terms(summary, suite.parts)
        else:
            first = next(iter(summary.evaluators[label].metrics))
            own = [Term(label, first, dataset=summary.provenance.evaluators[label].dataset)]
        every += [replace(term, weight=term.weight * weight / total) for term in own]
    return every


def lacking(summary: Summary, wanted: Sequence[Term]) -> list[str]:
    return [term.name for term in wanted if _score(summary, term).value is None]


def difference(wanted: Sequence[Term], comparison: Callable[[str], Comparison]) -> Difference:
    """`comparison` gives an evaluator's two results, both of which have all the terms."""
    pairings = [
        Pairing(*paired.estimates(term.metric, term.group), paired.difference(term.metric, term.group))
        for term in wanted
        for paired in [comparison(term.evaluator)]
    ]
    return weighted_mean.difference(wanted, pairings)


def _terms(summary: Summary, label: str, part: SuitePart, weight: float) -> list[Term]:
    chances: list[tuple[str | None, float]] = [*part.groups.items()] or [(None, part.chance)]
    share, dataset = weight / len(chances) / len(part.metrics), summary.provenance.evaluators[label].dataset
    return [
        Term(label, metric, group, share, chance, part.design_effect, dataset)
        for metric in part.metrics
        for group, chance in chances
    ]


def estimate(summary: Summary, wanted: Sequence[Term]) -> Estimate:
    return weighted_mean.estimate(wanted, [_score(summary, term) for term in wanted])


def shifted(summary: Summary, wanted: Sequence[Term], shifts: Sequence[float | None]) -> float | None:
    """The value, had each term's score been moved by its shift."""
    values = zip((_score(summary, term).value for term in wanted), shifts, strict=True)
    return weighted_mean.total(wanted, [None if x is None or by is None else x + by for x, by in values])


def scored(summary: Summary, label: str, group: str | None) -> EvaluatorResult | GroupResult | None:
    result = summary.evaluators.get(label)
    return (result.groups or {}).get(group) if result and group is not None else result


def found(summary: Summary, term: Term) -> Estimate | None:
    rows = scored(summary, term.evaluator, term.group)
    return rows.metrics.get(term.metric) if rows else None


def _score(summary: Summary, term: Term) -> Estimate:
    return found(summary, term) or NO_ESTIMATE


def _doubts(summary: Summary, parts: Mapping[str, SuitePart]) -> list[str]:
    scores = {term.name: _score(summary, term) for term in terms(summary, parts)}
    valued = {name: each.value for name, each in scores.items() if each.value is not None}
    findings = {
        "There is no overall score, since these have no score": [n for n in scores if n not in valued],
        "The overall score has no interval, since these have none": [
            name for name in valued if scores[name].low is None
        ],
        "The overall score mixes scales, since these lie outside 0 to 1": [
            name for name, value in valued.items() if not 0 <= value <= 1
        ],
    }
    return [f"{text}: {formatting.listed(names)}." for text, names in findings.items() if names]

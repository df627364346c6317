"""Gathering the figures that a run's gates are judged on. A gate looks at one score, or at a suite's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from evalrun.plan.draft import about, read_baseline
from evalrun.plan.execution import Execution
from evalrun.plan.format import Plan, read_rows, scorer_of
from evalrun.results import formatting, gates, overall, setups
from evalrun.results.comparison import Comparison, NoWorstScore
from evalrun.results.gates import Finding
from evalrun.results.overall.weighted_mean import Term
from evalrun.results.reader import Result, samples
from evalrun.results.scored_rows import InvalidRow, ScoredRows
from evalrun.statistics.aggregates import CORPUS
from evalrun.statistics.paired import Difference
from evalrun.storage import NotFound, uris
from evalrun.tasks.protocol import Samples, Scorer
from evalrun.tasks.rows.row import EMPTY_TEXT
from evalrun_api.gate import Baseline, Gate
from evalrun_api.provenance import MetricProvenance, Provenance
from evalrun_api.summary import ComparedBaseline, GateResult, Summary

_SCORE_ANEW = (
    "to score the baseline anew from its stored responses, run its manifest again with this scoring and the "
    "same output.uri (and with this gate advisory, if it is in that manifest too)"
)


def check(execution: Execution, plan: Plan, summary: Summary) -> list[GateResult]:
    figures = _Figures(execution, plan, summary)
    return [
        gates.result(gate, figures.findings(gate), figures.baseline(gate)) for gate in execution.spec.gates
    ]


def after_stop(
    execution: Execution, plan: Plan, summary: Summary, failed: Mapping[int, str]
) -> list[GateResult]:
    """`failed` is by the gate's number. Rows that were chosen by one gate's failure decide no other."""
    figures = _Figures(execution, plan, summary)
    return [
        gates.result(gate, [("failed", f"stopped early: {failed[number]}")], figures.baseline(gate))
        if number in failed
        else gates.result(gate, [("inconclusive", "another gate stopped the run early")])
        for number, gate in enumerate(execution.spec.gates)
    ]


class _Figures:
    """Reads each samples file, and each pair of them, once."""

    def __init__(self, execution: Execution, plan: Plan, summary: Summary) -> None:
        self._execution, self._plan, self._summary = execution, plan, summary
        self._own, self._baselines = Result(summary=summary, found_at=summary.uri), Baselines(execution, plan)
        self._rows, self._unasked = cache(self._read_rows), cache(self._read_unasked)
        self._comparisons: dict[tuple[str, str], Comparison] = {}

    def baseline(self, gate: Gate) -> ComparedBaseline | None:
        if not gate.baseline:
            return None
        uri = uris.shown(self._baselines.uri(gate.baseline))
        if not (result := self._baselines.result(gate.baseline)):
            return ComparedBaseline(uri=uri)
        origin = result.summary.provenance
        return ComparedBaseline(
            uri=uri,
            execution_id=origin.execution_id,
            model=origin.model.name if origin.model else None,
            value=overall.estimate(result.summary, self._terms(gate)).value,
        )

    def findings(self, gate: Gate) -> list[Finding]:
        evaluator, terms = self._summary.evaluators.get(gate.evaluator), self._terms(gate)
        if evaluator and (own := self._scorer(gate.evaluator).findings(gate, evaluator)) is not None:
            return own
        if evaluator and gate.group and gate.group not in (evaluator.groups or {}):
            return [("inconclusive", f"no row is in the group {gate.group}")]
        if lacking := overall.lacking(self._summary, terms):
            return [("unsound", f"there is no score for {formatting.listed(lacking)}{self._why_none(terms)}")]
        return [*self._limits(gate, terms), *self._drop(gate, terms), *self._without_floor(gate)]

    def _without_floor(self, gate: Gate) -> list[Finding]:
        """With no bounds, a reply without an answer scores 0. That is credit if the metric goes lower."""
        metric, result = self._metric(gate), self._summary.evaluators.get(gate.evaluator)
        if (
            not metric
            or not result
            or metric.bounds
            or metric.lower_is_better
            or metric.aggregate == CORPUS.name
        ):
            return []
        if not (result.truncated or result.unparsed or result.filtered):
            return []
        baseline = self.baseline(gate)
        seen = self._rows(gate.evaluator).statistics(gate.metric).min(initial=0)
        if min(seen, gate.min or 0, (baseline and baseline.value) or 0) >= 0:
            return []
        return [
            ("unsound", "replies with no answer scored 0, which is not the lowest; give the metric `bounds`")
        ]

    def _scorer(self, label: str) -> Scorer:
        [evaluator] = (each for each in self._execution.spec.evaluators if each.label == label)
        return scorer_of(self._execution, self._plan, evaluator)

    def _terms(self, gate: Gate) -> list[Term]:
        """A baseline is weighed as this run is, so it needs the same evaluators but not the suite."""
        if suite := (self._summary.suites or {}).get(gate.evaluator):
            return overall.terms(self._summary, suite.parts)
        return [Term(gate.evaluator, gate.metric, gate.group)]

    def _metric(self, gate: Gate) -> MetricProvenance | None:
        """None for a suite's."""
        described = self._summary.provenance.evaluators.get(gate.evaluator)
        return described.metrics[gate.metric] if described else None

    def _why_none(self, terms: Sequence[Term]) -> str:
        results = (self._summary.evaluators[term.evaluator] for term in terms)
        return " (see the invalid rows, and maxInvalid)" * any(each.errors for each in results)

    def _limits(self, gate: Gate, terms: Sequence[Term]) -> list[Finding]:
        if gate.min is None and gate.max is None:
            return []
        parts = {(term.evaluator, term.group) for term in terms}
        rows = sum(each.valid for part in parts if (each := overall.scored(self._summary, *part)))
        found = gates.bounds(gate, overall.estimate(self._summary, terms).value, rows)
        if not (failed := sum(len(self._failed(*part)) for part in parts)):
            return found
        worst: list[Finding] = []
        for other, upward in (("max", False), ("min", True)):
            limit = gate.model_copy(update={other: None})
            if (limit.min, limit.max) == (None, None):
                continue
            shifts = [
                self._rows(t.evaluator).shift(t.metric, t.group, self._failed(t.evaluator, t.group), upward)
                for t in terms
            ]
            value = overall.shifted(self._summary, terms, shifts)
            worst += [gates.NO_WORST] if value is None else gates.bounds(limit, value, rows + failed)
        return gates.despite_failures(found, worst, f"{failed} rows failed")

    def _drop(self, gate: Gate, terms: Sequence[Term]) -> list[Finding]:
        if not gate.baseline:
            return []
        baseline = self._baselines.vetted(gate.baseline, terms, self._summary.provenance)
        if not isinstance(baseline, Result):
            return [baseline]
        try:
            paired = {term.evaluator: self._comparison(baseline, term.evaluator) for term in terms}
        except NotFound as error:
            return [("inconclusive", f"the baseline's samples are missing: {error}")]
        change = self._change(gate, terms, baseline, paired)
        count = sum(each.baseline is not None for each in self._execution.spec.gates)
        found = [gates.drop(gate, change, count)]
        if not self._metric(gate):
            found += _too_few_pairs(gate, paired)
        filled = {label: each.at_worst(self._unasked(label)) for label, each in paired.items()}
        failed = [filled[label].failed(group) for label, group in {(t.evaluator, t.group) for t in terms}]
        before, after = map(sum, zip(*failed, strict=True))
        if not before and not after:
            return found
        try:
            at_worst = self._at_worst(gate, terms, change.difference, filled)
            worst = gates.drop(gate, replace(change, difference=at_worst, warnings=()), count)
        except NoWorstScore:
            worst = gates.NO_WORST
        return gates.despite_failures(
            found, [worst], f"{after} rows failed here and {before} in the baseline"
        )

    def _change(
        self, gate: Gate, terms: Sequence[Term], baseline: Result, paired: Mapping[str, Comparison]
    ) -> gates.Change:
        both = baseline, self._own
        is_sample = any(
            each.summary.provenance.evaluators[label].is_sample for each in both for label in paired
        )
        if not (metric := self._metric(gate)):
            notes = [f"in {label} {note}" for label, each in paired.items() for note in each.notes()]
            return gates.Change(
                overall.difference(terms, paired.__getitem__),
                False,
                notes,
                slack=gates.SLACK if is_sample else None,
            )
        label, found = gate.evaluator, None
        if metric.aggregate == CORPUS.name:
            found = self._scorer(label).difference(gate, *(self._added(r, label) for r in both))
        size = max(1, abs(overall.estimate(baseline.summary, terms).value or 0))
        scale = metric.bounds[1] - metric.bounds[0] if metric.bounds else size
        return gates.Change(
            found or paired[label].difference(gate.metric, gate.group),
            metric.lower_is_better,
            paired[label].notes(),
            paired[label].scored(gate.group),
            gates.SLACK * scale if is_sample else None,
        )

    def _at_worst(
        self, gate: Gate, terms: Sequence[Term], found: Difference, filled: Mapping[str, Comparison]
    ) -> Difference:
        if not (metric := self._metric(gate)):
            return overall.difference(terms, filled.__getitem__)
        comparison = filled[gate.evaluator]
        if metric.aggregate != CORPUS.name:
            return comparison.difference(gate.metric, gate.group)
        if not metric.bounds:
            raise NoWorstScore
        reach = (metric.bounds[1] - metric.bounds[0]) * comparison.failed_share(gate.group)
        return found.moved(reach if metric.lower_is_better else -reach, comparison.pairs(gate.group))

    def _failed(self, label: str, group: str | None) -> list[InvalidRow]:
        """Rows that were asked, and got no score."""
        if not self._summary.evaluators[label].errors:
            return []
        invalid, unasked = self._rows(label).invalid.values(), self._unasked(label)
        return [row for row in invalid if group in row.groups and row.line not in unasked]

    def _read_unasked(self, label: str) -> set[int]:
        """The lines of the rows that are at fault themselves."""
        errors = self._summary.evaluators[label].errors
        rows = read_rows(self._execution, self._plan, label) if self._plan.evaluators[label].invalid else ()
        empty = self._rows(label).invalid.values() if EMPTY_TEXT in errors else ()
        return {line for line, row in enumerate(rows, 1) if row.error and not row.has_failed} | {
            row.line for row in empty if row.error == EMPTY_TEXT
        }

    def _read_rows(self, label: str) -> ScoredRows:
        described = self._summary.provenance.evaluators[label]
        return ScoredRows(samples(self._execution.storage, self._own, label), described)

    def _added(self, result: Result, label: str) -> Samples:
        names = result.summary.provenance.evaluators[label].columns
        lines = (each for each in samples(self._execution.storage, result, label) if each[names["valid"]])
        return ({part: line.get(name) for part, name in names.items()} for line in lines)

    def _comparison(self, baseline: Result, label: str) -> Comparison:
        if (key := (baseline.found_at, label)) not in self._comparisons:
            with about("A gate's baseline"):
                self._comparisons[key] = Comparison.read(self._execution.storage, baseline, self._own, label)
        return self._comparisons[key]


def _too_few_pairs(gate: Gate, paired: Mapping[str, Comparison]) -> list[Finding]:
    """By evaluator: in a suite a small one weighs as much as a large one, and would vanish in a total."""
    share = gate.min_paired_share
    few = [label for label, each in paired.items() if each.pairs() < share * max(each.scored())]
    advice = f"use the same rows, or lower minPairedShare ({share:g})"
    return [("inconclusive", f"too few rows pair in {formatting.listed(few)}; {advice}")] if few else []


class Baselines:
    """Finds a gate's baseline, and decides whether it can serve. Reads each once."""

    def __init__(self, execution: Execution, plan: Plan) -> None:
        self._execution, self._results = execution, dict(plan.baselines)

    def uri(self, baseline: Baseline) -> str:
        return baseline.location(self._execution.spec.output.uri, self._execution.run.metadata.namespace)

    def result(self, baseline: Baseline) -> Result | None:
        # Another run may end after this one was planned, so its result is read only now.
        if (uri := self.uri(baseline)) not in self._results:
            self._results[uri] = read_baseline(self._execution, uri)
        return self._results[uri]

    def vetted(self, baseline: Baseline, terms: Sequence[Term], own: Provenance) -> Result | Finding:
        """The result, or why `own` cannot be compared with it in these scores."""
        if not (result := self.result(baseline)):
            return "inconclusive", f"the baseline {uris.shown(self.uri(baseline))} is missing"
        summary = result.summary
        if summary.stopped_early:
            return "inconclusive", "the baseline stopped early, and a partial result is no baseline"
        if absent := [term.name for term in terms if overall.found(summary, term) is None]:
            return "inconclusive", f"the baseline has no score for {formatting.listed(absent)}"
        for term in terms:
            if obstacle := setups.differences(summary.provenance, own, term.evaluator, term.metric).obstacle:
                return "unsound", f"in {term.evaluator} {obstacle}; {_SCORE_ANEW}"
        return result

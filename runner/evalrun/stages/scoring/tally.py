"""Summing an evaluator's scored rows up, holding only their numbers."""

import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from evalrun.plan.invalid_rows import InvalidRows
from evalrun.results import formatting
from evalrun.results.scored_rows import added_names
from evalrun.stages.scoring.samples import Scored, tool_call_warnings
from evalrun.statistics import intervals
from evalrun.tasks.protocol import MetricInfo, Scorer
from evalrun.tasks.rows.row import Row
from evalrun_api.summary import Estimate, EvaluatorResult, GroupResult

_MOST_TRUNCATED = 0.1


class _Statistics:
    def __init__(self, metrics: Sequence[MetricInfo]) -> None:
        self.rows = self.valid = 0
        self.invalid = InvalidRows()
        self.groups: set[str | None] = set()
        self._metrics = metrics
        self._numbers = [array("d") for _ in metrics]
        self._clusters: list[str] = []

    def add(self, row: Row, scored: Scored) -> None:
        self.rows += 1
        self.invalid.add(row.place, scored.error, scored.error_message)
        self.groups.add(row.group)
        self.valid += not scored.error
        if row.cluster is not None and not scored.error:
            self._clusters.append(sys.intern(row.cluster))
        for numbers, of_row in zip(self._numbers, scored.statistics, strict=False):
            numbers.extend(of_row)

    def observations(self, index: int) -> intervals.Observations:
        rows = np.array(self._numbers[index]).reshape(-1, len(self._metrics[index].aggregate.fields))
        return intervals.Observations(rows, self._clusters)

    def estimates(self) -> dict[str, Estimate]:
        return {
            m.name: intervals.estimate(m.aggregate, self.observations(index), m.bounds)
            for index, m in enumerate(self._metrics)
        }


class Tally:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._metrics = scorer, (metrics := scorer.metrics)
        self._all = _Statistics(metrics)
        self.invalid = self._all.invalid
        self._groups: dict[str, _Statistics] = defaultdict(lambda: _Statistics(metrics))
        self._breakdowns: dict[str, _Statistics] = defaultdict(lambda: _Statistics(metrics))
        self._flags: Counter[str] = Counter()
        self._replies = self._truncated_replies = 0
        self._events: Counter[Hashable] = Counter()

    def add(self, row: Row, scored: Scored) -> None:
        self._all.add(row, scored)
        self._flags.update(scored.flags)
        # A row may hold its response among its keys, with a flag and no reply.
        self._replies += scored.replies or not scored.error
        self._truncated_replies += scored.truncated_replies or "truncated" in scored.flags
        if row.group is not None:
            self._groups[row.group].add(row, scored)
        for name in row.breakdowns:
            self._breakdowns[name].add(row, scored)
        if scored.events:
            self._events.update(scored.events)

    def result(self, samples_uri: str, notes: Mapping[str, int]) -> EvaluatorResult:
        flags = self._flags.copy()
        groups = dict(sorted(self._groups.items()))
        result = EvaluatorResult(
            eval_type=self._scorer.evaluator.eval_type,
            samples=samples_uri,
            rows=self._all.rows,
            valid=self._all.valid,
            truncated=flags.pop("truncated", 0),
            unparsed=flags.pop("unparsed", 0),
            filtered=flags.pop("filtered", 0),
            errors=dict(sorted(self.invalid.counts.items())),
            metrics=self._all.estimates(),
            notes={**notes, **flags},
            groups={
                name: GroupResult(rows=g.rows, valid=g.valid, metrics=g.estimates())
                for name, g in (groups | dict(sorted(self._breakdowns.items()))).items()
            }
            or None,
            macro=self._macro(list(groups.values())) if groups else None,
        )
        column = added_names(self._scorer.evaluator.output_columns)["tool_calls"]
        warnings = [
            *self._truncation(),
            *([] if self._scorer.has_own_estimates else self._without_interval(result)),
            *tool_call_warnings(result.notes, result.rows, column),
        ]
        completed = self._scorer.complete(result.model_copy(update={"warnings": warnings}), self._events)
        return self._held_to_max_invalid(completed)

    def _held_to_max_invalid(self, result: EvaluatorResult) -> EvaluatorResult:
        """No figure rests on a group with too many invalid rows. A joint one may weigh each group alike."""
        every, most = self._groups | self._breakdowns, self._scorer.evaluator.max_invalid
        thin = {name: each.invalid for name, each in sorted(every.items()) if each.invalid.are_too_many(most)}
        if not thin:
            return result
        joint, thin_groups = {m.name for m in self._metrics if m.is_joint}, thin.keys() & self._groups.keys()

        def held(metrics: Mapping[str, Estimate], rows: _Statistics, is_thin: bool) -> dict[str, Estimate]:
            void = metrics.keys() if is_thin else joint if rows.groups & thin_groups else ()
            return {name: intervals.NO_ESTIMATE if name in void else each for name, each in metrics.items()}

        groups = {
            name: each.model_copy(
                update={"metrics": held(each.metrics, every.get(name, self._all), name in thin)}
            )
            for name, each in (result.groups or {}).items()
        }
        counts = formatting.listed([f"{name} ({n.invalid} of {n.to_score})" for name, n in thin.items()])
        warning = (
            f"More rows than maxInvalid allows ({most:g}) are invalid in {counts}, so no figure that rests "
            "on such a group is given."
        )
        changes = {
            "metrics": held(result.metrics, self._all, False),
            "groups": groups or None,
            "macro": result.macro and held(result.macro, self._all, bool(thin_groups)),
            "warnings": [*result.warnings, warning],
        }
        return result.model_copy(update=changes)

    def _without_interval(self, result: EvaluatorResult) -> list[str]:
        """One warning for each reason."""
        places = [
            ("", result.metrics, [self._all]),
            ("'s macro average", result.macro or {}, self._groups.values()),
        ]
        places += [
            (f" in {name}", (result.groups or {})[name].metrics, [group])
            for name, group in sorted((self._groups | self._breakdowns).items())
        ]
        lacking: dict[str, list[str]] = defaultdict(list)
        for place, estimates, parts in places:
            for index, metric in enumerate(self._metrics):
                found = estimates.get(metric.name)
                if found and found.value is not None and found.low is None and not metric.is_joint:
                    seen = [part.observations(index) for part in parts]
                    lacking[intervals.why_none(metric.aggregate, seen, metric.bounds)].append(
                        metric.name + place
                    )
        return [f"No interval for {formatting.listed(names)}: {reason}." for reason, names in lacking.items()]

    def _truncation(self) -> list[str]:
        cut, replies = self._truncated_replies, self._replies
        if cut <= _MOST_TRUNCATED * replies:
            return []
        on_purpose = (
            " Where the limit is short on purpose, set gradeTruncated: true to grade them as they stand."
        )
        return [
            f"{cut} of {replies} replies ({cut / replies:.0%}) were truncated, so the scores may be too low. "
            "Raise generation.maxTokens or, for a thinking model, generation.thinkingTokens."
            + on_purpose
            * (not self._scorer.evaluator.grade_truncated)
        ]

    def _macro(self, groups: list[_Statistics]) -> dict[str, Estimate]:
        return {
            metric.name: intervals.macro(
                metric.aggregate, [group.observations(index) for group in groups], metric.bounds
            )
            for index, metric in enumerate(self._metrics)
        }

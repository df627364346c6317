"""One result's samples: the added columns' names, the numbers, and what failed rows could have scored."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalrun.statistics import aggregates, intervals
from evalrun.statistics.aggregates import Aggregate, Array
from evalrun.statistics.intervals import Bounds
from evalrun_api.evaluator import OutputColumns
from evalrun_api.provenance import EvaluatorProvenance

Samples = Iterable[dict[str, Any]]
_FIXED = (
    "id",
    "group",
    "breakdowns",
    "cluster",
    "flags",
    "reasoning",
    "trajectory",
    "metrics",
    "details",
    "tool_calls",
)


@dataclass(frozen=True)
class InvalidRow:
    line: int
    error: str
    group: str | None
    groups: frozenset[str | None]
    """All that it counts in. None is the whole."""
    cluster: str | None


class ScoredRows:
    """The valid rows are numbered from 0."""

    def __init__(self, samples: Samples, described: EvaluatorProvenance) -> None:
        names, self._described = described.columns, described
        self.lines, self.scores = array("q"), array("d")
        self.clusters: list[str] = []
        self.groups: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self.invalid: dict[int, InvalidRow] = {}
        """By line."""
        self._statistics = {metric: array("d") for metric in described.metrics}
        fields = {metric: self.aggregate(metric).fields for metric in described.metrics}
        ids: list[bytes] = []
        cluster_names: dict[str, str] = {}
        for line, sample in enumerate(samples, 1):
            ids.append(sample[names["id"]].encode())
            own_group, cluster = sample.get(names["group"]), sample.get(names["cluster"])
            groups = {own_group, *sample.get(names["breakdowns"], ())}
            if not sample[names["valid"]]:
                error = sample.get(names["error"], "")
                self.invalid[line] = InvalidRow(line, error, own_group, frozenset({None, *groups}), cluster)
                continue
            number = len(self.lines)
            self.lines.append(line)
            self.scores.append(math.nan if (score := sample[names["score"]]) is None else score)
            for group in groups:
                if group is not None:
                    self.groups[group].append(number)
            if cluster is not None:
                self.clusters.append(cluster_names.setdefault(cluster, cluster))
            for metric, numbers in self._statistics.items():
                numbers.extend(sample[names["metrics"]][metric][field] for field in fields[metric])
        self.ids = np.array(ids, "S")
        """Of every line, valid or not."""

    def numbers(self) -> NDArray[np.intp]:
        """For every line: its row's number, or -1 if it is invalid."""
        found = np.full(len(self.ids), -1)
        found[np.array(self.lines, np.intp) - 1] = np.arange(len(self.lines))
        return found

    def within(self, group: str | None) -> NDArray[np.intp]:
        return np.arange(len(self.lines)) if group is None else np.array(self.groups.get(group, ()), np.intp)

    def aggregate(self, metric: str) -> Aggregate:
        return aggregates.BY_NAME[self._described.metrics[metric].aggregate]

    def statistics(self, metric: str) -> Array:
        return np.array(self._statistics[metric]).reshape(-1, len(self.aggregate(metric).fields))

    def shift(
        self, metric: str, group: str | None, failed: Sequence[InvalidRow], upward: bool
    ) -> float | None:
        """How far the figure moves if these rows get the highest score, or the lowest. None without one."""
        aggregate, bounds = self.aggregate(metric), self._described.metrics[metric].bounds
        if not failed:
            return 0.0
        if aggregate is aggregates.CORPUS:
            reach = bounds and (bounds[1] - bounds[0]) * self.share(group, [each.group for each in failed])
            return reach and (reach if upward else -reach)
        every = self.statistics(metric)
        extreme, rows = extreme_row(aggregate, every, bounds, upward), every[self.within(group)]
        if extreme is None or not len(rows):
            return None
        filled = np.vstack([rows, *[extreme] * len(failed)])
        return float(aggregate.of(intervals.means(filled)) - aggregate.of(intervals.means(rows)))

    def share(self, group: str | None, own_groups: Sequence[str | None]) -> float:
        """The part that further rows of these groups have in a figure, which may weigh its groups alike."""
        rows = set(self.within(group).tolist())
        inner = [each for each in map(set, self.groups.values()) if each <= rows]
        # A breakdown that holds other groups is no part of its own.
        parts = [a for a in inner if not any(b < a for b in inner)]
        counts = Counter(name for name in own_groups if name is not None)
        shares = [count / (count + len(self.groups.get(name, ()))) for name, count in counts.items()]
        return max(len(own_groups) / (len(own_groups) + len(rows)), sum(shares) / max(len(parts), 1))


def extreme_row(aggregate: Aggregate, seen: Array, bounds: Bounds, upward: bool) -> Array | None:
    """The statistics of a row with the highest score or the lowest, as heavy as the heaviest of `seen`."""
    if aggregate is aggregates.F1:
        decisions = seen.sum(axis=1).max(initial=1)
        return np.array([decisions, 0, 0] if upward else [0, 0, decisions])
    weight = aggregate.parts(seen)[1].max(initial=1)
    if aggregate.is_likelihood:
        return None if upward else np.array([0, weight])
    if not (known := intervals.known_range(aggregate, intervals.row_scores(aggregate, [seen]), bounds)):
        return None
    return np.array([known[upward] * weight, weight][: len(aggregate.fields)])


def added_names(settings: OutputColumns) -> dict[str, str]:
    names = settings.model_dump(exclude={"suffix"}) | {part: f"eval_{part}" for part in _FIXED}
    return {part: name + settings.suffix for part, name in names.items()}

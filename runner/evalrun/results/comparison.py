"""Two results of one evaluator, paired row by row. Samples stream through; only their numbers are kept."""

import copy
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evalrun.results import reader, setups
from evalrun.results.reader import Result
from evalrun.results.scored_rows import Samples, ScoredRows, extreme_row
from evalrun.statistics import aggregates, intervals, paired
from evalrun.statistics.aggregates import Aggregate, Array
from evalrun.storage import Storage
from evalrun_api.summary import Estimate

# A row that fits neither model's window hides no difference between them.
_TOO_LONG = "prompt_too_long"
_Ids = Sequence[str] | NDArray[np.bytes_]


class NoWorstScore(Exception):
    """A row failed, and the metric has no limit to count it at."""


@dataclass(frozen=True)
class Flip:
    """A row whose eval_score changed."""

    id: str
    line: int
    """In the second result's samples.jsonl."""
    before: float | None
    after: float | None


def pair_rows(first_ids: _Ids, second_ids: _Ids) -> NDArray[np.intp]:
    """Of each row that both have, in the second's order: its index in the first, and in the second.

    Rows pair by eval_id; rows of equal content, in the order of their files.
    """
    _, *places = np.intersect1d(_keys(first_ids), _keys(second_ids), assume_unique=True, return_indices=True)
    return np.column_stack(places)[np.argsort(places[1])]


def _keys(ids: _Ids) -> NDArray[np.bytes_]:
    """For every row: its id, and which of the rows with that id it is."""
    texts = ids if isinstance(ids, np.ndarray) else np.array([each.encode() for each in ids], "S")
    order = np.argsort(texts, kind="stable")
    ordered, repeats = texts[order], np.empty(len(order), np.intp)
    repeats[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return np.strings.add(np.strings.add(texts, b":"), repeats.astype("S10"))


class Comparison:
    def __init__(self, first: Result, second: Result, label: str, before: Samples, after: Samples) -> None:
        origins = first.summary.provenance, second.summary.provenance
        self._sources = origins[0].evaluators[label], origins[1].evaluators[label]
        self._differences = cache(partial(setups.differences, *origins, label))
        self._partial = [
            name for name, each in (("first", first), ("second", second)) if each.summary.stopped_early
        ]
        self._before, self._after = map(ScoredRows, (before, after), self._sources)
        self.lines = pair_rows(self._before.ids, self._after.ids) + 1
        """Of each row that both have: its line in the first, and in the second."""
        self._numbers = np.column_stack(
            [rows.numbers()[self.lines[:, side] - 1] for side, rows in enumerate((self._before, self._after))]
        )
        self._counted: NDArray[np.bool_] = np.asarray((self._numbers >= 0).all(axis=1))

    @classmethod
    def read(cls, storage: Storage, first: Result, second: Result, label: str) -> Self:
        return cls(first, second, label, *(reader.samples(storage, each, label) for each in (first, second)))

    def at_worst(self, unasked: Set[int]) -> Self:
        """With the rows that failed: at their best in the first result, and at their worst in the second.

        `unasked` holds the second's lines that were invalid before any model was asked.
        """
        worst = copy.copy(self)
        worst._counted = np.ones_like(self._counted)
        for place in np.flatnonzero((self._numbers < 0).all(axis=1)):
            first, second = self.lines[place]
            errors = {self._before.invalid[first].error, self._after.invalid[second].error}
            worst._counted[place] = second not in unasked and errors != {_TOO_LONG}
        return worst

    @property
    def metrics(self) -> list[str]:
        return [name for name in self._sources[1].metrics if name in self._sources[0].metrics]

    def is_lower_better(self, metric: str) -> bool:
        return self._sources[1].metrics[metric].lower_is_better

    def bounds(self, metric: str) -> intervals.Bounds:
        return self._sources[1].metrics[metric].bounds or self._sources[0].metrics[metric].bounds

    def scored(self, group: str | None = None) -> tuple[int, int]:
        """How many rows each result has to pair."""
        return len(self._before.within(group)), len(self._after.within(group))

    def pairs(self, group: str | None = None) -> int:
        return int(self._chosen(group).sum())

    def failed(self, group: str | None = None) -> tuple[int, int]:
        """How many of the pairs each result has no score for. Zero, but for `at_worst`."""
        first, second = (self._numbers[self._chosen(group)] < 0).sum(axis=0)
        return int(first), int(second)

    def failed_share(self, group: str | None) -> float:
        """The part that those pairs have in a figure that is no sum over rows."""
        places = np.flatnonzero(self._chosen(group) & (self._numbers < 0).any(axis=1))
        rows = (self._after.invalid.get(b) or self._before.invalid[a] for a, b in self.lines[places])
        return self._after.share(group, [row.group for row in rows])

    def difference(self, metric: str, group: str | None = None) -> paired.Difference:
        obstacle = self._differences(metric).obstacle
        if not obstacle and self._after.aggregate(metric) is aggregates.CORPUS:
            obstacle = "it is no sum over rows, so only a gate with maxDrop can compare it"
        if obstacle:
            return paired.Difference(self.pairs(group), obstacle=obstacle)
        return paired.difference(*self._paired(metric, group), self.bounds(metric))

    def estimates(self, metric: str, group: str | None = None) -> tuple[Estimate, Estimate]:
        """Each result's score on the rows that pair."""
        if self._differences(metric).obstacle:
            return intervals.NO_ESTIMATE, intervals.NO_ESTIMATE
        aggregate, *sides, clusters = self._paired(metric, group)
        first, second = (
            intervals.estimate(aggregate, intervals.Observations(rows, clusters), self.bounds(metric))
            for rows in sides
        )
        return first, second

    def _chosen(self, group: str | None) -> NDArray[np.bool_]:
        if group is None:
            return self._counted
        invalid = [line for line, row in self._after.invalid.items() if group in row.groups]
        is_valid_there = np.isin(self._numbers[:, 1], self._after.within(group))
        return np.asarray(self._counted & (is_valid_there | np.isin(self.lines[:, 1], invalid)))

    def _paired(self, metric: str, group: str | None) -> tuple[Aggregate, Array, Array, list[str]]:
        aggregate, chosen = self._after.aggregate(metric), self._chosen(group)
        numbers, sides = self._numbers[chosen], (self._before, self._after)
        statistics = [rows.statistics(metric) for rows in sides]
        seen = np.vstack(statistics)
        for side in np.flatnonzero((numbers < 0).any(axis=0)):
            upward = bool(side) == self.is_lower_better(metric)
            if (extreme := extreme_row(aggregate, seen, self.bounds(metric), upward)) is None:
                raise NoWorstScore
            statistics[side] = np.vstack([statistics[side], extreme])  # where number -1 finds it
        # Rows that either result knows to belong together are not independent.
        side = int(bool(self._after.clusters))
        rows, places = sides[side], zip(numbers[:, side], self.lines[chosen, side], strict=True)
        clusters = [
            rows.clusters[number] if number >= 0 else rows.invalid[line].cluster or ""
            for number, line in (places if rows.clusters else ())
        ]
        return aggregate, statistics[0][numbers[:, 0]], statistics[1][numbers[:, 1]], clusters

    def flips(self) -> list[Flip]:
        if len({next(iter(source.metrics)) for source in self._sources}) > 1:
            return []
        flips, is_valid = [], (self._numbers >= 0).all(axis=1)
        for first, second in self._numbers[is_valid].tolist():
            before, after = map(intervals.finite, (self._before.scores[first], self._after.scores[second]))
            if before != after:
                line = self._after.lines[second]
                flips.append(Flip(self._after.ids[line - 1].decode(), line, before, after))
        return flips

    def obstacles(self) -> list[str]:
        """Which metrics do not compare, and why."""
        found: dict[str, list[str]] = {}
        for metric in self.metrics:
            if obstacle := self._differences(metric).obstacle:
                found.setdefault(obstacle, []).append(metric)
        return [f"{why}, so {', '.join(names)} cannot be compared" for why, names in found.items()]

    def notes(self) -> list[str]:
        """What else differs."""
        found = self._differences().notes() + [
            f"the {name} result is partial: its run stopped early, on rows that lean toward a failure"
            for name in self._partial
        ]
        alone = [count - self.pairs() for count in self.scored()]
        if any(alone):
            found.append(
                f"the scored rows differ: {alone[0]} only in the first, {alone[1]} only in the second"
            )
        return found

    def warnings(self) -> list[str]:
        return self.obstacles() + self.notes()

"""What changed from one result to another: by metric, by group and by row."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from evalrun.results.comparison import Comparison
from evalrun.statistics.paired import Difference
from evalrun_viewer.executions import StoredResult
from evalrun_viewer.samples import IndexedRow, SampleIndex

Change = Literal["worse", "better", "same", "unscored"]
CHANGES: tuple[Change, ...] = ("worse", "better", "same", "unscored")


@dataclass(frozen=True, slots=True)
class RowPair:
    before: IndexedRow
    after: IndexedRow
    scores: tuple[float | None, float | None]
    change: Change


class ResultComparison:
    def __init__(
        self, first: StoredResult, second: StoredResult, label: str, before: SampleIndex, after: SampleIndex
    ) -> None:
        self._before, self._after = before, after
        self._whole = Comparison(first.result, second.result, label, before.samples(), after.samples())
        self.groups = list(second.summary.evaluators[label].groups or ())
        self.metrics, self.warnings = self._whole.metrics, self._whole.warnings()
        self.pairs, self.losses = lru_cache(2)(self._pairs), lru_cache(None)(self._losses)
        self.difference = lru_cache(None)(self._whole.difference)

    def _pairs(self, metric: str) -> list[RowPair]:
        """The rows that got worse come first, then those that got better."""
        before, after = self._before.scores(metric), self._after.scores(metric)
        sign, pairs = self._sign(metric), []
        for first, second in (self._whole.lines - 1).tolist():
            rows, scores = (
                (self._before.rows[first], self._after.rows[second]),
                (before[first], after[second]),
            )
            pairs.append(RowPair(*rows, scores, _change(*scores, sign)))
        return sorted(pairs, key=lambda pair: CHANGES.index(pair.change))

    def _losses(self, metric: str) -> list[tuple[str, Difference]]:
        """The groups that got worse, by their drop times their rows: one unlucky row does not lead."""
        found = {group: self.difference(metric, group) for group in self.groups}
        gains = {group: self._sign(metric) * (each.value or 0) * each.pairs for group, each in found.items()}
        return [(group, found[group]) for group in sorted(gains, key=gains.__getitem__) if gains[group] < 0]

    def _sign(self, metric: str) -> int:
        return -1 if self._whole.is_lower_better(metric) else 1


def comparable_labels(first: StoredResult, second: StoredResult) -> list[str]:
    """Ratings compare only within one arena."""
    ours, theirs = second.summary.evaluators, first.summary.evaluators
    return [label for label in ours if label in theirs and not (ours[label].arena or theirs[label].arena)]


def _change(before: float | None, after: float | None, sign: int) -> Change:
    if before is None or after is None:
        return "unscored"
    return "same" if before == after else "better" if sign * (after - before) > 0 else "worse"

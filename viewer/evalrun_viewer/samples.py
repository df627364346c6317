"""One evaluator's samples, ready to be filtered and searched. Only their outline stays in memory."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evalrun.core.spool import Spool
from evalrun.results.report import cards
from evalrun.statistics import aggregates, intervals
from evalrun_api.provenance import EvaluatorProvenance

FILTERS = ("wrong", "right", "truncated", "filtered", "unparsed", "invalid")
_NOT_SEARCHED = ("id", "metrics", "valid", "score")


@dataclass(frozen=True, slots=True)
class IndexedRow:
    line: int
    marks: tuple[str, ...]
    groups: tuple[str, ...]


class SampleIndex:
    def __init__(self, samples: Iterable[dict[str, Any]], described: EvaluatorProvenance) -> None:
        self._described, names = described, described.columns
        self._samples, self._texts = Spool[dict[str, Any]](), Spool[str]()
        self.rows: list[IndexedRow] = []
        skipped, fields = {names[part] for part in _NOT_SEARCHED}, dict[str, Any]()
        for line, sample in enumerate(samples, 1):
            outcome = cards.outcome(sample[names["score"]], sample[names["valid"]], described)
            marks = cards.marks(outcome, sample[names["flags"]])
            groups = tuple(filter(None, [sample.get(names["group"]), *sample.get(names["breakdowns"], ())]))
            searched = {name: value for name, value in sample.items() if name not in skipped}
            fields |= searched
            self._samples.add(sample)
            self._texts.add(_folded(searched))
            self.rows.append(IndexedRow(line, tuple(marks), groups))
        self.fields = list(fields)
        self.counts = Counter(mark for row in self.rows for mark in row.marks)

    def select(self, mark: str = "", group: str = "", words: str = "", field: str = "") -> list[IndexedRow]:
        rows = [
            row for row in self.rows if (not mark or mark in row.marks) and (not group or group in row.groups)
        ]
        if not (wanted := words.casefold()):
            return rows
        rows = [row for row in rows if wanted in self._texts[row.line - 1]]
        return [row for row in rows if not field or wanted in _folded(self.sample(row.line).get(field))]

    def scores(self, metric: str) -> list[float | None]:
        """Each row's own value of a metric; None for an invalid row."""
        aggregate = aggregates.BY_NAME[self._described.metrics[metric].aggregate]
        column, numbers = self._described.columns["metrics"], array("d")
        missing = dict.fromkeys(aggregate.fields, np.nan)
        for sample in self.samples():
            statistics = sample[column].get(metric, missing)
            numbers.extend(statistics[field] for field in aggregate.fields)
        values = aggregate.of(np.array(numbers).reshape(-1, len(aggregate.fields)))
        return list(map(intervals.finite, values.tolist()))

    def sample(self, line: int) -> dict[str, Any]:
        return dict(self._samples[line - 1])

    def samples(self) -> Iterator[dict[str, Any]]:
        return (self.sample(row.line) for row in self.rows)

    def card(self, line: int, choices: Sequence[str] = ()) -> cards.Card:
        return cards.card(line, self.sample(line), self._described, choices)


def _folded(value: Any) -> str:
    return "\0".join(_texts(value)).casefold()


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, str):
                yield item
            else:
                yield from _texts(item)
    elif value is not None:
        yield str(value)

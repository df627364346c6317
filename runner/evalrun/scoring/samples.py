"""Scoring one row: its line in samples.jsonl, and the figures that the summary is made of."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from evalrun import metrics
from evalrun.errors import InvalidRow
from evalrun.metrics.base import Evidence, Grade, Metric
from evalrun.results.columns import added_names
from evalrun_api.evaluator import Evaluator

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


@dataclass(slots=True)
class Scored:
    line: bytes
    statistics: list[tuple[float, ...]]
    """For each metric; empty for an invalid row."""
    flags: list[str]
    error: str
    error_message: str
    predicted_classes: list[int | None] = field(default_factory=list)


class RowScorer:
    def __init__(self, evaluator: Evaluator, metric_names: Sequence[str]) -> None:
        self._evaluator = evaluator
        self.metrics = metrics.resolve(evaluator, metric_names)
        self._names = added_names(evaluator.output_columns)

    def score(self, evidence: Evidence) -> Scored:
        """A row is valid for all its metrics or for none, so that they share one row count."""
        row, grades = evidence.row, []
        try:
            grades = [] if row.error else [metric.score(evidence, self._evaluator) for metric in self.metrics]
        except InvalidRow as cause:
            row.refuse(cause)
        flags = ["truncated"] if any(reply.is_cut_off for reply in evidence.replies) else []
        flags += ["unparsed"] if any(grade.unparsed for grade in grades) else []
        flags += sorted({note for grade in grades for note in grade.notes})
        flags += sorted({episode.ending for episode in evidence.episodes} - {"answered"})
        graded = list(zip(self.metrics, grades, strict=False))
        added = self._added(evidence, graded) | {"flags": flags}
        sample = row.columns | {self._names[part]: value for part, value in added.items()}
        # A lone surrogate cannot be UTF-8; its escape is the JSON for it.
        line = (_ENCODER.encode(sample) + "\n").encode(errors="backslashreplace")
        return Scored(
            line, [grade.numbers for grade in grades], flags, row.error, row.error_message, _classes(graded)
        )

    def _added(self, evidence: Evidence, graded: list[tuple[Metric, Grade]]) -> dict[str, Any]:
        row, replies = evidence.row, evidence.replies
        first = graded[0][1] if graded else Grade(None)
        added: dict[str, Any] = {}
        if replies and not self._evaluator.is_recorded:
            added["generated"] = _one_or_all([reply.text for reply in replies])
        if any(reply.thinking for reply in replies):
            added["reasoning"] = _one_or_all([reply.thinking for reply in replies])
        if evidence.episodes:
            added["trajectory"] = _one_or_all([episode.trajectory for episode in evidence.episodes])
        if row.breakdowns:
            added["breakdowns"] = row.breakdowns
        added |= {
            "score": first.score,
            "pred": first.pred,
            "valid": not row.error,
            "error": row.error,
            "id": row.id,
        }
        added |= {part: value for part in ("group", "cluster") if (value := getattr(row, part)) is not None}
        added["metrics"] = {
            m.name: dict(zip(m.aggregate.fields, grade.numbers, strict=True)) for m, grade in graded
        }
        details = {metric.name: grade.details for metric, grade in graded if grade.details}
        return added | {"details": {"error": row.error_message} if row.error else details}


def _one_or_all(of_samples: list[Any]) -> Any:
    return of_samples[0] if len(of_samples) == 1 else of_samples


def _classes(graded: list[tuple[Metric, Grade]]) -> list[int | None]:
    for metric, grade in graded:
        if metric.is_classification:
            return grade.pred if isinstance(grade.pred, list) else [grade.pred]
    return []

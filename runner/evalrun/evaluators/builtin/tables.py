"""The tables beside an evaluator's scores: the confusion matrix, and a judge's agreement with people."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from evalrun.evaluators.builtin.metrics.base import Metric
from evalrun.statistics import agreement
from evalrun.tasks.protocol import Grade
from evalrun.tasks.rows.row import Row
from evalrun_api.summary import ConfusionMatrix


def events(row: Row, metrics: Sequence[Metric], grades: Sequence[Grade]) -> list[Hashable]:
    """Each is a table's name and one of its cells."""
    found: list[Hashable] = []
    graded = list(zip(metrics, grades, strict=True))
    if grade := next((grade for metric, grade in graded if metric.is_classification), None):
        predicted = grade.pred if isinstance(grade.pred, list) else [grade.pred]
        found += [("confusion", (row.keys["label"], each)) for each in predicted]
        found += [("classes", each) for each in enumerate(row.keys["choices"])]
    for metric, grade in graded if row.human_label is not None else ():
        if metric.grader and metric.grader.judge_task and metric.name == metric.grader.name:
            found.append((metric.name, (grade.numbers[0] > 0.5, row.human_label)))
    return found


def of(counted: Counter[Any]) -> dict[str, Any]:
    """Fields of the evaluator's result."""
    tables: dict[str, Counter[Any]] = defaultdict(Counter)
    for (name, cell), count in counted.items():
        tables[name][cell] = count
    confusions, classes = tables.pop("confusion", None), tables.pop("classes", Counter())
    return {
        "confusion_matrix": _confusion_matrix(confusions, list(classes)) if confusions else None,
        "judge_agreement": {name: agreement.between(votes) for name, votes in tables.items()} or None,
    }


def _confusion_matrix(confusions: Counter[Any], choices: list[tuple[int, str]]) -> ConfusionMatrix:
    names: dict[int, str] = {}
    for index, choice in choices:
        names[index] = f"choice {index}" if index in names else choice
    return ConfusionMatrix(
        classes=list(names.values()),
        counts=[[confusions[gold, predicted] for predicted in names] for gold in names],
        unparsed=[confusions[gold, None] for gold in names],
    )

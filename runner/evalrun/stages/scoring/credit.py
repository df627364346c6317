"""A row none of whose replies is an answer earns nothing, whatever its task makes of empty answers."""

from collections.abc import Sequence
from dataclasses import replace

from evalrun.core.errors import InvalidRow
from evalrun.statistics.aggregates import F1, MEAN, RATIO
from evalrun.tasks.protocol import AnsweredRow, Grade, MetricInfo


def withheld(
    answered: AnsweredRow, metrics: Sequence[MetricInfo], grades: Sequence[Grade]
) -> Sequence[Grade]:
    """Likelihoods, and what an agent did, may earn credit without a last word."""
    if answered.likelihoods or not answered.replies:
        return grades
    for reply in answered.replies:
        if reply.is_gradable or (answered.episodes and reply.outcome == "unparsed"):
            return grades
    return [
        replace(_worst(metric, grade), unparsed=True) for metric, grade in zip(metrics, grades, strict=True)
    ]


def _worst(metric: MetricInfo, grade: Grade) -> Grade:
    if metric.aggregate is F1:
        hits, false_alarms, misses = grade.numbers
        return replace(grade, score=0.0, statistics=(0.0, false_alarms, misses + hits))
    if metric.aggregate not in (MEAN, RATIO) or grade.score is None:
        return grade
    if metric.bounds:
        score = metric.bounds[metric.lower_is_better]
    elif metric.lower_is_better:
        raise InvalidRow(
            "empty_prediction", f"the reply holds no answer, and {metric.name} has no worst score"
        )
    else:
        score = min(grade.score, 0.0)
    weight = grade.numbers[-1]
    return replace(
        grade, score=score, statistics=(score * weight, weight) if metric.aggregate is RATIO else None
    )

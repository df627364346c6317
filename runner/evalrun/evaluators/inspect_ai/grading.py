"""From the samples' stored scores to grades, and to the figures that are no mean over rows."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from evalrun.answers.replies import Reply
from evalrun.core.errors import InvalidRow
from evalrun.core.requests import ConversationRequest
from evalrun.evaluators.inspect_ai import samples
from evalrun.evaluators.inspect_ai.messages import FAILED, Measured
from evalrun.results import formatting
from evalrun.statistics.aggregates import RATIO
from evalrun.tasks.protocol import AnsweredRow, Grade, MetricInfo
from evalrun.tasks.verdicts import Inquiry, Oracle
from evalrun_api.summary import Estimate, EvaluatorResult

UNKNOWN_METRIC = "score"
"""Stands in the plan where the trial showed no metric."""
Epochs = list[dict[str, Any]]
"""In each epoch: a sample's scores and metadata, the files that its scorers read, and whether it counts."""
_UNREAD = "invalid_response_format"


def inquiries(answered: AnsweredRow, driver: str) -> Iterator[Inquiry | None]:
    """For each epoch; None where it is scored already."""
    for episode in () if answered.row.error else answered.episodes:
        stored = json.loads(episode.result)
        if "snapshot" not in stored:
            yield None
            continue
        script = json.dumps(stored["start"] | {"snapshot": stored["snapshot"]})
        yield Inquiry(
            ConversationRequest([], 0, driver=driver, script=script, draw=answered.row.id), json.loads
        )


def scores_of(answered: AnsweredRow, driver: str, judge: Oracle | None) -> Epochs:
    epochs = []
    try:
        for episode, inquiry in zip(answered.episodes, inquiries(answered, driver), strict=False):
            if inquiry and not judge:
                raise InvalidRow(
                    "judge_unavailable", "the task's scorer calls a grader, which needs spec.judge"
                )
            own = json.loads(episode.result)
            judged = judge(inquiry).value if inquiry and judge else own
            epochs.append(judged | {"counts": own["counts"]})
    except InvalidRow as cause:
        answered.row.refuse(cause)
    return epochs


def kinds(names: Sequence[str], measured: Measured) -> tuple[list[str], list[str]]:
    """The metrics whose rows differ in weight, and those that are no mean."""
    ratios, joint = [], []
    for name in names:
        if name not in measured.statistics:
            joint.append(name)
        elif any(
            w != 1
            for (_, w), out in zip(measured.statistics[name], measured.unscored, strict=True)
            if not out
        ):
            ratios.append(name)
    return ratios, joint


def add_grades(
    scored: Sequence[tuple[AnsweredRow[list[Grade]], Epochs]],
    metrics: Sequence[MetricInfo],
    measured: Measured,
) -> None:
    for number, (answered, epochs) in enumerate(scored):
        scores = samples.finite([each["scores"] for each in epochs])
        shown = [
            {
                name: {k: v for k, v in score.items() if v not in (None, [], {})}
                for name, score in each.items()
            }
            for each in scores
        ]
        first = next(iter(shown[0].values()), {})
        if measured.unscored[number]:
            failed = next((s for each in shown for s in each.values() if s.get("reason") in FAILED), first)
            why = failed.get("explanation") or failed.get("reason") or "no reason is given"
            answered.row.refuse(InvalidRow("unscored", f"the task's scorer gave no score: {why!s:.300}"))
            continue
        # Which replies count was decided turn by turn, where the limit of tokens was known.
        answered.replies = [
            _counted(reply) if each["counts"] else reply.unread()
            for reply, each in zip(answered.replies, epochs, strict=True)
        ]
        is_unread = any(score.get("reason") == _UNREAD for each in shown for score in each.values())
        is_void = not any(each["counts"] for each in epochs)
        grades = answered.payload = []
        for metric in metrics:
            amount, weight = (0.0, 0.0) if metric.is_joint else measured.statistics[metric.name][number]
            if is_void:  # a metric may read more of a score than its value
                amount = min(amount, weight * metric.bounds[0] if metric.bounds else 0.0)
            grades.append(
                Grade(
                    amount / weight if weight else None,
                    first.get("answer"),
                    (amount, weight) if metric.aggregate is RATIO else None,
                    unparsed=is_unread or any(each.outcome == "unparsed" for each in answered.replies),
                    details=None if grades else shown[0] if len(shown) == 1 else {"epochs": shown},
                )
            )


def _counted(reply: Reply) -> Reply:
    """A sample may count without a last word, as when it ends in a tool call."""
    return replace(reply, answer=reply.said or "-", outcome="truncated" if reply.is_cut_off else "answered")


def completed(result: EvaluatorResult, joint: Sequence[str], measured: Measured) -> EvaluatorResult:
    def filled(estimates: Mapping[str, Estimate], values: Mapping[str, float | None]) -> dict[str, Estimate]:
        """A ratio to which no row counts has no value, where ours would be 0."""
        bare = {name for name in estimates if name in joint or values.get(name) is None}
        return {
            name: Estimate(value=values.get(name), stderr=None, low=None, high=None) if name in bare else each
            for name, each in estimates.items()
        }

    groups = {
        name: group.model_copy(update={"metrics": filled(group.metrics, measured.groups.get(name, {}))})
        for name, group in (result.groups or {}).items()
    }
    everywhere = {
        name
        for name in result.macro or {}
        if name not in joint and all(group.metrics[name].value is not None for group in groups.values())
    }
    warnings = list(result.warnings)
    for name, rows in measured.statistics.items():
        if out := sum(
            not weight and not bad for (_, weight), bad in zip(rows, measured.unscored, strict=True)
        ):
            warnings.append(
                f"{name} leaves out {out} of {len(rows)} rows, to which its scorer gave no score."
            )
    if bare := [name for name in joint if measured.overall.get(name) is not None]:
        warnings.append(f"No interval for {formatting.listed(bare)}: it is no mean over the rows.")
    changes = {
        "metrics": filled(result.metrics, measured.overall),
        "groups": groups or None,
        "macro": {name: each for name, each in (result.macro or {}).items() if name in everywhere} or None,
        "warnings": warnings,
    }
    return result.model_copy(update=changes)

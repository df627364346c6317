"""Refusing, before any inference, an overall score that could not be computed or gated."""

from collections.abc import Mapping

from evalrun.core.errors import InvalidInput
from evalrun.tasks.protocol import Outline
from evalrun_api import suite
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate
from evalrun_api.spec import EvalRunSpec


def check(spec: EvalRunSpec, outlines: Mapping[str, Outline]) -> None:
    counted = {each.overall.suite for each in spec.evaluators if each.overall and each.overall.weight != 0}
    for evaluator in spec.evaluators:
        label = evaluator.label
        if (overall := evaluator.overall) is None:
            continue
        if overall.suite in outlines:
            message = f"{overall.suite} is the label of a suite and of an evaluator; give the suite another."
            raise InvalidInput(message, "InvalidSpec")
        if overall.suite not in counted:
            raise InvalidInput(f"Every weight in the suite {overall.suite} is 0.", "InvalidSpec")
        if problem := _problem(evaluator, outlines[label]):
            raise InvalidInput(f"Evaluator {label}, in the suite {overall.suite}: {problem}.", "InvalidSpec")
    for number, gate in enumerate(spec.gates):
        if gate.evaluator in counted:
            _check_gate(gate, f"gates[{number}]")


def _problem(evaluator: Evaluator, outline: Outline) -> str | None:
    known = {metric.name: metric for metric in outline.metrics}
    overall = evaluator.overall
    assert overall
    names = overall.metrics or [outline.metrics[0].name]
    if unknown := [name for name in names if name not in known]:
        return f"overall.metrics names {unknown[0]}, but it has {', '.join(known)}"
    if overall.groups and overall.chance:
        return "set overall.chance or overall.groups, not both"
    if overall.groups and evaluator.cluster_by:
        return "overall.groups does not work with clusterBy, since a cluster may span groups"
    if overall.groups and not (evaluator.group_by or outline.has_groups):
        return "overall.groups needs groupBy"
    for metric in (known[name] for name in names if overall.weight != 0):
        if metric.lower_is_better or metric.is_joint:
            why = "is better when lower" if metric.lower_is_better else "is no mean over rows"
            return (
                f"{metric.name} {why}, so it cannot count. Set weight: 0, or name another in overall.metrics"
            )
    return None


def _check_gate(gate: Gate, place: str) -> None:
    if gate.metric != suite.METRIC or gate.group or gate.stop_early:
        message = f"{place} is on the suite {gate.evaluator}: set metric: overall, and no group or stopEarly."
        raise InvalidInput(message, "InvalidSpec")

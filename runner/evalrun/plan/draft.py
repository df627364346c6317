"""Working out a whole plan in a local folder. Nothing is written to output.uri, and no model loads."""

import logging
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from evalrun.core.errors import EvalrunError, InvalidInput
from evalrun.core.warnings import collected, warn
from evalrun.evaluators import scorer_for
from evalrun.models import pinning, tokenizer_files
from evalrun.models.pinning import PinnedModel
from evalrun.plan import early_stop, spending
from evalrun.plan.evaluator import DraftedEvaluator, draft_evaluator
from evalrun.plan.execution import Execution, Role
from evalrun.plan.format import Plan
from evalrun.plan.sizing import parallel
from evalrun.plan.spool import RequestSpool
from evalrun.results import reader
from evalrun.storage import NotFound
from evalrun.tasks.prompts.conversation import check_generation
from evalrun.tasks.protocol import Outline, PlanInputs, PlannedTask, Scorer, check_metric
from evalrun_api import suite
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate
from evalrun_api.model import Generation
from evalrun_api.spec import EvalRunSpec

log = logging.getLogger(__name__)
_PLAIN_MODEL = PinnedModel(
    key="",
    engine="torch",
    dtype="auto",
    window=None,
    weights=None,
    tokenizer=None,
    template=None,
    sends_messages=False,
)


@dataclass(frozen=True)
class Draft:
    plan: Plan
    requests: RequestSpool
    tasks: dict[str, PlannedTask]
    outlines: dict[str, Outline]
    """Both by the evaluator's label."""
    model_errors: list[EvalrunError]
    """Why the model or the judge could not be pinned. The data is checked all the same."""

    def scorer(self, label: str) -> Scorer:
        return scorer_for(self.tasks[label])


def draft(execution: Execution, folder: Path) -> Draft:
    with collected() as warnings:
        drafted = _draft(execution, folder)
    return replace(drafted, plan=drafted.plan.model_copy(update={"warnings": warnings}))


def _draft(execution: Execution, folder: Path) -> Draft:
    spec, errors = execution.spec, list[EvalrunError]()
    spending.check(spec)
    model = None if all(each.is_recorded for each in spec.evaluators) else _pin(execution, "model", errors)
    inputs = PlanInputs(
        execution.storage, model or _PLAIN_MODEL, folder, model_spec=spec.model, judge_spec=spec.judge
    )
    requests = RequestSpool()
    drafted: dict[str, DraftedEvaluator] = {}
    for evaluator in spec.evaluators:
        with about(f"Evaluator {evaluator.label}"):
            drafted[evaluator.label] = draft_evaluator(evaluator, inputs, requests)
    outlines = {label: each.outline for label, each in drafted.items()}
    _check_overall(spec, outlines)
    for number, gate in enumerate(spec.gates):
        if outline := outlines.get(gate.evaluator):
            (outline.check_gate or partial(check_metric, outline.metrics))(gate, f"gates[{number}]")
    early_stop.check(spec, outlines)
    parallel.check_nodes(spec, None if errors else model)
    if model and not errors:
        _check_model(execution, model, any(each.likelihoods for each in outlines.values()))
    judged = [(label, name) for label, each in outlines.items() for name in each.judged_metrics]
    plan = Plan(
        id=f"{execution.id}-{uuid.uuid4().hex[:8]}",
        created_at=now(),
        model=model,
        judge=_pin_judge(execution, judged, errors),
        evaluators={label: each.plan for label, each in drafted.items()},
        most_images=max((each.most_images for each in outlines.values()), default=0),
        baselines=read_baselines(execution),
    )
    return Draft(plan, requests, {label: each.task for label, each in drafted.items()}, outlines, errors)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Names the part of the spec that an error belongs to."""
    try:
        yield
    except EvalrunError as error:
        raise type(error)(f"{subject}: {error}", error.reason) from error


def _pin(execution: Execution, role: Role, errors: list[EvalrunError]) -> PinnedModel:
    try:
        with about(f"spec.{role}"):
            if role == "model" and execution.in_memory:
                return execution.in_memory.pin(execution)
            storage, origin = execution.model_storage(role), execution.origin or execution.id
            pinned = pinning.pin(storage, execution.model(role), origin, gpus=execution.gpus(role))
            if pinned.weights and pinned.tokenizer:
                tokenizer_files.require(storage, execution.model(role), pinned.tokenizer, f"{role}.tokenizer")
            return pinned
    except EvalrunError as error:
        errors.append(error)
        return _PLAIN_MODEL


def _check_model(execution: Execution, model: PinnedModel, needs_likelihoods: bool) -> None:
    log.info("Unless a task says otherwise, the model's prompts are in %s form.", model.prompt_form)
    for warning in model.warnings:
        warn(warning)
    if needs_likelihoods:
        model.engine_description.check_scoring(execution.model("model"))


def _pin_judge(
    execution: Execution, judged: list[tuple[str, str]], errors: list[EvalrunError]
) -> PinnedModel | None:
    """`judged` holds evaluator and metric."""
    if not judged:
        return None
    if not execution.spec.judge:
        label, name = judged[0]
        raise InvalidInput(f"Evaluator {label}: {name} needs spec.judge ({name}_unavailable).", "InvalidSpec")
    generation = execution.spec.judge.generation or Generation()
    if generation.samples > 1:
        raise InvalidInput(
            "judge.generation.samples must be 1: a judge gives one verdict a reply.", "InvalidSpec"
        )
    judge = _pin(execution, "judge", errors)
    check_generation("judge.generation", generation, judge)
    return judge


def read_baselines(execution: Execution) -> dict[str, reader.Result | None]:
    named = [gate.baseline.uri for gate in execution.spec.gates if gate.baseline and gate.baseline.uri]
    return {uri: read_baseline(execution, uri) for uri in named}


def read_baseline(execution: Execution, uri: str) -> reader.Result | None:
    """A first run has no passed.json yet. Its gate is then inconclusive."""
    try:
        with about("A gate's baseline"):
            return reader.load(execution.storage, uri)
    except NotFound:
        return None


def _check_overall(spec: EvalRunSpec, outlines: Mapping[str, Outline]) -> None:
    """Refusing, before any inference, an overall score that could not be computed or gated."""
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

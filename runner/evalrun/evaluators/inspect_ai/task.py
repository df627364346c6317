"""A task of Inspect as one of ours. Each sample in each epoch is a conversation that its solver leads."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from evalrun.conversations.driver import Driver, DriverInputs
from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.hashing import digest
from evalrun.core.requests import ConversationRequest
from evalrun.core.warnings import warn
from evalrun.evaluators.inspect_ai import grading, samples, source, turns
from evalrun.evaluators.inspect_ai.driver import SampleDriver
from evalrun.evaluators.inspect_ai.messages import Description, Measured
from evalrun.evaluators.inspect_ai.process import Worker
from evalrun.evaluators.inspect_ai.source import State
from evalrun.models.pinning import PinnedModel
from evalrun.statistics.aggregates import CORPUS, MEAN, RATIO
from evalrun.tasks.kind import Kind
from evalrun.tasks.prompts import tools
from evalrun.tasks.protocol import (
    AnsweredRow,
    Asked,
    Grade,
    MetricInfo,
    Outline,
    PlanInputs,
    PlannedTask,
    Planning,
    Requests,
    Scorer,
    check_metric,
)
from evalrun.tasks.rows.row import Row
from evalrun.tasks.verdicts import Inquiry, Oracle
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate
from evalrun_api.summary import EvaluatorResult

_Answered = AnsweredRow[list[Grade]]
_NO_ROWS = Measured({}, {}, {}, [])


def plan(evaluator: Evaluator, inputs: PlanInputs) -> Planning:
    assert evaluator.inspect
    config, limit = samples.config_of(evaluator), evaluator.dataset.limit
    samples.check(evaluator)
    pinned = source.pin(inputs.storage, evaluator.inspect, inputs.files.folder)
    epochs = evaluator.generation.samples if evaluator.generation.samples > 1 else None
    with Worker(
        pinned, inputs.files, "describe", name=pinned.task, config=config, epochs=epochs, limit=limit
    ) as worker:
        found: Description = worker.receive()
    state = State(
        source=pinned,
        code=found.code,
        name=f"inspect/{evaluator.label}",
        config=found.config,
        time_limit=found.time_limit,
        is_sampled=_check_calls(evaluator, found, inputs),
    )
    metrics = _metrics(_chosen(evaluator, found.metrics), state)
    for row, sample in samples.rows(evaluator, found.samples):
        yield row, {} if row.error else _requests(row, sample, found.epochs, state)
    # A scorer may call a grader for some replies only, so a judge that is there is always made ready.
    is_judged = found.is_graded or inputs.judge_spec is not None
    return Outline(
        metrics,
        state.model_dump_json(),
        found.setup,
        prompt_hash=digest([evaluator.inspect.args, [each.messages for each in found.calls[:1]]]),
        judged_metrics=["its model-graded scorer"] * is_judged,
        check_gate=partial(_check_gate, evaluator, metrics),
    )


class InspectScorer(Scorer[list[Grade]]):
    reads_tool_calls = True

    def __init__(self, task: PlannedTask, measured: Measured = _NO_ROWS) -> None:
        self.task, self.evaluator, self._measured = task, task.evaluator, measured

    @cached_property
    def metrics(self) -> Sequence[MetricInfo]:
        return _metrics(self.task.metric_names, self._state)

    def grade(self, answered: _Answered) -> Sequence[Grade]:
        assert answered.payload
        return answered.payload

    def inquiries(self, rows: Iterable[_Answered]) -> Iterable[Inquiry]:
        return (each for row in rows for each in grading.inquiries(row, self._state.name) if each)

    def review(
        self, rows: Iterable[_Answered], judge: Oracle | None
    ) -> tuple["InspectScorer", Iterable[_Answered]]:
        """Only now, from all the scores, is it known which metrics are means over the rows."""
        state, measured = self._state, _NO_ROWS
        found = [(each, grading.scores_of(each, state.name, judge)) for each in rows]
        scored = [(each, epochs) for each, epochs in found if not each.row.error]
        if scored:
            given = [(each.row.keys["id"], epochs) for each, epochs in scored]
            groups = [each.row.group for each, _ in scored]
            with Worker(
                state.source, self.task.files, "measure", code=state.code, rows=given, groups=groups
            ) as worker:
                measured = worker.receive()
        read = {
            name: hashed for _, each in scored for epoch in each for name, hashed in epoch["files"].items()
        }
        scorer = InspectScorer(self._informed(measured, read | measured.files), measured)
        grading.add_grades(scored, scorer.metrics, measured)
        return scorer, [each for each, _ in found]

    def complete(self, result: EvaluatorResult, events: Counter[Any]) -> EvaluatorResult:
        return grading.completed(result, self._state.joint, self._measured)

    def asked(self, model: PinnedModel | None) -> Asked:
        return Asked(self._state.is_sampled, turns.settings_of(self._state.config, self.evaluator.generation))

    @cached_property
    def _state(self) -> State:
        return State.model_validate_json(self.task.state)

    def _informed(self, measured: Measured, files_read: dict[str, str]) -> PlannedTask:
        names, setup = self.task.metric_names, self.task.setup
        if not self.evaluator.metrics:
            expected = [name for name in names if name != grading.UNKNOWN_METRIC]
            names = list(dict.fromkeys([*measured.overall, *expected])) or names
        ratios, joint = grading.kinds(names, measured)
        state = self._state.model_copy(update={"ratios": ratios, "joint": joint, "bounds": measured.bounds})
        setup = setup.model_copy(update={"scoring": setup.scoring | files_read})
        return replace(self.task, metric_names=names, state=state.model_dump_json(), setup=setup)


def _requests(row: Row, sample: dict[str, Any], epochs: int, state: State) -> Requests:
    requests = [
        ConversationRequest(
            samples.first_messages(sample),
            state.config.get("max_tokens", 0),
            driver=state.name,
            script=json.dumps({"sample": sample, "epoch": epoch}),
            draw=row.id,  # a solver may send one prompt for samples whose inputs differ
        )
        for epoch in range(1, epochs + 1)
    ]
    return {"epochs": requests}


def _metrics(names: Sequence[str], state: State) -> list[MetricInfo]:
    kinds = dict.fromkeys(state.ratios, RATIO) | dict.fromkeys(state.joint, CORPUS)
    return [
        MetricInfo(
            name,
            kinds.get(name, MEAN),
            is_joint=name in state.joint,
            bounds=state.bounds.get(name),
            uses_judge=True,
        )
        for name in names
    ]


def _check_gate(evaluator: Evaluator, metrics: Sequence[MetricInfo], gate: Gate, place: str) -> None:
    check_metric(metrics, gate, place)
    if gate.stop_early:
        message = f"{place}.stopEarly does not work for a task of Inspect. Remove it."
        raise InvalidInput(message, "InvalidSpec")
    if gate.group and not evaluator.group_by:
        raise InvalidInput(f"{place}.group needs groupBy in {gate.evaluator}.", "InvalidSpec")


def _chosen(evaluator: Evaluator, known: list[str]) -> list[str]:
    unknown = [name for name in evaluator.metrics if name not in known]
    if known and unknown:
        raise InvalidInput(f"metrics names {unknown[0]}, but the task has {', '.join(known)}.", "InvalidSpec")
    return evaluator.metrics or known or [grading.UNKNOWN_METRIC]


def _check_calls(evaluator: Evaluator, found: Description, inputs: PlanInputs) -> bool:
    """Whether they sample."""
    model, warnings = inputs.model, list(found.warnings)
    try:
        settings = turns.settings_of(found.config, evaluator.generation)
        # A model that could not be pinned has no key, and is reported for that.
        asked = [turns.request_of(each, model, settings, False) for each in found.calls if model.key]
    except InvalidRow as cause:
        raise InvalidInput(f"It cannot run on this model: {cause.message}.", "UnsupportedTask") from cause
    if found.epochs > 1 and asked and not any(each.temperature for each in asked):
        warnings.append(
            f"the {found.epochs} epochs are greedy, so they are alike and asked once. "
            "To sample, set generation.temperature"
        )
    if any(each.tools and isinstance(each.prompt, str) for each in asked) and not tools.are_shown(
        model.template
    ):
        warnings.append("the model has no chat template that shows tools, so a system message describes them")
    if found.is_graded and inputs.judge_spec and inputs.judge_spec.instructions:
        warnings.append("judge.instructions are not added to the prompts of the task's own grader")
    for warning in warnings:
        warn(f"{warning}.")
    return bool(settings.temperature or any(each.temperature for each in asked))


def _driver(task: PlannedTask, inputs: DriverInputs) -> Driver | None:
    state = State.model_validate_json(task.state)
    return SampleDriver(state, task, inputs.model, inputs.judge) if inputs.name == state.name else None


KIND = Kind(plan, InspectScorer, _driver, reads_own_files=lambda evaluator: True)

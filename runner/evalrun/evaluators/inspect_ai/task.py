"""A task of Inspect as one of ours. Each sample in each epoch is a conversation that its solver leads."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from evalrun.conversations.driver import Driver
from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.hashing import digest
from evalrun.core.requests import ConversationRequest, Request
from evalrun.core.warnings import warn
from evalrun.evaluators.inspect_ai import grading, samples, source, turns
from evalrun.evaluators.inspect_ai.driver import SampleDriver
from evalrun.evaluators.inspect_ai.messages import Description, Measured
from evalrun.evaluators.inspect_ai.process import Worker
from evalrun.evaluators.inspect_ai.source import State
from evalrun.evaluators.old_task import Requirements, Task
from evalrun.models.pinning import PinnedModel
from evalrun.statistics.aggregates import CORPUS, MEAN, RATIO
from evalrun.tasks.prompts import tools
from evalrun.tasks.protocol import AnsweredRow, Grade, MetricInfo, PlanInputs
from evalrun.tasks.rows.row import Row
from evalrun.tasks.verdicts import Inquiry, Oracle
from evalrun_api.gate import Gate
from evalrun_api.model import Generation, Judge
from evalrun_api.provenance import Setup
from evalrun_api.summary import EvaluatorResult


class InspectTask(Task):
    reads_tool_calls = True

    @property
    def metrics(self) -> Sequence[MetricInfo]:
        kinds = dict.fromkeys(self._state.ratios, RATIO) | dict.fromkeys(self._state.joint, CORPUS)
        return [
            MetricInfo(
                name,
                kinds.get(name, MEAN),
                is_joint=name in self._state.joint,
                bounds=self._state.bounds.get(name),
            )
            for name in self.metric_names
        ]

    def rows(self, inputs: PlanInputs) -> Iterable[Row]:
        evaluator, config = self.evaluator, samples.config_of(self.evaluator)
        assert evaluator.inspect
        samples.check(evaluator)
        pinned = source.pin(inputs.storage, evaluator.inspect)
        epochs = evaluator.generation.samples if evaluator.generation.samples > 1 else None
        with Worker(
            pinned, "describe", name=pinned.task, config=config, epochs=epochs, limit=evaluator.dataset.limit
        ) as worker:
            found: Description = worker.receive()
        is_sampled = self._check_calls(found, inputs)
        state = State(
            source=pinned,
            code=found.code,
            name=f"inspect/{evaluator.label}",
            config=found.config,
            setup=found.setup,
            time_limit=found.time_limit,
            is_sampled=is_sampled,
        )
        self._keep(state)
        self.metric_names = self._chosen(found.metrics)
        self._found, self._inputs = found, inputs
        for row, self._sample in samples.rows(evaluator, found.samples):
            yield row

    def requests(self, row: Row) -> Mapping[str, Sequence[Request]]:
        requests = [
            ConversationRequest(
                samples.first_messages(self._sample),
                self._found.config.get("max_tokens", 0),
                driver=self._state.name,
                script=json.dumps({"sample": self._sample, "epoch": epoch}),
                draw=row.id,  # a solver may send one prompt for samples whose inputs differ
            )
            for epoch in range(1, self._found.epochs + 1)
        ]
        return {"epochs": requests}

    def requirements(self) -> Requirements:
        assert self.evaluator.inspect
        found = self._found
        # A scorer may call a grader for some replies only, so a judge that is there is always made ready.
        is_judged = found.is_graded or self._inputs.judge_spec is not None
        return Requirements(
            judged_metrics=["its model-graded scorer"] * is_judged,
            prompt_hash=digest([self.evaluator.inspect.args, [each.messages for each in found.calls[:1]]]),
            state=self.state,
        )

    def check_gate(self, gate: Gate, place: str) -> None:
        super().check_gate(gate, place)
        if gate.stop_early:
            raise InvalidInput(
                f"{place}.stopEarly does not work for a task of Inspect. Remove it.", "InvalidSpec"
            )
        if gate.group and not self.evaluator.group_by:
            raise InvalidInput(f"{place}.group needs groupBy in {gate.evaluator}.", "InvalidSpec")

    def driver(self, name: str, model: PinnedModel, judge: Judge | None) -> Driver | None:
        if name != self._state.name:
            return None
        return SampleDriver(self._state, self.evaluator, model, judge)

    def inquiries(self, rows: Iterable[AnsweredRow]) -> Iterable[Inquiry]:
        return (each for row in rows for each in grading.inquiries(row, self._state.name) if each)

    def before_grading(self, rows: Iterable[AnsweredRow], judge: Oracle | None) -> Iterable[AnsweredRow]:
        """Only now, from all the scores, is it known which metrics are means over the rows."""
        state = self._state
        found = [(each, grading.scores_of(each, state.name, judge)) for each in rows]
        scored = [(each, epochs) for each, epochs in found if not each.row.error]
        self._measured = Measured({}, {}, {}, [])
        if scored:
            given = [(each.row.keys["id"], epochs) for each, epochs in scored]
            groups = [each.row.group for each, _ in scored]
            with Worker(state.source, "measure", code=state.code, rows=given, groups=groups) as worker:
                self._measured = worker.receive()
        if not self.evaluator.metrics:
            expected = [name for name in self.metric_names if name != grading.UNKNOWN_METRIC]
            self.metric_names = list(dict.fromkeys([*self._measured.overall, *expected])) or self.metric_names
        ratios, joint = grading.kinds(self.metric_names, self._measured)
        every = [epoch for _, epochs in scored for epoch in epochs]
        files = {name: content for epoch in every for name, content in epoch["files"].items()}
        scoring = state.setup.scoring | files | self._measured.files
        learnt = {
            "ratios": ratios,
            "joint": joint,
            "bounds": self._measured.bounds,
            "setup": state.setup.model_copy(update={"scoring": scoring}),
        }
        self._keep(state.model_copy(update=learnt))
        grading.add_grades(scored, self.metrics, self._measured)
        return [each for each, _ in found]

    def grade(self, answered: AnsweredRow) -> Sequence[Grade]:
        return answered.grades[grading.GRADES]

    def complete(self, result: EvaluatorResult, events: Counter[Any]) -> EvaluatorResult:
        return grading.completed(result, self._state.joint, self._measured)

    def setup(self) -> Setup:
        return self._state.setup

    def samples_replies(self, model: PinnedModel | None) -> bool:
        return self._state.is_sampled

    def generation(self, model: PinnedModel | None) -> Generation | None:
        return turns.settings_of(self._state.config, self.evaluator.generation)

    @cached_property
    def _state(self) -> State:
        return State.model_validate_json(self.state)

    def _keep(self, state: State) -> None:
        self._state, self.state = state, state.model_dump_json()

    def _chosen(self, known: list[str]) -> list[str]:
        unknown = [name for name in self.evaluator.metrics if name not in known]
        if known and unknown:
            raise InvalidInput(
                f"metrics names {unknown[0]}, but the task has {', '.join(known)}.", "InvalidSpec"
            )
        return self.evaluator.metrics or known or [grading.UNKNOWN_METRIC]

    def _check_calls(self, found: Description, inputs: PlanInputs) -> bool:
        """Whether they sample."""
        model, warnings = inputs.model, list(found.warnings)
        try:
            settings = turns.settings_of(found.config, self.evaluator.generation)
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
            warnings.append(
                "the model has no chat template that shows tools, so a system message describes them"
            )
        if found.is_graded and inputs.judge_spec and inputs.judge_spec.instructions:
            warnings.append("judge.instructions are not added to the prompts of the task's own grader")
        for warning in warnings:
            warn(f"{warning}.")
        return bool(settings.temperature or any(each.temperature for each in asked))

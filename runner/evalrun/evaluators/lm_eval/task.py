"""An lm-eval task, group or tag as a planner and a scorer. lm-eval is imported only where it is needed."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from evalrun import code
from evalrun.core.errors import InvalidInput
from evalrun.evaluators.lm_eval import index, settings, state
from evalrun.models.pinning import PinnedModel
from evalrun.statistics.paired import Difference
from evalrun.tasks.kind import Kind
from evalrun.tasks.protocol import (
    AnsweredRow,
    Asked,
    Grade,
    MetricInfo,
    PlanInputs,
    PlannedTask,
    Planning,
    Samples,
    Scorer,
)
from evalrun.tasks.rows.row import Row
from evalrun.tasks.verdicts import Oracle
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate
from evalrun_api.summary import EvaluatorResult

if TYPE_CHECKING:
    from evalrun.evaluators.lm_eval.grading import Prefiltered
    from evalrun.evaluators.lm_eval.scorer import Harness

_Answered: TypeAlias = "AnsweredRow[Prefiltered]"


def plan(evaluator: Evaluator, inputs: PlanInputs) -> Planning:
    settings.check(evaluator)
    index.require_release()
    from evalrun.evaluators.lm_eval import planner

    rows, outline = planner.plan(evaluator, inputs)
    if _has_own_files(evaluator):
        try:
            LmEvalScorer(PlannedTask(evaluator, state=outline.state, files=inputs.files)).load()
        except InvalidInput as error:
            advice = "Scoring sees only the files below includePath, so name a folder that holds them all."
            raise InvalidInput(f"{error} {advice}", error.reason) from error
    yield from rows
    return outline


def _has_own_files(evaluator: Evaluator) -> bool:
    return bool(evaluator.lm_eval and evaluator.lm_eval.include_path)


class LmEvalScorer(Scorer["Prefiltered"]):
    has_own_estimates = True

    @cached_property
    def metrics(self) -> Sequence[MetricInfo]:
        return [metric.info for metric in self._kept.metrics]

    def grade(self, answered: _Answered) -> Sequence[Grade]:
        return self._harness.grade(answered, self.metrics)

    def events(self, row: Row, grades: Sequence[Grade]) -> Sequence[Hashable]:
        """Each row's own results, since lm-eval's aggregations take them all at once."""
        return [grades[0].raw]

    def review(self, rows: Iterable[_Answered], judge: Oracle | None) -> tuple[Self, Iterable[_Answered]]:
        return self, self._harness.filtered(rows)

    def complete(self, result: EvaluatorResult, events: Counter[Any]) -> EvaluatorResult:
        done = self._harness.completed(result, events, self.metrics)
        return done.model_copy(update={"warnings": [*self._kept.warnings, *done.warnings]})

    def difference(self, gate: Gate, before: Samples, after: Samples) -> Difference | None:
        return self._harness.difference(gate, before, after, self.metrics)

    def asked(self, model: PinnedModel | None) -> Asked:
        return Asked(self._kept.samples_replies, prompt_form="chat" if self._kept.is_chat else "plain")

    def check_setup(self) -> None:
        if self._kept.runs_code:
            code.check_device(self.evaluator.code_execution)

    def load(self) -> None:
        _ = self._harness

    def waiting_seconds(self, answered: _Answered) -> float:
        if not self._kept.runs_code:
            return 0
        each = code.deadline_seconds(code.CodeProblem(""), self.evaluator.code_execution)
        return each * len(answered.replies)

    @cached_property
    def _kept(self) -> state.State:
        return state.State.model_validate_json(self.task.state)

    @cached_property
    def _harness(self) -> "Harness":
        index.require_release(self._kept.release)
        from evalrun.evaluators.lm_eval import scorer

        state.unpack(self._kept, self.task.files.folder)
        return scorer.harness(self.evaluator, self.task.files.folder, self._kept.first_docs)


KIND = Kind(plan, LmEvalScorer, reads_own_files=_has_own_files)

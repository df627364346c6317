"""An lm-eval task, group or tag as a Task. lm-eval is imported only by the methods that need it."""

import tempfile
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from evalrun import code
from evalrun.core.errors import InvalidInput
from evalrun.core.requests import Request
from evalrun.evaluators.lm_eval import index, settings, state
from evalrun.evaluators.old_task import Requirements, Task
from evalrun.models.pinning import PinnedModel
from evalrun.statistics import aggregates
from evalrun.statistics.paired import Difference
from evalrun.tasks.protocol import (
    AnsweredRow,
    Grade,
    LikelihoodUse,
    MetricInfo,
    PlanInputs,
    Samples,
)
from evalrun.tasks.rows.row import Row
from evalrun.tasks.verdicts import Oracle
from evalrun_api.gate import Gate
from evalrun_api.provenance import Setup
from evalrun_api.summary import EvaluatorResult

if TYPE_CHECKING:
    from evalrun.evaluators.lm_eval.scorer import Scorer


class LmEvalTask(Task):
    @cached_property
    def metrics(self) -> Sequence[MetricInfo]:
        return [
            MetricInfo(m.name, aggregate, m.lower_is_better, aggregate is aggregates.CORPUS, m.bounds)
            for m in self._kept.metrics
            for aggregate in [aggregates.BY_NAME[m.aggregate]]
        ]

    def rows(self, inputs: PlanInputs) -> Iterator[Row]:
        settings.check(self.evaluator)
        index.require_release()
        from evalrun.evaluators.lm_eval import planner

        planned = planner.plan(self.evaluator, inputs)
        self.state, self._prompt_hash = planned.kept.model_dump_json(), planned.prompt_hash
        if self.evaluator.lm_eval and self.evaluator.lm_eval.include_path:
            self._check_own_files()
        self._figures, self._kinds = planned.figures, set[str]()
        for row, self._requests in planned.rows:
            self._kinds.update(row.keys["instances"])
            yield row

    def _check_own_files(self) -> None:
        try:
            self.before_batch()
        except InvalidInput as error:
            advice = "Scoring sees only the files below includePath, so name a folder that holds them all."
            raise InvalidInput(f"{error} {advice}", error.reason) from error

    def requests(self, row: Row) -> Mapping[str, Sequence[Request]]:
        return self._requests

    def requirements(self) -> Requirements:
        advice = "Use a local engine, or an endpoint that gives them, such as vLLM's."
        uses = [
            LikelihoodUse(self.metrics[0].name, advice, is_perplexity=kind == "loglikelihood_rolling")
            for kind in sorted(self._kinds & {"loglikelihood", "loglikelihood_rolling"})
        ]
        return Requirements(uses, prompt_hash=self._prompt_hash, state=self.state)

    def check_gate(self, gate: Gate, place: str) -> None:
        whole = self.evaluator.lm_eval and self.evaluator.lm_eval.task
        groups = [name for name in self._figures if name != whole]
        if gate.group and gate.group not in groups:
            has = f"it has {', '.join(groups)}" if groups else "it is a single task"
            problem = f"group is {gate.group}, which is no task or group within {whole}; {has}"
        elif not (known := self._figures.get(gate.group or whole or "")):
            problem = f"group must name one of {', '.join(groups)}: lm-eval gives no figure for all of them"
        elif gate.metric not in known:
            problem = f"metric is {gate.metric}, but {gate.group or gate.evaluator} has {'; '.join(known)}"
        elif gate.stop_early and self._kept.runs_code:
            problem = "stopEarly would run the model's code in the infer pods. Remove it"
        else:
            return
        raise InvalidInput(f"{place}.{problem}.", "InvalidSpec")

    def check_setup(self) -> None:
        if self._kept.runs_code:
            code.check_device(self.evaluator.code_execution)

    def before_grading(self, rows: Iterable[AnsweredRow], judge: Oracle | None) -> Iterable[AnsweredRow]:
        return self._scorer.filtered(rows)

    def before_batch(self) -> None:
        _ = self._scorer

    def waiting_seconds(self, answered: AnsweredRow) -> float:
        if not self._kept.runs_code:
            return 0
        each = code.deadline_seconds(code.CodeProblem(""), self.evaluator.code_execution)
        return each * len(answered.replies)

    def grade(self, answered: AnsweredRow) -> Sequence[Grade]:
        return self._scorer.grade(answered, self.metrics)

    def events(self, row: Row, grades: Sequence[Grade]) -> Sequence[Hashable]:
        """Each row's own results, since lm-eval's aggregations take them all at once."""
        return [(row.keys["task"], row.place, row.cluster, row.keys["items"])]

    def complete(self, result: EvaluatorResult, events: Counter[Any]) -> EvaluatorResult:
        done = self._scorer.completed(result, events, self.metrics)
        return done.model_copy(update={"warnings": [*self._kept.warnings, *done.warnings]})

    def difference(self, gate: Gate, before: Samples, after: Samples) -> Difference | None:
        return self._scorer.difference(gate, before, after, self.metrics)

    def setup(self) -> Setup:
        return self._kept.setup

    def samples_replies(self, model: PinnedModel | None) -> bool:
        return self._kept.samples_replies

    def prompt_form(self, model: PinnedModel) -> Literal["chat", "plain"]:
        return "chat" if self._kept.is_chat else "plain"

    @cached_property
    def _kept(self) -> state.State:
        return state.State.model_validate_json(self.state)

    @cached_property
    def _scorer(self) -> "Scorer":
        index.require_release(self._kept.release)
        from evalrun.evaluators.lm_eval import scorer

        if not (folder := self._kept.unpacked_at):
            self._scratch = tempfile.TemporaryDirectory()
            state.unpack(self._kept.files, Path(folder := self._scratch.name))
            if self.metric_names:  # workers are ended by a signal, and could not remove a copy of their own
                self.state = self._kept.model_copy(
                    update={"files": "", "unpacked_at": folder}
                ).model_dump_json()
        return scorer.scorer(self.evaluator, Path(folder).resolve(), self._kept.first_docs)

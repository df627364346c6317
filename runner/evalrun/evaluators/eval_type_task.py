"""Our own eval types, with their prompts and metrics, as a task."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

from evalrun import metrics
from evalrun.core.errors import InvalidInput, InvalidRow
from evalrun.core.hashing import digest
from evalrun.core.requests import Request
from evalrun.evaluators import checks, tables
from evalrun.evaluators.prompting import Prompting
from evalrun.evaluators.row_data import ColumnHashes, RowData
from evalrun.metrics import custom, sampling, tool_calls
from evalrun.metrics.base import Case, Grader, Joint, Metric
from evalrun.models.pinning import PinnedModel
from evalrun.statistics.intervals import SHARE, Bounds
from evalrun.tasks import metric_functions, verdicts
from evalrun.tasks.eval_types import EVAL_TYPES
from evalrun.tasks.prompts import dialogue, thinking
from evalrun.tasks.protocol import AnsweredRow, Grade, MetricInfo, PlanInputs, Requirements, Task
from evalrun.tasks.rows.reading import RowReader
from evalrun.tasks.rows.row import Row
from evalrun.tasks.verdicts import Inquiry, Oracle
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate
from evalrun_api.model import Generation
from evalrun_api.provenance import Setup
from evalrun_api.summary import EvaluatorResult

_PROGRAMS_PER_BATCH = 4
_ALWAYS_QUICK = {"exact_match", "token_f1", "keywords", "letter_acc"}


class EvalTypeTask(Task):
    def __init__(self, evaluator: Evaluator, metric_names: Sequence[str] = ()) -> None:
        self.evaluator, self.metric_names = evaluator, metric_names
        self._type = EVAL_TYPES[evaluator.eval_type]
        self._sample_counts: set[int] = set()
        self.reads_tool_calls = self._type.has_tools
        if evaluator.eval_type == "code":
            self.rows_per_batch = _PROGRAMS_PER_BATCH

    @property
    def metrics(self) -> Sequence[MetricInfo]:
        return [
            MetricInfo(m.name, m.aggregate, m.lower_is_better, bool(m.joint), self._bounds(m))
            for m in self._metrics
        ]

    def rows(self, inputs: PlanInputs) -> Iterable[Row]:
        evaluator, kind = self.evaluator, self._type
        self._reader = RowReader(inputs.storage, evaluator, inputs.folder)
        first, rows = _first_good(self._reader.rows())
        self.metric_names = evaluator.metrics or [
            kind.default_metric(evaluator, first.keys),
            *kind.further_metrics,
        ]
        checks.check_evaluator(evaluator, self._metrics, inputs.model)
        own = [m.grader.name for m in self._metrics if m.grader and self._is_custom(m)]
        self._hashes_columns = bool(own)
        self._columns = ColumnHashes(custom.columns_named(evaluator, own) if evaluator.is_recorded else None)
        self._prompting = Prompting(evaluator, self._metrics, inputs)
        return rows

    def requests(self, row: Row) -> Mapping[str, Sequence[Request]]:
        for metric in self._metrics:
            metric.check_row(row, self.evaluator)
        requests = self._prompting.requests(row)
        if self._joint:
            self._joint.observe(row)
        if self._hashes_columns:
            self._columns.add(row)
        self._sample_counts.add(sampling.sample_count(row, self.evaluator))
        return requests

    def requirements(self) -> Requirements:
        judged = [metric.name for metric in self._metrics if metric.grader and metric.grader.judge_task]
        if self._joint and self._joint.check():
            judged += self.metric_names
        needs = replace(
            self._prompting.finish(self._reader.images.unread),
            judged_metrics=judged,
            likelihoods=checks.likelihoods(self._metrics),
        )
        data = RowData(
            tables=needs.files_hash and digest(needs.files_hash),
            columns=self._columns.named(),
            recorded_samples=max(self._sample_counts, default=1) if self.evaluator.is_recorded else 1,
        )
        needs = replace(needs, state=data.model_dump_json())
        self.metric_names = metrics.with_sampling(
            self.evaluator, self.metric_names, min(self._sample_counts, default=1)
        )
        self._metrics = metrics.resolve(self.evaluator, self.metric_names)
        return needs

    def check_gate(self, gate: Gate, place: str) -> None:
        if self._joint:
            self._joint.check_gate(gate)
            return
        super().check_gate(gate, place)
        if gate.group and not (self.evaluator.group_by or self._type.breakdowns):
            raise InvalidInput(f"{place}.group needs groupBy in {gate.evaluator}.", "InvalidSpec")

    def inquiries(self, rows: Iterable[AnsweredRow]) -> Iterable[Inquiry]:
        if self._joint:
            return self._joint.inquiries(rows)
        if not self._judged:
            return ()
        asked = (self._about_replies(each, grader) for each in rows for grader in self._judged)
        return filter(None, chain.from_iterable(asked))

    def check_setup(self) -> None:
        for grader in self._graders:
            grader.check_setup(self.evaluator)

    def before_grading(self, rows: Iterable[AnsweredRow], judge: Oracle | None) -> Iterable[AnsweredRow]:
        if self._joint:
            return self._joint.grade(rows, judge)
        rows = (self._with_verdicts(each, judge) for each in rows) if judge else rows
        return map(self._with_own_grades, rows) if metric_functions.of(self.evaluator) else rows

    def needs_time_limit(self) -> bool:
        quick = _ALWAYS_QUICK | metric_functions.of(self.evaluator).keys()
        return any(grader.name not in quick for grader in self._graders)

    def warm_up(self) -> None:
        for grader in self._graders:
            grader.warm_up()

    def waiting_seconds(self, answered: AnsweredRow) -> float:
        return len(answered.replies) * sum(
            each.wall_seconds(answered.row, self.evaluator) for each in self._graders
        )

    def grade(self, answered: AnsweredRow) -> Sequence[Grade]:
        if self.reads_tool_calls:
            answered = tool_calls.with_calls_as_answers(answered)
        return [metric.score(answered, self.evaluator) for metric in self._metrics]

    def events(self, row: Row, grades: Sequence[Grade]) -> Sequence[Hashable]:
        return tables.events(row, self._metrics, grades)

    def complete(self, result: EvaluatorResult, events: Counter[Any]) -> EvaluatorResult:
        result = result.model_copy(update=tables.of(events))
        return self._joint.complete(result) if self._joint else result

    def setup(self) -> Setup:
        return Setup(
            rows={"the tables": self._data.tables} if self._data.tables else {},
            generation={"the replies for each row": str(n)} if (n := self._data.recorded_samples) > 1 else {},
            metric_scoring={m.name: found for m in self._metrics if (found := self._scoring(m))},
        )

    def uses_judge(self, metric: MetricInfo) -> bool:
        [own] = (each for each in self._metrics if each.name == metric.name)
        return bool(own.joint or (own.grader and own.grader.judge_task))

    def samples_replies(self, model: PinnedModel | None) -> bool:
        return self.generation(model) is not None and super().samples_replies(model)

    def generation(self, model: PinnedModel | None) -> Generation | None:
        if self.evaluator.is_recorded or len(checks.likelihoods(self._metrics)) == len(self._metrics):
            return None
        return thinking.budgeted(self.evaluator, model) if model else self.evaluator.generation

    @cached_property
    def _metrics(self) -> list[Metric]:
        return metrics.resolve(self.evaluator, self.metric_names)

    @cached_property
    def _data(self) -> RowData:
        return RowData.model_validate_json(self.state or "{}")

    @cached_property
    def _graders(self) -> list[Grader]:
        return [metric.grader for metric in self._metrics if metric.grader]

    @cached_property
    def _built_in(self) -> list[Metric]:
        """A team's metric asks no judge, and its module need not be where the judge runs.

        Beside one, majority and pass@k go too: they build on it, or on a metric that stays.
        """
        own = [name for name in self.metric_names if not metrics.is_derived(name)]
        built_in = [name for name in own if name in metrics.BUILT_IN]
        return metrics.resolve(self.evaluator, self.metric_names if built_in == own else built_in)

    @cached_property
    def _joint(self) -> Joint | None:
        return next((metric.joint(self.evaluator) for metric in self._built_in if metric.joint), None)

    @cached_property
    def _judged(self) -> list[Grader]:
        graders = (metric.grader for metric in self._built_in)
        return list({grader.name: grader for grader in graders if grader and grader.judge_task}.values())

    def _scoring(self, metric: Metric) -> dict[str, str]:
        """Which metric a derived one builds on, or a letter is read from, depends on the others."""
        name = metric.grader.name if metric.grader else metric.name
        if self._is_custom(metric):
            return custom.setup(self.evaluator, name) | self._data.columns
        return {} if name == metric.name else {f"what grades {metric.name}": name}

    def _is_custom(self, metric: Metric) -> bool:
        """Also one that builds on a team's own."""
        name = metric.grader.name if metric.grader else ""
        is_named = name in self.metric_names and name not in metrics.BUILT_IN and not metrics.is_derived(name)
        return is_named or name in metric_functions.of(self.evaluator)

    def _bounds(self, metric: Metric) -> Bounds:
        if metric.aggregate.is_likelihood:
            return None
        return metric.bounds if self._is_custom(metric) and not metric.name.startswith("pass@") else SHARE

    def _with_own_grades(self, answered: AnsweredRow) -> AnsweredRow:
        """A function that the caller passed runs here, in the caller's process."""
        graded = tool_calls.with_calls_as_answers(answered) if self.reads_tool_calls else answered
        try:
            for grader in () if answered.row.error else self._graders:
                if grader.name in metric_functions.of(self.evaluator):
                    answered.grades[grader.name] = grader.grades(graded, self.evaluator)
        except InvalidRow as cause:
            answered.row.refuse(cause)
        return answered

    def _with_verdicts(self, answered: AnsweredRow, judge: Oracle) -> AnsweredRow:
        for grader in self._judged:
            try:
                inquiries = self._about_replies(answered, grader)
                answered.verdicts[grader.name] = [judge(each) if each else None for each in inquiries]
            except InvalidRow as cause:
                answered.row.refuse(verdicts.failure(grader.name, cause))
        return answered

    def _about_replies(self, answered: AnsweredRow, grader: Grader) -> Iterator[Inquiry | None]:
        """For each reply. One without an answer scores zero, and the judge is not asked."""
        assert grader.judge_task
        for number, reply in enumerate(() if answered.row.error else answered.replies):
            row = answered.row
            if answered.episodes and not self.evaluator.runs_episodes:
                row = dialogue.as_held(row, answered.episodes[number])
            yield grader.judge_task(Case(row, self.evaluator, reply.answer)) if reply.answer else None


def _first_good(rows: Iterator[Row]) -> tuple[Row, Iterable[Row]]:
    """A good row from near the start, and all the rows."""
    head: list[Row] = []
    for row in rows:
        head.append(row)
        if not row.error or len(head) == 1000:
            break
    return head[-1] if head else Row("", {}), chain(head, rows)

"""Scoring the rows of our own eval types, and those types as a kind of benchmark."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from evalrun.core.errors import InvalidRow
from evalrun.evaluators.builtin import dialogue, planner
from evalrun.evaluators.builtin.metrics import MetricSet, custom, tool_calls
from evalrun.evaluators.builtin.metrics.base import Case, Grader, Joint, Metric
from evalrun.evaluators.builtin.planner import likelihoods
from evalrun.evaluators.builtin.row_data import RowData
from evalrun.evaluators.builtin.types import EVAL_TYPES
from evalrun.models.pinning import PinnedModel
from evalrun.results import arena_gates
from evalrun.results.gates import Finding
from evalrun.statistics import agreement
from evalrun.tasks import metric_functions, verdicts
from evalrun.tasks.kind import Kind
from evalrun.tasks.prompts import thinking
from evalrun.tasks.protocol import AnsweredRow, Asked, Grade, MetricInfo, PlannedTask, Scorer
from evalrun.tasks.rows.row import Row
from evalrun.tasks.verdicts import Inquiry, Oracle
from evalrun_api.gate import Gate
from evalrun_api.provenance import Setup
from evalrun_api.summary import ConfusionMatrix, EvaluatorResult

_PROGRAMS_PER_BATCH = 4
_ALWAYS_QUICK = {"exact_match", "token_f1", "keywords", "letter_acc"}


class EvalTypeScorer(Scorer):
    def __init__(self, task: PlannedTask, joint: Joint | None = None) -> None:
        """`joint` is the one that grades the rows under review."""
        self.task, self.evaluator, self._joint = task, task.evaluator, joint
        self._metrics = MetricSet(task.evaluator, task.metric_names)
        self.reads_tool_calls = EVAL_TYPES[task.evaluator.eval_type].has_tools
        if task.evaluator.eval_type == "code":
            self.rows_per_batch = _PROGRAMS_PER_BATCH

    @property
    def metrics(self) -> Sequence[MetricInfo]:
        return self._metrics.described

    def inquiries(self, rows: Iterable[AnsweredRow]) -> Iterable[Inquiry]:
        if joint := self._metrics.new_joint():
            return joint.inquiries(rows)
        if not self._metrics.judged:
            return ()
        asked = (self._about_replies(each, grader) for each in rows for grader in self._metrics.judged)
        return filter(None, chain.from_iterable(asked))

    def check_setup(self) -> None:
        for grader in self._metrics.graders:
            grader.check_setup(self.evaluator)

    def review(
        self, rows: Iterable[AnsweredRow], judge: Oracle | None
    ) -> tuple[Scorer, Iterable[AnsweredRow]]:
        if joint := self._metrics.new_joint():
            return EvalTypeScorer(self.task, joint), joint.grade(rows, judge)
        rows = (self._with_verdicts(each, judge) for each in rows) if judge else rows
        return self, map(self._with_own_grades, rows) if metric_functions.of(self.evaluator) else rows

    def needs_time_limit(self) -> bool:
        quick = _ALWAYS_QUICK | metric_functions.of(self.evaluator).keys()
        return any(grader.name not in quick for grader in self._metrics.graders)

    def warm_up(self) -> None:
        for grader in self._metrics.graders:
            grader.warm_up()

    def waiting_seconds(self, answered: AnsweredRow) -> float:
        return len(answered.replies) * sum(
            each.wall_seconds(answered.row, self.evaluator) for each in self._metrics.graders
        )

    def grade(self, answered: AnsweredRow) -> Sequence[Grade]:
        if self.reads_tool_calls:
            answered = tool_calls.with_calls_as_answers(answered)
        return [metric.score(answered, self.evaluator) for metric in self._metrics.all]

    def events(self, row: Row, grades: Sequence[Grade]) -> Sequence[Hashable]:
        return _table_events(row, self._metrics.all, grades)

    def complete(self, result: EvaluatorResult, events: Counter[Any]) -> EvaluatorResult:
        result = result.model_copy(update=_tables(events))
        return self._joint.complete(result) if self._joint else result

    def findings(self, gate: Gate, result: EvaluatorResult) -> list[Finding] | None:
        return arena_gates.findings(gate, result) if result.arena else None

    def setup(self) -> Setup:
        return Setup(
            rows={"the tables": self._data.tables} if self._data.tables else {},
            generation={"the replies for each row": str(n)} if (n := self._data.recorded_samples) > 1 else {},
            metric_scoring={m.name: found for m in self._metrics.all if (found := self._scoring(m))},
        )

    def asked(self, model: PinnedModel | None) -> Asked:
        if self.evaluator.is_recorded or len(likelihoods(self._metrics.all)) == len(self._metrics.all):
            return Asked(is_sampled=False)
        generation = thinking.budgeted(self.evaluator, model) if model else self.evaluator.generation
        return Asked(generation.temperature > 0, generation)

    @cached_property
    def _data(self) -> RowData:
        return RowData.model_validate_json(self.task.state or "{}")

    def _scoring(self, metric: Metric) -> dict[str, str]:
        """Which metric a derived one builds on, or a letter is read from, depends on the others."""
        name = metric.grader.name if metric.grader else metric.name
        if self._metrics.is_custom(metric):
            return custom.setup(self.evaluator, name) | self._data.columns
        return {} if name == metric.name else {f"what grades {metric.name}": name}

    def _with_own_grades(self, answered: AnsweredRow) -> AnsweredRow:
        """A function that the caller passed runs here, in the caller's process."""
        graded = tool_calls.with_calls_as_answers(answered) if self.reads_tool_calls else answered
        try:
            for grader in () if answered.row.error else self._metrics.graders:
                if grader.name in metric_functions.of(self.evaluator):
                    answered.grades[grader.name] = grader.grades(graded, self.evaluator)
        except InvalidRow as cause:
            answered.row.refuse(cause)
        return answered

    def _with_verdicts(self, answered: AnsweredRow, judge: Oracle) -> AnsweredRow:
        for grader in self._metrics.judged:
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


KIND = Kind(planner.plan, EvalTypeScorer, dialogue.driver)


def _table_events(row: Row, metrics: Sequence[Metric], grades: Sequence[Grade]) -> list[Hashable]:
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


def _tables(counted: Counter[Any]) -> dict[str, Any]:
    """Fields of the evaluator's result: the confusion matrix, and a judge's agreement with people."""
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

"""A metric says how to ask, and turns a row's responses into statistics that an aggregate sums up."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from evalrun.evaluators.builtin import request_kinds
from evalrun.evaluators.builtin.request_kinds import RequestKind
from evalrun.evaluators.builtin.types.base import Keys
from evalrun.statistics.aggregates import MEAN, Aggregate
from evalrun.tasks.protocol import AnsweredRow, Grade
from evalrun.tasks.rows.row import Row
from evalrun.tasks.verdicts import Inquiry, Oracle, Verdict
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate
from evalrun_api.summary import EvaluatorResult


@dataclass(frozen=True, slots=True)
class Case:
    """One reply that holds an answer, with what it is graded against."""

    row: Row
    evaluator: Evaluator
    answer: str
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Grader:
    """Grades single replies. Means, majority votes and pass@k are all built on it."""

    name: str
    grade: Callable[[Case], Grade]
    unanswered: Callable[[Keys], Grade] = lambda keys: Grade(0.0, unparsed=True)
    same: Callable[[Any, Any], bool] | None = None
    """Whether two preds are one answer. Without it there is no majority vote."""
    judge_task: Callable[[Case], Inquiry] | None = None
    """What a judge is asked about the reply."""
    check_setup: Callable[[Evaluator], None] = lambda evaluator: None
    """Raises an EvalrunError where grading cannot work on this machine."""
    wall_seconds: Callable[[Row, Evaluator], float] = lambda row, evaluator: 0.0
    """How long one reply may keep it waiting for other processes."""
    warm_up: Callable[[], object] = lambda: None
    """Slow imports, which should not count against a row's time limit."""

    def grades(self, answered: AnsweredRow, evaluator: Evaluator) -> list[Grade]:
        """One for each of the row's replies."""
        if self.name not in answered.grades:
            verdicts = answered.verdicts.get(self.name) or [None] * len(answered.replies)
            answered.grades[self.name] = [
                self.grade(Case(answered.row, evaluator, reply.answer, verdict))
                if reply.answer
                else replace(self.unanswered(answered.row.keys), unparsed=not reply.is_stopped)
                for reply, verdict in zip(answered.replies, verdicts, strict=True)
            ]
        return answered.grades[self.name]


class Joint(Protocol):
    """Scores an evaluator's rows together. Each stage makes its own."""

    def observe(self, row: Row) -> None:
        """While planning, for each good row."""

    def check(self) -> bool:
        """Whether the observed rows need a judge. Raises InvalidInput if they cannot be scored."""

    def check_gate(self, gate: Gate) -> None: ...

    def inquiries(self, answered_rows: Iterable[AnsweredRow]) -> Iterable[Inquiry]: ...

    def grade(self, answered_rows: Iterable[AnsweredRow], oracle: Oracle | None) -> Iterator[AnsweredRow]:
        """The same rows in the same order, each with its grade, or refused."""

    def complete(self, result: EvaluatorResult) -> EvaluatorResult:
        """After grade: the result, with the figures of the whole."""


@dataclass(frozen=True)
class Metric:
    name: str
    eval_types: tuple[str, ...]
    request_kind: RequestKind
    score: Callable[[AnsweredRow, Evaluator], Grade]
    aggregate: Aggregate = MEAN
    lower_is_better: bool = False
    grader: Grader | None = None
    check_row: Callable[[Row, Evaluator], None] = lambda row, evaluator: None
    """Raises InvalidRow for a row that it could not score, before any model is asked."""
    on_replies: "Metric | None" = None
    """The same metric read from generated text, where likelihoods are not to be had."""
    reformatted: "Metric | None" = None
    """The same metric read from the judge's rewrite of each answer."""
    is_classification: bool = False
    joint: Callable[[Evaluator], Joint] | None = None
    """For a metric that is no sum over rows. It is its evaluator's only one."""
    bounds: tuple[float, float] | None = None
    """The least and the most that a row can score, where the metric states it."""


def per_reply(grader: Grader, eval_types: tuple[str, ...], name: str | None = None, **options: Any) -> Metric:
    """The metric that is a grader's mean over a row's samples."""

    def score(answered: AnsweredRow, evaluator: Evaluator) -> Grade:
        return mean_of(grader.grades(answered, evaluator))

    return Metric(name or grader.name, eval_types, request_kinds.GENERATE, score, grader=grader, **options)


def mean_of(grades: Sequence[Grade]) -> Grade:
    if len(grades) == 1:
        return grades[0]
    columns = zip(*(grade.numbers for grade in grades), strict=True)
    return Grade(
        score=sum(grade.score or 0.0 for grade in grades) / len(grades),
        pred=[grade.pred for grade in grades],
        statistics=tuple(sum(column) / len(grades) for column in columns),
        unparsed=any(grade.unparsed for grade in grades),
        details=[{"score": grade.score, **(grade.details or {})} for grade in grades],
        notes=tuple(note for grade in grades for note in grade.notes),
    )

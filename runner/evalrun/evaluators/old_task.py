"""The harnesses' tasks as a Kind, until they have planners and scorers of their own."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from evalrun.conversations.driver import Driver
from evalrun.core.errors import InvalidInput
from evalrun.core.requests import Request
from evalrun.models.pinning import PinnedModel
from evalrun.statistics.paired import Difference
from evalrun.tasks import protocol
from evalrun.tasks.kind import Kind
from evalrun.tasks.protocol import AnsweredRow, Grade, LikelihoodUse, MetricInfo, PlanInputs, Samples
from evalrun.tasks.rows.row import Row
from evalrun.tasks.verdicts import Inquiry, Oracle
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate
from evalrun_api.model import Generation, Judge
from evalrun_api.provenance import Setup
from evalrun_api.summary import EvaluatorResult


@dataclass(frozen=True)
class Requirements:
    """What a task knows once all its rows are planned."""

    likelihoods: Sequence[LikelihoodUse] = ()
    judged_metrics: Sequence[str] = ()
    prompt_hash: str = ""
    """Two results with different ones are compared with a warning."""
    files_hash: str = ""
    """Of data that the rows only name."""
    notes: Mapping[str, int] = field(default_factory=dict)
    """Counts of rows that the summary shows."""
    state: str = ""
    """Whatever the task needs in later stages. It is kept in the plan, and comes back as `Task.state`."""
    most_images: int = 0
    """In one request."""


class Task(Protocol):
    """Each stage and each scoring process makes its own. Only `metrics`, `rows`, `requests` and `grade`
    have no default. A method that raises InvalidRow makes that row invalid, and it is counted.
    """

    evaluator: Evaluator
    metric_names: Sequence[str]
    """As the plan settled them; empty in prepare."""
    rows_per_batch: int = 256
    """For scoring. Fewer where a row takes long."""
    reads_tool_calls: bool = False
    """Otherwise a reply that calls a tool gets a warning."""

    state: str = ""
    """From `Requirements`; empty in prepare."""

    def __init__(self, evaluator: Evaluator, metric_names: Sequence[str] = ()) -> None:
        self.evaluator, self.metric_names = evaluator, metric_names

    @property
    def metrics(self) -> Sequence[MetricInfo]:
        """The first gives a row its score. In prepare it is read after `requirements`."""

    # prepare

    def rows(self, inputs: PlanInputs) -> Iterable[Row]:
        """Each with an id that follows from its content, by which two results are paired."""

    def requests(self, row: Row) -> Mapping[str, Sequence[Request]]:
        """In named groups."""

    def requirements(self) -> Requirements:
        """After the last row."""
        return Requirements()

    def check_gate(self, gate: Gate, place: str) -> None:
        if gate.metric not in (known := [metric.name for metric in self.metrics]):
            message = f"{place}.metric is {gate.metric}, but {gate.evaluator} has {', '.join(known)}."
            raise InvalidInput(message, "InvalidSpec")

    # infer and judge

    def driver(self, name: str, model: PinnedModel, judge: Judge | None) -> Driver | None:
        """For its conversations, if they have this name. `judge` is given where the model is the judge."""
        return None

    # judge

    def inquiries(self, rows: Iterable[AnsweredRow]) -> Iterable[Inquiry]:
        """All that the judge is asked, in the same order each time."""
        return ()

    # score

    def check_setup(self) -> None:
        """Raises an EvalrunError where grading cannot work on this machine."""

    def before_grading(self, rows: Iterable[AnsweredRow], judge: Oracle | None) -> Iterable[AnsweredRow]:
        """The same rows in the same order, with what needs the judge's verdicts or the other rows."""
        return rows

    def before_batch(self) -> None:
        """In a scoring process, outside any row's time limit."""

    def needs_time_limit(self) -> bool:
        """False where grading a row is always quick, so that it may run in the caller's process."""
        return True

    def warm_up(self) -> None:
        """Slow imports, which should not count against a row's time limit."""

    def waiting_seconds(self, answered: AnsweredRow) -> float:
        """How long grading the row may wait for other processes."""
        return 0.0

    def grade(self, answered: AnsweredRow) -> Sequence[Grade]:
        """One for each metric."""

    def events(self, row: Row, grades: Sequence[Grade]) -> Sequence[Hashable]:
        """What to count for `complete`, such as a cell of a confusion matrix."""
        return ()

    def complete(self, result: EvaluatorResult, events: Counter[Any]) -> EvaluatorResult:
        """The result, with the figures that are no sum over rows."""
        return result

    def difference(self, gate: Gate, before: Samples, after: Samples) -> Difference | None:
        """For maxDrop on a metric that `is_joint`. None leaves it to the rows' statistics."""
        return None

    def setup(self) -> Setup:
        """What the spec does not show of it, such as its code and files. Called in score, after grading."""
        return Setup()

    def uses_judge(self, metric: MetricInfo) -> bool:
        """If so, results with different judges do not compare in it."""
        return type(self).inquiries is not Task.inquiries

    def samples_replies(self, model: PinnedModel | None) -> bool:
        """Whether another seed would give other replies."""
        generation = self.generation(model) or self.evaluator.generation
        return not self.evaluator.is_recorded and generation.temperature > 0

    def prompt_form(self, model: PinnedModel) -> Literal["chat", "plain"]:
        return model.prompt_form

    def generation(self, model: PinnedModel | None) -> Generation | None:
        """The settings with which replies were generated, for the provenance."""
        return None


class _Scorer:
    has_own_estimates = False

    def __init__(self, old: Any) -> None:
        self._old, self.load = old, old.before_batch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._old, name)

    @property
    def task(self) -> protocol.PlannedTask:
        return protocol.PlannedTask(self.evaluator, self.metric_names, self.state)

    @property
    def metrics(self) -> list[MetricInfo]:
        return [replace(each, uses_judge=self.uses_judge(each)) for each in self._old.metrics]

    def review(self, rows: Any, judge: Any) -> Any:
        return self, self.before_grading(rows, judge)

    def findings(self, *_: Any) -> None:
        return None

    shown = protocol.Scorer.shown

    def asked(self, model: Any) -> protocol.Asked:
        form = model and self.prompt_form(model)
        return protocol.Asked(self.samples_replies(model), self.generation(model), form)


def kind(old: Any) -> Kind:
    def plan(evaluator: Evaluator, inputs: PlanInputs) -> protocol.Planning:
        task = old(evaluator)
        yield from protocol.with_requests(task.rows(inputs), task.requests)
        needs, has_groups = vars(task.requirements()), bool(evaluator.lm_eval)
        return protocol.Outline(task.metrics, **needs, has_groups=has_groups, check_gate=task.check_gate)

    def scorer(task: protocol.PlannedTask) -> Any:
        made = old(task.evaluator, task.metric_names)
        made.state = task.state
        return _Scorer(made)

    return Kind(
        plan,
        scorer,
        lambda task, inputs: scorer(task).driver(inputs.name, inputs.model, inputs.judge),
        reads_own_files=lambda each: bool(each.inspect or (each.lm_eval and each.lm_eval.include_path)),
    )

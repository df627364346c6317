"""A task: what the stages know of a benchmark. docs/extending.md shows a whole one."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from evalrun.answers.replies import Reply
from evalrun.conversations.driver import Driver
from evalrun.core.errors import InvalidInput
from evalrun.core.requests import Episode, Likelihood, Message, Request
from evalrun.models.pinning import PinnedModel
from evalrun.statistics.aggregates import MEAN, Aggregate
from evalrun.statistics.paired import Difference
from evalrun.storage import Storage
from evalrun.tasks.rows.row import Row
from evalrun.tasks.verdicts import Inquiry, Oracle, Verdict
from evalrun_api.evaluator import Evaluator
from evalrun_api.gate import Gate
from evalrun_api.model import Generation, Judge, Model
from evalrun_api.provenance import Setup
from evalrun_api.summary import EvaluatorResult

Samples = Iterable[Mapping[str, Any]]
"""The valid lines of a samples.jsonl: only what was added to each row, by part, such as id and details."""


@dataclass(frozen=True)
class MetricInfo:
    name: str
    aggregate: Aggregate = MEAN
    """How the rows' statistics add up. Intervals and gates follow from it."""
    lower_is_better: bool = False
    is_joint: bool = False
    """Its figure is no sum over rows: `Task.complete` supplies it."""
    bounds: tuple[float, float] | None = None
    """The least and the most that a row can score, where that is known."""


@dataclass(frozen=True, slots=True)
class Grade:
    """How one reply, or one whole row, did."""

    score: float | None
    pred: Any = None
    statistics: tuple[float, ...] | None = None
    """One for each field of the aggregate, where that is not just the score."""
    unparsed: bool = False
    details: Any = None
    notes: tuple[str, ...] = ()

    @property
    def numbers(self) -> tuple[float, ...]:
        return self.statistics or (self.score or 0.0,)


@dataclass(slots=True)
class AnsweredRow:
    """A row with the responses to its requests."""

    row: Row
    likelihoods: dict[str, list[Likelihood]] = field(default_factory=dict)
    """Under the names that `Task.requests` gave."""
    replies: list[Reply] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=list)
    """What led to each reply, where that is an agent's."""
    tool_calls: list[tuple[Message, ...]] = field(default_factory=list)
    """What each reply called, where any did."""
    verdicts: dict[str, list[Verdict | None]] = field(default_factory=dict)
    """By the name of the grader, one for each reply."""
    grades: dict[str, list[Grade]] = field(default_factory=dict)
    """Those that are known already, by name, so that several metrics can share them."""
    is_prompt_cut: bool = False
    """Only a request under lm-eval's rules can lose its start to the window."""


@dataclass(frozen=True)
class PlanInputs:
    storage: Storage
    model: PinnedModel
    folder: Path
    """A file that is written here is kept with the plan."""
    model_spec: Model | None = None
    judge_spec: Judge | None = None


@dataclass(frozen=True)
class LikelihoodUse:
    """A metric that needs log-likelihoods, for the message where the model cannot give them."""

    metric: str
    advice: str
    is_perplexity: bool = False

    def unavailable(self, why: str) -> InvalidInput:
        code = "ppl_unavailable" if self.is_perplexity else "ll_unavailable"
        message = f"{self.metric} needs log-likelihoods, but {why} ({code}). {self.advice}"
        return InvalidInput(message, "LikelihoodUnavailable")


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

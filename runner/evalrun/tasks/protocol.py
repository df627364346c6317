"""What the stages know of a benchmark: a planner, a scorer and, for conversations, a driver.

`Task` is the short way to write all of one that asks once. docs/extending.md shows both.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol

from typing_extensions import TypeVar

from evalrun.answers.replies import Reply
from evalrun.core.errors import InvalidInput, InvalidRow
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

if TYPE_CHECKING:
    from evalrun.results.gates import Finding

Payload = TypeVar("Payload", default=Any)
Requests = Mapping[str, Sequence[Request]]
"""A row's, in named groups."""
Samples = Iterable[Mapping[str, Any]]
"""The valid lines of a samples.jsonl: only what was added to each row, by part, such as id and details."""


@dataclass(frozen=True)
class MetricInfo:
    name: str
    aggregate: Aggregate = MEAN
    """How the rows' statistics add up. Intervals and gates follow from it."""
    lower_is_better: bool = False
    is_joint: bool = False
    """Its figure is no sum over rows: `Scorer.complete` supplies it."""
    bounds: tuple[float, float] | None = None
    """The least and the most that a row can score, where that is known."""
    uses_judge: bool = False
    """If so, results with different judges do not compare in it."""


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
    raw: Any = None
    """For `Scorer.events`. It is not stored."""

    @property
    def numbers(self) -> tuple[float, ...]:
        return self.statistics or (self.score or 0.0,)


@dataclass(slots=True)
class AnsweredRow(Generic[Payload]):
    """A row with the responses to its requests."""

    row: Row
    likelihoods: dict[str, list[Likelihood]] = field(default_factory=dict)
    """Under the names that the planner gave."""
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
    payload: Payload | None = None
    """What `Scorer.review` found out, for `grade`. It is pickled."""


class TaskFiles:
    """A folder for an evaluator's own files. The plan keeps what the planner wrote there."""

    def __init__(self, fetch: Callable[[Path], object] = lambda folder: None) -> None:
        self._fetch = fetch

    @cached_property
    def folder(self) -> Path:
        """Made on first use, and removed with this object."""
        self._copy = tempfile.TemporaryDirectory(prefix="evalrun-files-")
        self._fetch(folder := Path(self._copy.name).resolve())
        return folder

    @property
    def were_written(self) -> bool:
        return "folder" in vars(self) and any(self.folder.iterdir())

    def __getstate__(self) -> dict[str, Path]:
        """Scoring processes share one copy: they are ended by a signal, and could not remove their own."""
        return {"folder": self.folder}


@dataclass(frozen=True)
class PlanInputs:
    storage: Storage
    model: PinnedModel
    folder: Path
    """The plan's own, for files that are named by their content and fetched singly, such as images."""
    model_spec: Model | None = None
    judge_spec: Judge | None = None
    files: TaskFiles = field(default_factory=TaskFiles)
    """They come back as `PlannedTask.files`."""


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
class Outline:
    """What a planner knows once all its rows are planned."""

    metrics: Sequence[MetricInfo]
    """The first gives a row its score."""
    state: str = ""
    """Whatever later stages need."""
    setup: Setup = field(default_factory=Setup)
    """What the spec does not show of it, such as its code and files."""
    prompt_hash: str = ""
    """Two results with different ones are compared with a warning."""
    files_hash: str = ""
    """Of data that the rows only name."""
    notes: Mapping[str, int] = field(default_factory=dict)
    """Counts of rows that the summary shows."""
    warnings: Sequence[str] = ()
    """About the good rows. They follow the one about invalid rows."""
    refusal: InvalidInput | None = None
    """Why the good rows cannot be scored. Too many invalid ones are reported instead."""
    likelihoods: Sequence[LikelihoodUse] = ()
    judged_metrics: Sequence[str] = ()
    most_images: int = 0
    """In one request."""
    has_groups: bool = False
    """Its rows have groups without groupBy."""
    runs_code: bool = False
    """Grading runs the model's code."""
    check_gate: Callable[[Gate, str], None] | None = None
    """Given a gate and its place in the spec, raises InvalidInput. In place of `check_metric`."""


Planning = Generator[tuple[Row, Requests], None, Outline]


class Planner(Protocol):
    def __call__(self, evaluator: Evaluator, inputs: PlanInputs, /) -> Planning:
        """Yields each row with its requests, and returns the outline.

        A row's id follows from its content, since two results are paired by it.
        """


def with_requests(rows: Iterable[Row], requests: Callable[[Row], Requests]) -> Iterator[tuple[Row, Requests]]:
    """A row for which `requests` raises InvalidRow becomes invalid, and is counted."""
    for row in rows:
        asked: Requests = {}
        try:
            asked = {} if row.error else requests(row)
        except InvalidRow as cause:
            row.refuse(cause)
        yield row, asked


def check_metric(metrics: Sequence[MetricInfo], gate: Gate, place: str) -> None:
    if gate.metric not in (known := [metric.name for metric in metrics]):
        message = f"{place}.metric is {gate.metric}, but {gate.evaluator} has {', '.join(known)}."
        raise InvalidInput(message, "InvalidSpec")


@dataclass(frozen=True)
class PlannedTask:
    """All that the stages after planning have of an evaluator, beside its rows."""

    evaluator: Evaluator
    metric_names: Sequence[str] = ()
    state: str = ""
    setup: Setup = field(default_factory=Setup)
    files: TaskFiles = field(default_factory=TaskFiles)


@dataclass(frozen=True)
class Asked:
    """How the model was asked, for the provenance."""

    is_sampled: bool
    """Another seed would give other replies."""
    generation: Generation | None = None
    prompt_form: Literal["chat", "plain"] | None = None
    """None for the model's own."""


@dataclass(frozen=True)
class Shown:
    """For a row's card, where its columns do not tell."""

    sent: Any
    expected: Any


class Scorer(Protocol[Payload]):
    """Each stage and each scoring process makes its own from `task`, and none changes after that.

    Only `metrics` and `grade` have no default. InvalidRow makes a row invalid, and it is counted.
    """

    task: PlannedTask
    evaluator: Evaluator
    rows_per_batch: int = 256
    """Fewer where a row takes long."""
    reads_tool_calls: bool = False
    """Otherwise a reply that calls a tool gets a warning."""
    has_own_estimates: bool = False
    """`complete` replaces every estimate, and warns of those without an interval."""

    def __init__(self, task: PlannedTask) -> None:
        self.task, self.evaluator = task, task.evaluator

    @property
    def metrics(self) -> Sequence[MetricInfo]:
        """The first gives a row its score."""

    # One row

    def grade(self, answered: AnsweredRow[Payload]) -> Sequence[Grade]:
        """One for each metric. It runs in a scoring process, under a time limit."""

    def shown(self, answered: AnsweredRow[Payload]) -> Shown | None:
        """It is stored with the row's sample."""
        return None

    def events(self, row: Row, grades: Sequence[Grade]) -> Sequence[Hashable]:
        """What to count for `complete`, such as a cell of a confusion matrix."""
        return ()

    # All rows

    def inquiries(self, rows: Iterable[AnsweredRow[Payload]]) -> Iterable[Inquiry]:
        """All that the judge is asked, in the same order each time."""
        return ()

    def review(
        self, rows: Iterable[AnsweredRow[Payload]], judge: Oracle | None
    ) -> "tuple[Scorer[Payload], Iterable[AnsweredRow[Payload]]]":
        """The same rows in the same order, with what needs the judge or the other rows; and their scorer.

        That is a new one if the rows taught it something, such as further metrics.
        """
        return self, rows

    def complete(self, result: EvaluatorResult, events: Counter[Any]) -> EvaluatorResult:
        """The result, with the figures that are no sum over rows."""
        return result

    # Gates and provenance

    def findings(self, gate: Gate, result: EvaluatorResult) -> "list[Finding] | None":
        """For a gate on something else than a metric's value. None leaves it to the stage."""
        return None

    def difference(self, gate: Gate, before: Samples, after: Samples) -> Difference | None:
        """For maxDrop on a metric that `is_joint`. None leaves it to the rows' statistics."""
        return None

    def setup(self) -> Setup:
        """The outline's, with what only the scoring machine knows."""
        return self.task.setup

    def asked(self, model: PinnedModel | None) -> Asked:
        return Asked(not self.evaluator.is_recorded and self.evaluator.generation.temperature > 0)

    # The machine

    def check_setup(self) -> None:
        """Raises an EvalrunError where grading cannot work on this machine."""
        return

    def load(self) -> None:
        """What every batch needs, outside any row's time limit. Only the timing depends on it."""
        return

    def warm_up(self) -> None:
        """Slow imports that few rows need, for a second try of one that ran out of time."""
        return

    def needs_time_limit(self) -> bool:
        """False where grading a row is always quick, so that it may run in the caller's process."""
        return True

    def waiting_seconds(self, answered: AnsweredRow[Payload]) -> float:
        """How long grading the row may wait for other processes."""
        return 0.0


class Task(Scorer, Protocol):
    """A planner and a scorer in one class, for a benchmark whose metrics are known in advance."""

    def rows(self, inputs: PlanInputs) -> Iterable[Row]: ...

    def requests(self, row: Row) -> Requests: ...

    @classmethod
    def plan(cls, evaluator: Evaluator, inputs: PlanInputs) -> Planning:
        task = cls(PlannedTask(evaluator, files=inputs.files))
        if evaluator.dataset.sample:
            raise InvalidInput("This task cannot draw dataset.sample. Use dataset.limit.", "InvalidSpec")
        yield from with_requests(islice(task.rows(inputs), evaluator.dataset.limit), task.requests)
        return Outline(task.metrics, judged_metrics=[each.name for each in task.metrics if each.uses_judge])

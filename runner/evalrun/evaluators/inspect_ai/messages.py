"""What a worker and its stage tell each other while samples run."""

from dataclasses import dataclass, field
from typing import Any, Literal

from evalrun.answers.replies import Outcome
from evalrun.core.requests import Message
from evalrun_api.provenance import Setup

FAILED = ("grader_failed", "scoring_failed")
"""Among the reasons that Inspect gives for a missing score."""


@dataclass(frozen=True)
class Ready:
    """The worker has loaded the task, and takes samples."""

    pid: int


@dataclass(frozen=True)
class Start:
    key: str
    sample: dict[str, Any]
    epoch: int
    snapshot: dict[str, Any] | None = None
    """For the judge: the sample as its solver left it."""


@dataclass(frozen=True)
class Call:
    """One of Inspect's calls to a model, in OpenAI's form."""

    key: str
    ticket: int
    messages: list[Message]
    tools: list[Message]
    tool_choice: Any
    config: dict[str, Any]
    sample: int
    """Tells it from the same call in another epoch, or earlier in this one."""


@dataclass(frozen=True)
class Answer:
    ticket: int
    text: str = ""
    thinking: str = ""
    tool_calls: tuple[Message, ...] = ()
    stop_reason: str = "stop"
    tokens: tuple[int, int] = (0, 0)
    error: str = ""
    outcome: Outcome = "answered"
    counts: bool = True
    """Whether it may earn credit."""
    thought_in: Literal["tags", "field", "markers"] = "tags"
    """Between <think> tags, in a field of an endpoint's reply, or between a model's own markers."""


@dataclass(frozen=True)
class Done:
    key: str
    error: str = ""
    scores: dict[str, Any] = field(default_factory=dict)
    snapshot: dict[str, Any] | None = None
    """In place of scores, where a scorer needs the judge."""
    text: str = ""
    thinking: str = ""
    outcome: Outcome = "answered"
    counts: bool = True
    """Both of the reply that is scored."""
    trajectory: list[Message] = field(default_factory=list)
    limit: str = ""
    """The kind of limit that ended the solver, if one did."""
    files: dict[str, str] = field(default_factory=dict)
    """The hash of each file that the scorers read."""
    notes: tuple[str, ...] = ()
    is_unsupported: bool = False
    """The error is that the task needs what evalrun lacks, such as a second model."""


@dataclass(frozen=True)
class Description:
    """What prepare learns of a task."""

    samples: list[dict[str, Any]]
    epochs: int
    config: dict[str, Any]
    code: dict[str, str]
    setup: Setup
    time_limit: int | None
    metrics: list[str]
    """The headline first. Empty if the trial gave no score."""
    calls: list[Call]
    """Those to the model, in a trial on the first sample."""
    is_graded: bool
    """A scorer called a model in that trial."""
    warnings: list[str]


@dataclass(frozen=True)
class Measured:
    """A task's metrics over its rows' scores."""

    overall: dict[str, float | None]
    groups: dict[str, dict[str, float | None]]
    statistics: dict[str, list[tuple[float, float]]]
    """For each metric that is a weighted mean, each row's amount and weight."""
    unscored: list[bool]
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The hash of each file that the metrics read."""

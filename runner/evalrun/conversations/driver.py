"""What the loop knows of a driver. Most drivers need not implement it: see `scripts`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from evalrun.core.requests import ConversationRequest, Episode, Failure, GenerationRequest, Outcome
from evalrun.models.pinning import PinnedModel
from evalrun_api.model import Judge, Model

EARLIER_REPLY_CUT = "a reply before the last was cut off at its limit of tokens."
"""Among an episode's `changes`."""


@dataclass(frozen=True, slots=True)
class Turn:
    """What a conversation asks of a model now. It may ask several things at once."""

    conversation: str
    """The key of its request."""
    ticket: int
    request: GenerationRequest
    role: str | None = None
    """Which model is asked. None is the stage's own: "model" in infer, and "judge" in judge."""


@dataclass(frozen=True, slots=True)
class Ending:
    conversation: str
    outcome: Episode | Failure
    """Without token counts, which the loop adds."""


@dataclass(frozen=True)
class DriverInputs:
    name: str
    """The driver that a request names."""
    model: PinnedModel
    model_spec: Model
    """Both of the stage's own model."""
    judge: Judge | None
    """Given where that model is the judge."""
    file: Callable[[str], Path]
    """A local copy of a file in the plan's folder. Any thread may call it."""


class Driver(Protocol):
    """Leads any number of conversations at once. Given the same replies, it must ask the same again."""

    topic: str
    """Turns are stored under it, and all that are stored under it are read as the first one is asked."""

    def start(self, key: str, request: ConversationRequest) -> None: ...

    def answer(self, turn: Turn, outcome: Outcome) -> None: ...

    def news(self, seconds: float) -> Sequence[Turn | Ending]:
        """Waits this long if there is none."""

    def close(self) -> None: ...

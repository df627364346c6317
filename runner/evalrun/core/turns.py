"""Conversations of several turns. A driver leads them, and an engine answers one turn at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from evalrun.core.requests import Episode, EpisodeRequest, Failure, GenerationRequest, Outcome, TurnsRequest

Conversation = TurnsRequest | EpisodeRequest


@dataclass(frozen=True, slots=True)
class Turn:
    """What a conversation asks of the model now. It may ask several things at once."""

    conversation: str
    """The key of its request."""
    ticket: int
    request: GenerationRequest


@dataclass(frozen=True, slots=True)
class Ending:
    conversation: str
    outcome: Episode | Failure
    """Without token counts, which the engine adds."""


class UsedTurn(NamedTuple):
    """A response of the model in a conversation, as the summary counts it."""

    key: str
    origin: str
    """The id of the plan that it was computed for."""
    engine_version: str
    prompt_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Held(Episode):
    """A conversation as its plan stores it."""

    turns: list[UsedTurn]


class Driver(Protocol):
    topic: str
    """Turns are stored under it, and all that are stored under it are read as the first one is asked."""

    def start(self, key: str, request: Conversation) -> None: ...

    def answer(self, turn: Turn, outcome: Outcome) -> None: ...

    def news(self, seconds: float) -> Sequence[Turn | Ending]:
        """Waits this long if there is none."""

    def close(self) -> None: ...

"""Conversations of several turns. A driver leads them, and an engine answers one turn at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from evalrun.core.requests import (
    ConversationRequest,
    Episode,
    EpisodeRequest,
    Failure,
    GenerationRequest,
    Outcome,
)

Conversation = ConversationRequest | EpisodeRequest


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


class Driver(Protocol):
    topic: str
    """Turns are stored under it, and all that are stored under it are read as the first one is asked."""

    def start(self, key: str, request: Conversation) -> None: ...

    def answer(self, turn: Turn, outcome: Outcome) -> None: ...

    def news(self, seconds: float) -> Sequence[Turn | Ending]:
        """Waits this long if there is none."""

    def close(self) -> None: ...

"""Requests as tokens: what a local engine computes, and how its results become responses."""

import math
from dataclasses import dataclass, field
from typing import Any

from evalrun.engines.stopping import cut_at_stop, opens_thinking
from evalrun.engines.vocabulary import Tokens, Vocabulary
from evalrun.requests import Failure, Generated, GenerationRequest, Likelihood, Outcome

Finished = list[tuple[str, Outcome]]

NOT_FINITE = Failure(
    "non_finite", "The model's output is NaN or infinite. Check its weights; for float16, try bfloat16."
)


@dataclass(eq=False)
class Total:
    """Adds up the spans of one request: one for a continuation, one for each window of a long text."""

    key: str
    spans: int
    tokens: int
    prompt_tokens: int
    parts: list[float] = field(default_factory=list)

    def add(self, logprob: float) -> Finished:
        self.parts.append(logprob)
        if len(self.parts) < self.spans:
            return []
        if not all(map(math.isfinite, self.parts)):
            return [(self.key, NOT_FINITE)]
        return [(self.key, Likelihood(math.fsum(self.parts), self.tokens, self.prompt_tokens))]


@dataclass(eq=False)
class Span:
    """A sequence whose tokens from index `first` on are scored. `first` is at least 1."""

    tokens: Tokens
    first: int
    total: Total


@dataclass(eq=False)
class Reply:
    """A generation, which grows token by token until it has an outcome."""

    key: str
    request: GenerationRequest
    prompt: Tokens
    budget: int
    """Most new tokens: the request's limit, or what is left of the window."""
    vocabulary: Vocabulary
    tokens: Tokens = field(default_factory=list)
    stream: Any = None
    """The engine's random generator for this reply."""

    def __post_init__(self) -> None:
        self.end_ids = self.vocabulary.end_ids(self.request.stop)
        self._thinking_open = opens_thinking(str(self.request.prompt))
        # A token holds at least a byte, so a stop that was just completed lies within this many.
        self._reach = max((len(stop.encode()) + 2 for stop in self.request.stop), default=0)

    @property
    def longest(self) -> int:
        return len(self.prompt) + self.budget

    def restart(self) -> None:
        self.tokens, self.stream = [], None

    def add(self, token: int | None) -> Outcome | None:
        """Take the next token, None if the model gave NaN. Returns the outcome once the reply ends."""
        if token is None:
            return NOT_FINITE
        self.tokens.append(token)
        ended = token in self.end_ids
        last = ended or len(self.tokens) >= self.budget
        if not last and not self._may_have_stopped():
            return None
        text = self.vocabulary.decode(self.tokens[:-1] if ended else self.tokens)
        cut = cut_at_stop(text, self.request.stop, self._thinking_open)
        if cut is None and not last:
            return None
        return Generated(
            text if cut is None else cut,
            "stop" if ended or cut is not None else "length",
            prompt_tokens=len(self.prompt),
            output_tokens=len(self.tokens),
        )

    def _may_have_stopped(self) -> bool:
        """Looks only at the end: decoding the whole reply after each token would take quadratic time."""
        if not self._reach:
            return False
        tail = self.vocabulary.decode(self.tokens[-self._reach :])
        return any(stop in tail for stop in self.request.stop)


@dataclass
class Jobs:
    """Requests that were tokenised together, in their order."""

    spans: list[Span] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    refused: Finished = field(default_factory=list)

"""Requests as tokens: what a local engine computes, and how its results become responses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from evalrun.core import thinking_markers
from evalrun.core.requests import Failure, Generated, GenerationRequest, Likelihood, Outcome
from evalrun.engines.stop_texts import answer_start, cut_at_stop, opens_thinking
from evalrun.engines.vision import ImagePrompt
from evalrun.engines.vocabulary import Tokens, Vocabulary

Finished = list[tuple[str, Outcome]]

NOT_FINITE = Failure(
    "non_finite", "The model's output is NaN or infinite. Check its weights; for float16, try bfloat16."
)
_MARKER_TOKENS = 64
"""No thinking marker takes more."""


class TokenScore(NamedTuple):
    """Of one token, or of several in a row."""

    logprob: float
    is_greedy: bool


def joined(scores: Sequence[TokenScore]) -> TokenScore:
    return TokenScore(sum(each.logprob for each in scores), all(each.is_greedy for each in scores))


@dataclass(eq=False)
class Total:
    """Adds up the spans of one request: one for a continuation, one for each window of a long text."""

    key: str
    spans: int
    tokens: int
    prompt_tokens: int
    parts: list[TokenScore] = field(default_factory=list)
    changes: tuple[str, ...] = ()

    def add(self, score: TokenScore) -> Finished:
        self.parts.append(score)
        if len(self.parts) < self.spans:
            return []
        logprobs, greedy = zip(*self.parts, strict=True)
        if not all(map(math.isfinite, logprobs)):
            return [(self.key, NOT_FINITE)]
        found = Likelihood(math.fsum(logprobs), self.tokens, self.prompt_tokens, self.changes, all(greedy))
        return [(self.key, found)]


@dataclass(eq=False)
class Span:
    """A sequence whose tokens from index `first` on are scored. `first` is at least 1."""

    tokens: Tokens
    first: int
    total: Total
    images: ImagePrompt | None = None


@dataclass(eq=False)
class GenerationJob:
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
    images: ImagePrompt | None = None
    read_calls: Callable[[GenerationRequest, Tokens, Generated], Generated] | None = None

    def __post_init__(self) -> None:
        self.end_ids = self.vocabulary.end_ids(self.request.stop)
        prompt = str(self.request.prompt)
        self._thinking_open = opens_thinking(prompt)
        # GLM writes a newline before it thinks, which a stop must not take for an empty answer.
        self._may_think = self.request.thinking_tokens > 0 or (
            self.request.templated
            and self.vocabulary.has_thinking_tokens
            and not thinking_markers.ends_closed(prompt)
        )
        # A token holds at least a byte, so a stop that was just completed lies within this many.
        self._reach = max((len(stop.encode()) + 2 for stop in self.request.stop), default=0)
        self.restart()

    @property
    def longest(self) -> int:
        return len(self.prompt) + self.budget

    @property
    def context(self) -> Tokens:
        """All that the next token follows."""
        return self.prompt + self.tokens if self.tokens else self.prompt

    def restart(self) -> None:
        self.tokens, self.stream = [], None
        self._thought_tokens: int | None = None
        """How many tokens came before the answer; None until that has begun."""

    def add(self, token: int | None) -> Outcome | None:
        """Take the next token, None if the model gave NaN. Returns the outcome once the reply ends."""
        if token is None:
            return NOT_FINITE
        self.tokens.append(token)
        ended = token in self.end_ids
        has_begun = self._thought_tokens is None and self._note_answer()
        last = ended or len(self.tokens) >= self._limit()
        if not last and not (has_begun or self._may_have_stopped()):
            return None
        text = self.vocabulary.decode(self.tokens[:-1] if ended else self.tokens)
        cut = cut_at_stop(text, self.request.stop, self._thinking_open, self._may_think)
        if cut is None and not last:
            return None
        reply = Generated(
            text if cut is None else cut,
            "stop" if ended or cut is not None else "length",
            prompt_tokens=len(self.prompt),
            output_tokens=len(self.tokens),
        )
        return self.read_calls(self.request, self.tokens, reply) if self.read_calls else reply

    def _limit(self) -> int:
        if not self.request.thinking_tokens:
            return self.budget
        if self._thought_tokens is None:
            return min(self.budget, self.request.thinking_tokens)
        return min(self.budget, self._thought_tokens + self.request.max_tokens)

    def _note_answer(self) -> bool:
        """Whether the answer has just begun. Deep in a thought, only its end is decoded."""
        if not self.request.stop and not self.request.thinking_tokens:
            return False
        text = tail = self.vocabulary.decode(self.tokens[-_MARKER_TOKENS:])
        is_deep = len(self.tokens) > _MARKER_TOKENS
        if is_deep and tail.strip() and not thinking_markers.first_closing(tail):
            return False
        if is_deep:
            text = self.vocabulary.decode(self.tokens)
        start = answer_start(text, self._thinking_open)
        if not text.strip() and not self._thinking_open and (is_deep or not self._may_think):
            start = 0
        elif start is None or (start == len(text) and tail.strip()):
            return False
        self._thought_tokens = len(self.tokens) - 1 if start else 0
        return True

    def _may_have_stopped(self) -> bool:
        """Looks only at the end: decoding the whole reply after each token would take quadratic time."""
        if not self._reach or self._thought_tokens is None:
            return False
        tail = self.vocabulary.decode(self.tokens[-self._reach :])
        return any(stop in tail for stop in self.request.stop)


@dataclass
class Jobs:
    """Requests that were tokenised together, in their order."""

    spans: list[Span] = field(default_factory=list)
    replies: list[GenerationJob] = field(default_factory=list)
    refused: Finished = field(default_factory=list)

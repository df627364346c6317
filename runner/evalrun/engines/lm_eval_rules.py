"""Requests as lm-eval's transformers backend tokenises, cuts and stops them, for its own tasks.

docs/guide/migrating.md lists where the rules of our own evaluators differ.
"""

from dataclasses import dataclass, replace

from evalrun.core.errors import InvalidRow
from evalrun.core.requests import (
    PROMPT_CUT,
    Generated,
    GenerationRequest,
    LikelihoodRequest,
    Outcome,
)
from evalrun.engines.jobs import NOT_FINITE, GenerationJob, Span, Total
from evalrun.engines.vocabulary import Tokens, Vocabulary


def _marked(vocabulary: Vocabulary, tokens: Tokens) -> Tokens:
    """The tokenizer adds its special tokens, even to a chat prompt, unless the text starts with BOS."""
    return tokens if tokens[:1] == vocabulary.prefix else vocabulary.opening + tokens + vocabulary.closing


def continuation(
    key: str, request: LikelihoodRequest, context: Tokens, whole: Tokens, vocabulary: Vocabulary, window: int
) -> Span:
    """The continuation is what follows the context's count of tokens, even where one spans the join."""
    if request.context:
        context, whole = _marked(vocabulary, context), _marked(vocabulary, whole)
        scored = whole[len(context) :]
    else:
        scored = whole[1:] if whole[:1] == vocabulary.prefix else whole
    if not scored:
        raise InvalidRow("empty_continuation", "A choice or answer has no token of its own to score.")
    if len(scored) > window:
        raise InvalidRow("prompt_too_long", f"The answer has {len(scored)} tokens; the window, {window}.")
    tokens = (context or vocabulary.prefix) + scored
    kept = tokens[-(window + 1) :]
    changes = (PROMPT_CUT,) * (len(kept) < len(tokens))
    return Span(kept, len(kept) - len(scored), Total(key, 1, len(scored), len(kept), changes=changes))


def rolling(text: Tokens, vocabulary: Vocabulary) -> Tokens:
    """A BOS that the tokenizer adds is scored too."""
    return vocabulary.prefix + _marked(vocabulary, text)


def reply(
    key: str, request: GenerationRequest, text: Tokens, vocabulary: Vocabulary, window: int
) -> GenerationJob:
    """The prompt gives way to the reply."""
    if (room := window - request.max_tokens) < 1:
        raise InvalidRow("prompt_too_long", f"{request.max_tokens} new tokens fill the window of {window}.")
    prompt = _marked(vocabulary, text) or vocabulary.prefix
    kept = prompt[-room:]
    budget = min(request.output_limit, window - len(kept))
    return _Job(key, request, kept, budget, vocabulary, is_cut=len(kept) < len(prompt))


@dataclass(eq=False)
class _Job(GenerationJob):
    """Without a budget for thinking, stops apply everywhere and no special token shows, as in lm-eval."""

    is_cut: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.request.thinking_tokens:
            self.end_ids = self.vocabulary.declared_end_ids | self.vocabulary.special_ids(self.request.stop)

    def add(self, token: int | None) -> Outcome | None:
        outcome = super().add(token) if self.request.thinking_tokens else self._add(token)
        if self.is_cut and isinstance(outcome, Generated):
            return replace(outcome, changes=(PROMPT_CUT,))
        return outcome

    def _add(self, token: int | None) -> Outcome | None:
        if token is None:
            return NOT_FINITE
        self.tokens.append(token)
        stops, ended = self.request.stop, token in self.end_ids
        last = ended or len(self.tokens) >= self.budget
        tail = self.vocabulary.decode_plainly(self.tokens[-self._reach :]) if stops else ""
        if not last and not any(stop in tail for stop in stops):
            return None
        text = whole = self.vocabulary.decode_plainly(self.tokens)
        for stop in stops:
            text = text.partition(stop)[0]
        if not last and text == whole:
            return None
        return Generated(
            text,
            "stop" if ended or text != whole else "length",
            prompt_tokens=len(self.prompt),
            output_tokens=len(self.tokens),
        )

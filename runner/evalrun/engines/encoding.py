"""Turns requests into jobs. Joins and windows follow lm-evaluation-harness, so that scores compare."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import assert_never

from evalrun.core.errors import InvalidRow
from evalrun.core.requests import Failure, GenerationRequest, LikelihoodRequest, Request, RollingRequest
from evalrun.engines import lm_eval_rules
from evalrun.engines.jobs import GenerationJob, Jobs, Span, Total
from evalrun.engines.vocabulary import Tokens, Vocabulary


def shared_length(*sequences: Tokens) -> int:
    low, high = min(sequences), max(sequences)
    return next((index for index, token in enumerate(low) if token != high[index]), len(low))


def windows(length: int, window: int) -> Iterator[tuple[int, int, int]]:
    """(start, first scored, end) of windows that score each token but the first exactly once.

    The last window reaches back, so that it too has all the context that fits.
    """
    for first in range(1, length, window):
        end = min(first + window, length)
        yield max(0, end - window - 1), first, end


@dataclass(frozen=True)
class Encoder:
    vocabulary: Vocabulary
    window: int
    scoring_window: int
    """Most input tokens of a span. Its last token is only predicted, and takes no place."""

    def encode(self, requests: Sequence[tuple[str, Request]]) -> Jobs:
        jobs = Jobs()
        texts = (text for _, request in requests for text in texts_of(request))
        encoded = self.vocabulary.encode(filter(_is_unicode, texts))
        for key, request in requests:
            try:
                self._add(
                    jobs, key, request, [self._checked(encoded.get(text)) for text in texts_of(request)]
                )
            except InvalidRow as error:
                jobs.refused.append((key, Failure(error.code, error.message)))
        return jobs

    def _add(self, jobs: Jobs, key: str, request: Request, encoded: list[Tokens]) -> None:
        match request:
            case LikelihoodRequest():
                jobs.spans.append(self._continuation(key, request, *encoded))
            case RollingRequest():
                jobs.spans.extend(self._rolling(key, request, *encoded))
            case GenerationRequest():
                jobs.replies.append(self._reply(key, request, *encoded))
            case _:
                assert_never(request)

    def _continuation(self, key: str, request: LikelihoodRequest, context: Tokens, whole: Tokens) -> Span:
        if request.as_lm_eval:
            return lm_eval_rules.continuation(
                key, request, context, whole, self.vocabulary, self.scoring_window
            )
        if len(whole) <= len(context) or whole[: len(context)] != context:
            context, whole = self._rejoined(request, context, whole)
        if not request.continuation or len(whole) == len(context):
            raise InvalidRow("empty_continuation", "A choice or answer is empty: there is nothing to score.")
        opened = self.vocabulary.opened(context, request.templated)
        tokens = opened + whole[len(context) :]
        self._require_fit(len(tokens), self.scoring_window + 1)
        return Span(tokens, len(opened), Total(key, 1, len(tokens) - len(opened), len(tokens)))

    def _rejoined(self, request: LikelihoodRequest, context: Tokens, whole: Tokens) -> tuple[Tokens, Tokens]:
        """A token spans the join. Split it there, so that all choices follow the same context."""
        rest = (request.context + request.continuation)[len(request.context.rstrip()) :]
        split = context + self.vocabulary.encode([rest])[rest]
        if self.vocabulary.decode(split) == self.vocabulary.decode(whole):
            return context, split
        # This tokenizer puts a space before any text, so the spanning token is scored whole.
        return whole[: shared_length(context, whole)], whole

    def _rolling(self, key: str, request: RollingRequest, text: Tokens) -> list[Span]:
        blank = self.vocabulary.blank
        tokens = text if text[: len(blank)] == blank else blank + text
        if request.as_lm_eval:
            tokens = lm_eval_rules.rolling(text, self.vocabulary)
        if len(tokens) == len(blank):
            raise InvalidRow("empty_text", "The text is empty: there is nothing to score.")
        cuts = list(windows(len(tokens), self.scoring_window))
        total = Total(key, len(cuts), len(tokens) - 1, len(tokens))
        return [Span(tokens[start:end], first - start, total) for start, first, end in cuts]

    def _reply(self, key: str, request: GenerationRequest, text: Tokens | None = None) -> GenerationJob:
        if text is None:
            raise InvalidRow("needs_chat_template", "Messages need a model with a chat template.")
        if request.as_lm_eval:
            return lm_eval_rules.reply(key, request, text, self.vocabulary, self.window)
        prompt = self.vocabulary.opened(text, request.templated)
        self._require_fit(len(prompt), self.window - 1)
        return GenerationJob(
            key, request, prompt, min(request.output_limit, self.window - len(prompt)), self.vocabulary
        )

    def _require_fit(self, length: int, most: int) -> None:
        if length > most:
            raise InvalidRow(
                "prompt_too_long",
                f"The prompt has {length} tokens, too many for the window of {self.window}. "
                "Use fewer examples, or raise model.maxModelLen.",
            )

    def _checked(self, tokens: Tokens | None) -> Tokens:
        if tokens is None:
            raise InvalidRow(
                "invalid_text", "The text holds half of a surrogate pair, which is no character."
            )
        if (largest := max(tokens, default=0)) >= self.vocabulary.size:
            raise InvalidRow(
                "unknown_token",
                f"The tokenizer gave token {largest}, but the model has only {self.vocabulary.size}. "
                "Check that model.tokenizer belongs to this model.",
            )
        return tokens


def texts_of(request: Request) -> list[str]:
    match request:
        case LikelihoodRequest():
            # Tokenizers attach a space to the word after it, so it belongs to the continuation.
            return [request.context.rstrip(), request.context + request.continuation]
        case RollingRequest():
            return [request.text]
        case GenerationRequest():
            return [request.prompt] if isinstance(request.prompt, str) else []
        case _:
            assert_never(request)


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True

"""Exact log-likelihoods from vLLM, with its prefix cache in use.

A query's prompt is a span without its last token. That token's log-probability is asked for by id, as
a candidate for the next token, and those of earlier scored tokens come as prompt log-probabilities.
Before 0.34 vLLM returns uninitialised memory for prompt positions that its cache served, with no error,
so those are never read: they are asked for again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from evalrun.core.errors import RunFailed
from evalrun.engines.jobs import Finished, Span, TokenScore, joined
from evalrun.engines.vocabulary import Tokens

MOST_CANDIDATES = 128


@dataclass(eq=False)
class PartialScore:
    """The scores of a span's tokens that are known so far, by position."""

    span: Span
    known: dict[int, TokenScore] = field(default_factory=dict)

    def enter(self, scores: dict[int, TokenScore]) -> Finished:
        self.known.update(scores)
        if len(self.known) < len(self.span.tokens) - self.span.first:
            return []
        return self.span.total.add(joined([score for _, score in sorted(self.known.items())]))


@dataclass(frozen=True)
class Query:
    """Scores the prompt from position `first` on, and for each span the token that follows it."""

    prompt: Tokens
    first: int
    partials: list[PartialScore]
    reads_cache: bool = True

    @property
    def scores_prompt(self) -> bool:
        return self.first < len(self.prompt)

    @property
    def candidates(self) -> Tokens:
        return sorted({partial.span.tokens[len(self.prompt)] for partial in self.partials})


def queries(spans: Sequence[Span]) -> Iterator[Query]:
    """Choices that differ only in their last token share a query."""
    for (prompt, first, images), group in groupby(spans, lambda s: (s.tokens[:-1], s.first, s.images)):
        # vLLM counts an image's tokens itself, so what its cache served could not be told by position.
        reads_cache = first > 1 and not (images and first < len(prompt))
        partials = [PartialScore(span) for span in group]
        for start in range(0, len(partials), MOST_CANDIDATES):
            yield Query(prompt, first, partials[start : start + MOST_CANDIDATES], reads_cache)


def read(query: Query, output: Any, block_size: int) -> tuple[Finished, list[Query]]:
    """What vLLM's output finishes, and the queries for what it left out."""
    end = len(query.prompt)
    # Position p is scored by the output at p - 1, which exists only if the cache did not serve it.
    served = range(query.first, min((output.num_cached_tokens or 0) + 1, end))
    known = _prompt_scores(query.prompt, range(query.first + len(served), end), output.prompt_logprobs)
    if known is None and not query.reads_cache:
        raise RunFailed("vLLM returned log-probabilities of other tokens than the prompt's.", "EngineFailed")
    if known is None or (served and query.reads_cache and len(served) * block_size > 2 * end):
        return [], [replace(query, reads_cache=False)]
    (following,) = output.outputs[0].logprobs
    finished: Finished = []
    for partial in query.partials:
        finished += partial.enter(known | {end: _score(following, partial.span.tokens[end])})
    return finished, [Query(query.prompt[:position], position, query.partials) for position in served]


def _prompt_scores(prompt: Tokens, positions: range, entries: Any) -> dict[int, TokenScore] | None:
    """None if an entry is not about its token. Some of vLLM's runners leave out the cached ones."""
    scores = {}
    for position in positions:
        from_end = len(prompt) - position
        entry = entries[-from_end] if from_end <= len(entries or []) else None
        if not entry or prompt[position] not in entry or entry[prompt[position]].logprob > 0:
            return None
        scores[position] = _score(entry, prompt[position])
    return scores


def _score(entry: Any, token: int) -> TokenScore:
    """An entry holds the likeliest token too. Its ranks would count a tie, common in 16 bits, as a loss."""
    logprob = entry[token].logprob
    return TokenScore(logprob, all(logprob >= each.logprob for each in entry.values()))

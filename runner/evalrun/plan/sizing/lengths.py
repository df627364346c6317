"""An upper bound of the longest request in tokens, found by tokenising as little as it can."""

import math
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from evalrun.core.requests import (
    ConversationRequest,
    GenerationRequest,
    LikelihoodRequest,
    Request,
    RollingRequest,
)
from evalrun.core.warnings import warn
from evalrun.models.pinning import PinnedModel
from evalrun.storage import Storage, uris

# For BOS, for the join of context and continuation, and for the token that is only predicted.
_SPARE_TOKENS = 16
# transformers may split a text a little otherwise than its tokenizer.json says.
_SLACK = 1.05
# A token holds at least a byte. Up to here, a text's bytes are a bound that costs little KV cache.
_SHORT_BYTES = 4096
_MOST_TOKENISED_BYTES = 2**26


def longest_request(storage: Storage, model: PinnedModel, requests: Iterable[Request]) -> int | None:
    """Prompt and reply together, at most the window. None with episodes, which may fill all of it."""
    assert model.window
    counter, longest = _Counter(storage, model), 0
    for request in requests:
        if (parts := _parts(request)) is None:
            return None
        text, more = parts
        if longest < model.window:
            longest = max(longest, counter.bound(text, enough=longest - more) + more)
    return longest and min(longest + _SPARE_TOKENS, model.window)


def _parts(request: Request) -> tuple[str, int] | None:
    """A text, and the most tokens that follow it."""
    match request:
        case ConversationRequest():
            return None
        case GenerationRequest():
            return (request.prompt, request.output_limit) if isinstance(request.prompt, str) else None
        case RollingRequest():
            return request.text, 0
        case LikelihoodRequest():
            context = request.context.rstrip()
            rest = request.context[len(context) :] + request.continuation
            # Choices share their context, which is then tokenised once.
            return (context, _bytes(rest)) if len(rest) < _SHORT_BYTES // 4 else (context + rest, 0)


def _bytes(text: str) -> int:
    """A tokenizer's normalisation can make a text longer."""
    if text.isascii():
        return len(text)
    return max(len(each.encode(errors="replace")) for each in (text, unicodedata.normalize("NFKC", text)))


class _Counter:
    def __init__(self, storage: Storage, model: PinnedModel) -> None:
        self._storage, self._source = storage, model.tokenizer
        self._bytes_left = _MOST_TOKENISED_BYTES
        self._last = "", 0

    def bound(self, text: str, enough: int) -> int:
        """A bound below `enough` need be no closer."""
        if text == self._last[0]:
            return self._last[1]
        size = _bytes(text)
        if size <= max(enough, _SHORT_BYTES) or self._bytes_left <= 0 or not self._tokenizer:
            return size
        self._bytes_left -= size
        (encoded,) = self._tokenizer.encode_batch_fast([text.encode(errors="replace").decode()])
        self._last = text, math.ceil(len(encoded) * _SLACK)
        return self._last[1]

    @cached_property
    def _tokenizer(self) -> Any:
        if not self._source or "tokenizer.json" not in self._source.files:
            return None
        from tokenizers import Tokenizer

        content = self._storage.read(uris.join(self._source.uri, "tokenizer.json"))
        try:
            tokenizer = Tokenizer.from_buffer(content)
        except ValueError as error:
            warn(f"Requests are measured in bytes, since tokenizer.json does not load: {error}")
            return None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

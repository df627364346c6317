"""From an endpoint's JSON to a response. A reply of the wrong shape is a CallError, and is retried."""

import math
import operator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from evalrun.core.requests import Failure, Generated, Likelihood
from evalrun.engines.openai.errors import CallError, ErrorKind

# Gemini's own reasons come through in capitals, alone or after "content_filter: ".
_FILTERED = ("content_filter", "refusal", "safety", "recitation", "blocklist", "prohibited_content", "spii")


class _Part(BaseModel):
    type: str = "text"
    text: str = ""
    refusal: str = ""
    thinking: "str | list[_Part]" = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    function_call: dict[str, Any] | None = None


class _Logprobs(BaseModel):
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: Any = None
    """No score rests on it, so a shape of a server's own is no fault."""


class _Choice(BaseModel):
    text: str | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _CacheUse(BaseModel):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _CacheUse | None = None

    @property
    def output_tokens(self) -> int:
        """Some servers count thinking only in the total."""
        beyond_prompt = (self.total_tokens or 0) - self.prompt_tokens if self.prompt_tokens else 0
        return max(self.completion_tokens or 0, beyond_prompt)

    @property
    def computed_tokens(self) -> int:
        cached = self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else 0
        return (self.prompt_tokens or 0) + self.output_tokens - (cached or 0)


class Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: Usage | None = None
    system_fingerprint: object = None
    model: object = None

    @property
    def version(self) -> str:
        return str(self.system_fingerprint or self.model or "")[:200]


@dataclass(frozen=True)
class Echo:
    """A prompt's tokens. The first has no log-probability, since nothing comes before it."""

    tokens: list[str]
    logprobs: list[float | None]
    changes: tuple[str, ...] = ()
    highest: tuple[float | None, ...] = ()
    """For each token, the log-probability of the model's first choice in its place, where that is told."""


def parse(body: Any) -> Completion:
    try:
        reply = Completion.model_validate(body)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = ".".join(map(str, fault["loc"]))
        raise CallError(ErrorKind.BROKEN, f"the reply is no completion ({place}: {fault['msg']})") from error
    if (finish := reply.choices[0].finish_reason) in ("abort", "error", "insufficient_system_resource"):
        raise CallError(ErrorKind.BROKEN, f"the server gave up on the reply (finish_reason {finish})")
    return reply


def generated(reply: Completion) -> Generated:
    choice, usage = reply.choices[0], reply.usage or Usage()
    message = choice.message or _Message(content=choice.text)
    parts = message.content if isinstance(message.content, list) else [_Part(text=message.content or "")]
    text = _text(parts)
    refusal = message.refusal or "".join(part.refusal for part in parts)
    reasoning = message.reasoning or message.reasoning_content or "".join(_text(p.thinking) for p in parts)
    counts = (usage.prompt_tokens or 0, usage.output_tokens)
    older_call = [{"type": "function", "function": message.function_call}] if message.function_call else []
    calls, finish = tuple(message.tool_calls or older_call), (choice.finish_reason or "").lower()
    if refusal or finish.startswith(_FILTERED):
        return Generated(refusal or text, "refusal", reasoning, *counts, calls)
    if finish in ("length", "model_length", "max_tokens"):
        return Generated(text, "length", reasoning, *counts, calls)
    if message.content is None and not (reasoning or calls) and finish != "tool_calls":
        raise CallError(ErrorKind.BROKEN, "the reply has no content")
    return Generated(text, "stop", reasoning, *counts, calls)


def _text(parts: str | list[_Part]) -> str:
    return parts if isinstance(parts, str) else "".join(part.text for part in parts if part.type == "text")


def echoed(reply: Completion, prompt: str) -> Echo | None:
    """None if the prompt's values are missing: some servers ignore `echo`, and still answer 200."""
    choice, usage = reply.choices[0], reply.usage or Usage()
    values = choice.logprobs or _Logprobs()
    tokens, logprobs = values.tokens or [], values.token_logprobs or []
    size = usage.prompt_tokens or (len(tokens) if choice.text == prompt else 0)
    if not 0 < size <= len(tokens) == len(logprobs) or None in logprobs[1:size]:
        return None
    tops = values.top_logprobs
    highest = tuple(map(_highest, tops[:size])) if isinstance(tops, list) and len(tops) == len(tokens) else ()
    return Echo(tokens[:size], [None, *logprobs[1:size]], highest=highest)


def _highest(top: Any) -> float | None:
    values = top.values() if isinstance(top, dict) else []
    return max((value for value in values if isinstance(value, int | float)), default=None)


# vLLM sends this in place of anything lower, minus infinity included.
CLAMPED = -9999.0


def start_by_text(echo: Echo, continuation: str) -> int | None:
    """The first token that holds any of the continuation; None if the tokens do not spell it.

    It counts from the end, because `text_offset` is shifted by a BOS token that the prompt never held.
    """
    start, size = len(echo.tokens), 0
    while start and size < len(continuation):
        start -= 1
        size += len(echo.tokens[start])
    # A character of several tokens shows as empty texts and then the character.
    while start > 1 and not echo.tokens[start - 1]:
        start -= 1
    spelt = "".join(echo.tokens[start:])
    return start if spelt.endswith(continuation) and "\ufffd" not in spelt else None


def start_by_context(echo: Echo, context: Echo) -> int:
    """The first token at which the whole prompt parts from its context alone."""
    pairs = enumerate(zip(echo.tokens, context.tokens, strict=False))
    return next((index for index, (ours, theirs) in pairs if ours != theirs), len(context.tokens))


def summed(echo: Echo, start: int) -> Likelihood | Failure:
    if not 0 < start < len(echo.tokens):
        return Failure("nothing_to_score", "the endpoint gives no log-probability for a prompt's first token")
    values = [value for value in echo.logprobs[start:] if value is not None]
    if not all(math.isfinite(value) and value > CLAMPED for value in values):
        return Failure("non_finite", "the endpoint gave a log-probability that is not a finite number")
    highest = [value for value in echo.highest[start:] if value is not None]
    is_greedy = all(map(operator.ge, values, highest)) if len(highest) == len(values) else None
    return Likelihood(math.fsum(values), len(values), len(echo.tokens), echo.changes, is_greedy)

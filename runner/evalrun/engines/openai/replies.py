"""Reading an endpoint's JSON. A reply of the wrong shape is a Problem, to be asked for again."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from evalrun.engines.openai.problems import Kind, Problem
from evalrun.requests import Generated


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


class _Logprobs(BaseModel):
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None


class _Choice(BaseModel):
    text: str | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _CacheUse(BaseModel):
    cached_tokens: int | None = None


class Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _CacheUse | None = None

    @property
    def computed_tokens(self) -> int:
        cached = self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else 0
        return (self.prompt_tokens or 0) + (self.completion_tokens or 0) - (cached or 0)


class Reply(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: Usage | None = None


@dataclass(frozen=True)
class Echo:
    """A prompt's tokens. The first has no log-probability, since nothing comes before it."""

    tokens: list[str]
    logprobs: list[float | None]


def parse(body: Any) -> Reply:
    try:
        reply = Reply.model_validate(body)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = ".".join(map(str, fault["loc"]))
        raise Problem(Kind.BROKEN, f"the reply is no completion ({place}: {fault['msg']})") from error
    if (finish := reply.choices[0].finish_reason) in ("abort", "error", "insufficient_system_resource"):
        raise Problem(Kind.BROKEN, f"the server gave up on the reply (finish_reason {finish})")
    return reply


def generated(reply: Reply) -> Generated:
    choice, usage = reply.choices[0], reply.usage or Usage()
    message = choice.message or _Message(content=choice.text)
    parts = message.content if isinstance(message.content, list) else [_Part(text=message.content or "")]
    text = _text(parts)
    refusal = message.refusal or "".join(part.refusal for part in parts)
    reasoning = message.reasoning or message.reasoning_content or "".join(_text(p.thinking) for p in parts)
    counts = (usage.prompt_tokens or 0, usage.completion_tokens or 0)
    if refusal or choice.finish_reason in ("content_filter", "refusal"):
        return Generated(refusal or text, "refusal", reasoning, *counts)
    if choice.finish_reason in ("length", "model_length", "max_tokens"):
        return Generated(text, "length", reasoning, *counts)
    calls = tuple(message.tool_calls or ())
    if message.content is None and not (reasoning or calls) and choice.finish_reason != "tool_calls":
        raise Problem(Kind.BROKEN, "the reply has no content")
    return Generated(text, "stop", reasoning, *counts, calls)


def _text(parts: str | list[_Part]) -> str:
    return parts if isinstance(parts, str) else "".join(part.text for part in parts if part.type == "text")


def echoed(reply: Reply, prompt: str) -> Echo | None:
    """None if the prompt's values are missing: some servers ignore `echo`, and still answer 200."""
    choice, usage = reply.choices[0], reply.usage or Usage()
    values = choice.logprobs or _Logprobs()
    tokens, logprobs = values.tokens or [], values.token_logprobs or []
    size = usage.prompt_tokens or (len(tokens) if choice.text == prompt else 0)
    if not 0 < size <= len(tokens) == len(logprobs) or None in logprobs[1:size]:
        return None
    return Echo(tokens[:size], [None, *logprobs[1:size]])

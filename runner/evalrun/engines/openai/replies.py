"""From an endpoint's JSON to a response. A reply of the wrong shape is a CallError, and is retried."""

import json
import math
import operator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, JsonValue, ValidationError

from evalrun.core.requests import Failure, Generated, GenerationRequest, Likelihood, Message, Outcome, Request
from evalrun.engines.openai import responses_api
from evalrun.engines.openai.errors import CallError, ErrorKind

_CALLED = ("tool_calls", "tool_call", "tool_use", "function_call")
_FINISHED = ("stop", "eos", "eos_token", "end_turn", "stop_sequence", *_CALLED)
_CUT_OFF = ("length", "model_length", "max_tokens", "model_context_window_exceeded", "repetition")
# Gemini's own reasons come through in capitals, alone or after "content_filter: ".
_FILTERED = ("content_filter", "refusal", "safety", "recitation", "blocklist", "prohibited_content", "spii")
_FILTERED_TOO = ("sensitive", "guardrail_intervened", "image_safety")
_GIVEN_UP = ("abort", "error", "insufficient_system_resource")

_Count = Annotated[int, Field(ge=0, le=10**10)] | None
# Ollama halves a prompt that passes its window, which has at least 2,048 tokens.
_LEAST_CUT_TOKENS = 1000
_MOST_WORDS_A_TOKEN = 1.25


def _either(*names: str) -> Any:
    return Field(default=None, validation_alias=AliasChoices(*names))


class _Part(BaseModel):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None
    thinking: "str | list[_Part] | None" = None


class _Function(BaseModel):
    name: str | None = None
    arguments: JsonValue = None


class _ToolCall(BaseModel):
    id: str | int | None = None
    function: _Function | None = None
    extra_content: dict[str, JsonValue] | None = None
    """What the server wants back with this call in later turns."""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None


class _Logprobs(BaseModel):
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: Any = None
    """No score rests on it, so a shape of a server's own is no fault."""


class _Choice(BaseModel):
    text: str | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    """OpenRouter's provider's own."""
    error: object = None
    logprobs: _Logprobs | None = None


class _Details(BaseModel):
    cached_tokens: _Count = None
    cache_write_tokens: _Count = _either("cache_write_tokens", "cache_creation_tokens")
    reasoning_tokens: _Count = None


class Usage(BaseModel):
    """Under the names of either API."""

    prompt_tokens: _Count = _either("prompt_tokens", "input_tokens")
    completion_tokens: _Count = _either("completion_tokens", "output_tokens")
    total_tokens: _Count = None
    of_prompt: _Details | None = _either("prompt_tokens_details", "input_tokens_details")
    of_output: _Details | None = _either("completion_tokens_details", "output_tokens_details")

    @property
    def cached_tokens(self) -> int:
        return (self.of_prompt.cached_tokens if self.of_prompt else 0) or 0

    @property
    def written_tokens(self) -> int:
        return (self.of_prompt.cache_write_tokens if self.of_prompt else 0) or 0

    @property
    def shows_thinking(self) -> bool:
        is_only_in_total = (
            self.output_tokens - (self.completion_tokens or 0) > 0 and self.completion_tokens is not None
        )
        return bool(self.of_output and self.of_output.reasoning_tokens) or is_only_in_total

    @property
    def output_tokens(self) -> int:
        """Some servers count thinking only in the total."""
        beyond_prompt = (self.total_tokens or 0) - self.prompt_tokens if self.prompt_tokens else 0
        return max(self.completion_tokens or 0, beyond_prompt)

    @property
    def computed_tokens(self) -> int:
        return max(0, (self.prompt_tokens or 0) - self.cached_tokens) + self.output_tokens


class Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    usage: Usage | None = None
    system_fingerprint: object = None
    model: object = None

    @property
    def version(self) -> str:
        return _whole(str(self.system_fingerprint or self.model or "")[:200])


@dataclass(frozen=True)
class Echo:
    """A prompt's tokens. The first has no log-probability, since nothing comes before it."""

    tokens: list[str]
    logprobs: list[float | None]
    changes: tuple[str, ...] = ()
    highest: tuple[float | None, ...] = ()
    """For each token, the log-probability of the model's first choice in its place, where that is told."""


def parse(body: Any, route: str) -> Completion:
    try:
        reply = Completion.model_validate(
            responses_api.as_completion(body) if route == responses_api.ROUTE else body
        )
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        place = ".".join(map(str, fault["loc"]))[:200]
        raise CallError(ErrorKind.BROKEN, f"the reply is no completion ({place}: {fault['msg']})") from error
    choice = reply.choices[0]
    if (finish := "error" if choice.error else (choice.finish_reason or "").lower()) in _GIVEN_UP:
        raise CallError(ErrorKind.BROKEN, f"the server gave up on the reply (finish_reason {finish})")
    return reply


def out_of_tokens(route: str, limit: int | None) -> dict[str, Any]:
    """The reply that OpenAI's error stands for. It does not tell what the tokens went to."""
    usage = {"completion_tokens": limit, "completion_tokens_details": {"reasoning_tokens": limit}}
    if route == responses_api.ROUTE:
        details = {"reason": "max_output_tokens"}
        return {"status": "incomplete", "incomplete_details": details, "output": [], "usage": usage}
    return {"choices": [{"text": "", "finish_reason": "length"}], "usage": usage}


def generated(reply: Completion, limit: int | None) -> Generated | Failure:
    """`limit` is the most output tokens that were asked for."""
    choice, usage = reply.choices[0], reply.usage or Usage()
    message = choice.message or _Message(content=choice.text)
    parts = message.content if isinstance(message.content, list) else [_Part(text=message.content)]
    text = _whole(_text(parts))
    refusal = _whole(message.refusal or "".join(part.refusal or "" for part in parts))
    reasoning = message.reasoning or message.reasoning_content or "".join(_text(p.thinking) for p in parts)
    older_call = [_ToolCall(function=message.function_call)] if message.function_call else []
    calls = tuple(map(_call, message.tool_calls or older_call))
    rest = _whole(reasoning), usage.prompt_tokens or 0, usage.output_tokens
    finish, native = ((each or "").lower() for each in (choice.finish_reason, choice.native_finish_reason))
    if refusal or any(each.startswith(_FILTERED + _FILTERED_TOO) for each in (finish, native)):
        return Generated(refusal or text, "refusal", *rest, calls)
    # Servers say tool_calls whatever ended a call, and may mend one that was cut off.
    is_at_limit = bool(limit and (usage.completion_tokens or 0) >= limit)
    if finish in _CUT_OFF or native in _CUT_OFF or (is_at_limit and (calls or finish in _CALLED or not text)):
        return Generated(text, "length", *rest, calls)
    if (
        "malformed_function_call" in finish + native
    ):  # the model's own fault, so its row stays, with no answer
        return Generated("", "stop", *rest)
    if not finish or (message.content is None and not (reasoning or calls) and finish == "stop"):
        raise CallError(ErrorKind.BROKEN, f"the reply has no {'content' if finish else 'finish_reason'}")
    if finish not in _FINISHED:
        return Failure("unknown_ending", f"the reply ended with {finish[:80]!a}, which evalrun does not know")
    if finish in _CALLED and text.strip() and not calls:
        return Failure("unknown_ending", f"the reply ended with {finish}, but holds no call")
    return Generated(text, "stop", *rest, calls)


def _text(parts: str | list[_Part] | None) -> str:
    if not isinstance(parts, list):
        return parts or ""
    return "".join(part.text or "" for part in parts if part.type in ("text", "output_text"))


def _whole(text: str) -> str:
    """A reply that is cut within a character can end in half of a surrogate pair, which no file takes."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _call(call: _ToolCall) -> Message:
    """In OpenAI's form. Some servers give the arguments as an object."""
    function = call.function or _Function()
    given = "" if function.arguments is None else function.arguments
    arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    extra = call.extra_content and json.loads(json.dumps(call.extra_content), parse_constant=str)
    return {
        **({"id": _whole(str(call.id))} if call.id else {}),
        "type": "function",
        "function": {"name": _whole(function.name or ""), "arguments": _whole(arguments)},
        **({"extra_content": extra} if extra else {}),
    }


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
    if not all(CLAMPED < value < -CLAMPED for value in values):
        return Failure("non_finite", "the endpoint gave a log-probability that is not a finite number")
    highest = [value for value in echo.highest[start:] if value is not None]
    is_greedy = all(map(operator.ge, values, highest)) if len(highest) == len(values) else None
    return Likelihood(math.fsum(values), len(values), len(echo.tokens), echo.changes, is_greedy)


def checked_for_cut_prompt(request: Request, outcome: Outcome, window: int | None) -> Outcome:
    """Whether the model saw all of its prompt."""
    if isinstance(outcome, Failure):
        return outcome
    tokens = outcome.prompt_tokens
    if window and tokens > window:
        return Failure("prompt_too_long", f"the prompt has {tokens} tokens, and maxModelLen is {window}")
    if not isinstance(request, GenerationRequest) or tokens < _LEAST_CUT_TOKENS:
        return outcome
    if (words := _words(request)) > _MOST_WORDS_A_TOKEN * tokens:
        message = (
            f"the server read only {tokens} tokens of {words} words, so it cut the prompt; raise its window"
        )
        return Failure("prompt_too_long", message)
    return outcome


def _words(request: GenerationRequest) -> int:
    if isinstance(request.prompt, str):
        return len(request.prompt.split())
    # A chat template may leave out the thinking in earlier replies.
    contents = [each.get("content") or "" for each in request.prompt if each.get("role") != "assistant"]
    texts = (
        each if isinstance(each, str) else " ".join(p.get("text", "") for p in each) for each in contents
    )
    return sum(len(text.split()) for text in texts)

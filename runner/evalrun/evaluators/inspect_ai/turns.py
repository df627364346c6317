"""From Inspect's call to our request, and from its outcome to Inspect's reply."""

import json
from dataclasses import replace
from typing import Any

from evalrun.answers import replies
from evalrun.core.errors import InvalidRow
from evalrun.core.reasoning import split_thinking
from evalrun.core.requests import Generated, GenerationRequest, Message
from evalrun.engines.stop_texts import opens_thinking
from evalrun.evaluators.inspect_ai.messages import Answer, Call
from evalrun.models.pinning import PinnedModel
from evalrun.tasks.prompts import conversation
from evalrun_api.inspect_task import CONFIG_NAMES
from evalrun_api.model import Generation

UNSUPPORTED = "unsupported_call"
_FOR_ENDPOINTS = ("logit_bias", "reasoning_effort", "parallel_tool_calls", "verbosity")
_NEVER = ("logprobs", "top_logprobs", "prompt_logprobs", "modalities", "best_of")
_OF_OUR_OWN = ("seed", "extra_body", "response_schema", *CONFIG_NAMES.values())
_OF_INSPECT = ("system_message", "num_choices", "reasoning_history", "max_tool_output", "fail_on_refusal")
# How a reply is fetched, which is the engine's business, and does not change it.
_OF_TRANSPORT = ("max_retries", "max_connections", "timeout", "attempt_timeout", "stream_idle_timeout")
_KNOWN = {*_FOR_ENDPOINTS, *_NEVER, *_OF_OUR_OWN, *_OF_INSPECT, *_OF_TRANSPORT, "cache_prompt"}
_SIGNATURE = "extra_content"
_STOP_REASONS = {"stop": "stop", "length": "max_tokens", "refusal": "content_filter"}
# A completions route has no "no limit", but the engine shrinks a budget for thinking until it fits.
_UNLIMITED_COMPLETION = {"max_tokens": 64, "thinking_tokens": 32768}


def settings_of(config: dict[str, Any], generation: Generation) -> Generation:
    """`generation` fills in what Inspect's config leaves open."""
    given = {
        ours: config[theirs] for ours, theirs in (CONFIG_NAMES | {"seed": "seed"}).items() if theirs in config
    }
    try:
        return Generation.model_validate(generation.model_dump() | given)
    except ValueError as error:
        raise InvalidRow(UNSUPPORTED, f"the task's GenerateConfig is out of range: {error}") from error


def request_of(call: Call, model: PinnedModel, generation: Generation, has_limit: bool) -> GenerationRequest:
    """As in Inspect, a reply has no limit of tokens unless one is set. `has_limit` is of `generation`."""
    settings = settings_of(call.config, generation)
    _check(call, model)
    # Greedy replies to one prompt are the same, so it is asked once.
    sample = call.sample if settings.temperature else 0
    request = conversation.generation_request(model, call.messages, settings, sample, tools=call.tools)
    if model.engine_description.is_remote:
        request = replace(request, headers=call.config.get("extra_headers") or None)
    if not isinstance(request.prompt, str):
        request = replace(request, body=_body(call) or None)
    elif body := _body(call):
        name = next(iter(body))
        raise InvalidRow(UNSUPPORTED, f"the task sets {name}, which only an endpoint's chat route takes")
    if has_limit or "max_tokens" in call.config:
        return request
    if not isinstance(request.prompt, str):
        return replace(request, max_tokens=0, thinking_tokens=0)
    if model.engine_description.is_remote or not model.window:
        return replace(request, **_UNLIMITED_COMPLETION)  # type: ignore[arg-type]
    return replace(request, max_tokens=model.window)


def unapplied(config: dict[str, Any], model: PinnedModel) -> list[str]:
    """A sentence for each setting that does not reach the model."""
    known = _KNOWN | ({"extra_headers"} if model.engine_description.is_remote else set())
    return [
        f"the task's {name} was not applied: this engine has no such setting."
        for name in config.keys() - known
    ]


def answer_of(ticket: int, request: GenerationRequest, generated: Generated, grade_truncated: bool) -> Answer:
    is_open = isinstance(request.prompt, str) and opens_thinking(request.prompt)
    # A reply that used all the tokens which the task allows has ended as the task defines it.
    reply = replies.read(generated, is_open, grade_truncated=grade_truncated).within(request.max_tokens)
    # A call that was cut off or filtered is not carried out.
    received = generated.tool_calls if reply.outcome == "answered" else ()
    calls = tuple(_whole(number, call) for number, call in enumerate(received))
    return Answer(
        ticket,
        split_thinking(generated.text, is_open).answer,
        reply.thinking,
        calls,
        "tool_calls" if calls else _STOP_REASONS.get(generated.finish, "unknown"),
        (generated.prompt_tokens, generated.output_tokens),
        outcome=reply.outcome,
        counts=reply.is_gradable,
        thought_in="field" if generated.reasoning else "tags" if "</think>" in generated.text else "markers",
    )


def signatures(generated: Generated) -> dict[str, Any]:
    """Some servers hide their thinking in a tool call, and want it back in later turns."""
    calls = enumerate(generated.tool_calls)
    return {_whole(number, each)["id"]: each[_SIGNATURE] for number, each in calls if _SIGNATURE in each}


def signed(messages: list[Message], known: dict[str, Any]) -> list[Message]:
    def call(given: Message) -> Message:
        return given | {_SIGNATURE: known[given["id"]]} if given["id"] in known else given

    return [
        each | {"tool_calls": list(map(call, each["tool_calls"]))} if "tool_calls" in each else each
        for each in messages
    ]


def _check(call: Call, model: PinnedModel) -> None:
    if name := next((name for name in _NEVER if call.config.get(name)), None):
        raise InvalidRow(UNSUPPORTED, f"the task sets {name}, which evalrun's engines do not give to Inspect")
    parts = (part for each in call.messages if isinstance(each["content"], list) for part in each["content"])
    for kind in {part["type"] for part in parts} - {"text"}:
        if kind != "image_url":
            raise InvalidRow(UNSUPPORTED, f"the task sends {kind}, which no engine takes")
        if not model.sends_messages:
            raise InvalidRow(UNSUPPORTED, "the task sends images, which need a model behind an endpoint")


def _body(call: Call) -> Message:
    config = call.config
    body = {name: config[name] for name in _FOR_ENDPOINTS if name in config}
    body.update(config.get("extra_body", {}))
    if not call.tools or body.get("parallel_tool_calls"):
        body.pop("parallel_tool_calls", None)
    if call.tools and call.tool_choice != "auto":
        body["tool_choice"] = call.tool_choice
    if schema := config.get("response_schema"):
        fields = {"schema" if name == "json_schema" else name: value for name, value in schema.items()}
        body["response_format"] = {"type": "json_schema", "json_schema": fields}
    return body


def _whole(number: int, call: Message) -> Message:
    """Servers leave out ids, and some give the arguments as an object."""
    function = call.get("function") or {}
    arguments = function.get("arguments") or ""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {
        "id": str(call.get("id") or f"call{number:05}"),
        "function": {"name": str(function.get("name") or ""), "arguments": text},
    }

"""The most tokens that a call can be charged for, and what its reply says that it was."""

import json
from typing import Any

from pydantic import ValidationError

from evalrun.core.errors import InvalidInput
from evalrun.engines.account import Entry
from evalrun.engines.openai.replies import Usage
from evalrun_api.summary import TokenUse

# For what a server's chat template adds. The JSON around each message covers that message's markers.
TEMPLATE_TOKENS = 128
# The most that any of OpenAI's models has counted for an image is 48,169.
IMAGE_TOKENS = 50_000
_READ_BY_THE_MODEL = "prompt", "messages", "input", "instructions", "tools", "response_format", "text"


def output_limit(body: dict[str, Any]) -> int | None:
    names = "max_tokens", "max_completion_tokens", "max_output_tokens"
    return next((body[name] for name in names if name in body), None)


def most(body: dict[str, Any], is_capped: bool) -> TokenUse:
    """A token holds at least one byte."""
    output = output_limit(body)
    if output is None and is_capped:
        message = "A request has no limit of tokens, so spec.maxCost cannot hold. Set generation.maxTokens."
        raise InvalidInput(message, "InvalidSpec")
    return TokenUse(
        prompt=most_in_prompt([body[name] for name in _READ_BY_THE_MODEL if body.get(name)]),
        output=(output or 0) * body.get("n", 1),
    )


def most_in_prompt(parts: list[Any]) -> int:
    return TEMPLATE_TOKENS + _size(parts)


def _size(value: Any) -> int:
    if isinstance(value, str):
        return len(value.encode(errors="replace"))
    if isinstance(value, list | tuple):
        return sum(_size(item) + 1 for item in value)
    if isinstance(value, dict):
        if value.get("type") in ("image", "image_url", "input_image"):
            return IMAGE_TOKENS
        return sum(_size(name) + _size(item) + 2 for name, item in value.items())
    return len(json.dumps(value))


def charged(reply: Any) -> Usage | None:
    """None if the reply does not say."""
    try:
        usage = Usage.model_validate(reply.get("usage") if isinstance(reply, dict) else None)
    except ValidationError:
        return None
    return usage if usage.prompt_tokens else None


def added(entry: Entry, usage: Usage) -> Entry:
    prompt = usage.prompt_tokens or 0
    cached = min(usage.cached_tokens, prompt)
    sums = {
        "prompt_tokens": entry.prompt_tokens + prompt,
        "cached_tokens": entry.cached_tokens + cached,
        "written_tokens": entry.written_tokens + min(usage.written_tokens, prompt - cached),
        "output_tokens": entry.output_tokens + usage.output_tokens,
    }
    return entry.model_copy(update=sums)

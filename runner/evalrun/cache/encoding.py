"""Requests and responses as JSON, and a request's key."""

import dataclasses
import json
from typing import Any

from evalrun.core.hashing import digest
from evalrun.core.requests import (
    ConversationRequest,
    Episode,
    Generated,
    GenerationRequest,
    Held,
    Likelihood,
    LikelihoodRequest,
    Request,
    Response,
    RollingRequest,
)

_KINDS: dict[str, type[Request | Response]] = {
    "likelihoodRequest": LikelihoodRequest,
    "rollingRequest": RollingRequest,
    "generationRequest": GenerationRequest,
    "likelihood": Likelihood,
    "generated": Generated,
    "episode": Episode,
    "held": Held,
    "turnsRequest": ConversationRequest,
}
_TUPLES = ("stop", "tool_calls", "changes", "images")
_NAMES = {kind: name for name, kind in _KINDS.items()}


def encode(value: Request | Response) -> dict[str, Any]:
    """Defaults are left out, so that a field added later changes no key."""
    fields = {
        f.name: getattr(value, f.name)
        for f in dataclasses.fields(value)
        if getattr(value, f.name) != f.default
    }
    return {"kind": _NAMES[type(value)], **fields}


def decode(encoded: dict[str, Any]) -> Any:
    fields: dict[str, Any] = {
        name: tuple(value) if name in _TUPLES else value for name, value in encoded.items() if name != "kind"
    }
    if encoded["kind"] == "episodeRequest":
        return _of_earlier_plan(fields)
    return _KINDS[encoded["kind"]](**fields)


def _of_earlier_plan(fields: dict[str, Any]) -> ConversationRequest:
    """Up to 0.2.0, data analysis had a kind of request of its own."""
    names = "protocol", "max_steps", "file", "table", "step_seconds", "memory_mb"
    script = json.dumps({name: fields.pop(name) for name in names})
    driver = f"analysis/{fields.pop('revision')}{'' if fields.pop('confined') else '/unconfined'}"
    setting = fields.pop("chat_template")
    return ConversationRequest(**fields, driver=driver, script=script, setting=setting, runs_commands=True)


def key_of(request: Request) -> str:
    fields = encode(request)
    fields.pop("spare_thinking_tokens", None)  # whether it is used depends on the model alone
    return digest(fields)

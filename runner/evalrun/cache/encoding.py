"""Requests and responses as JSON, and a request's key."""

import dataclasses
from typing import Any

from evalrun.core.hashing import digest
from evalrun.core.requests import (
    ConversationRequest,
    Episode,
    EpisodeRequest,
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
    "episodeRequest": EpisodeRequest,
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
    return _KINDS[encoded["kind"]](**fields)


def key_of(request: Request) -> str:
    fields = encode(request)
    fields.pop("spare_thinking_tokens", None)  # whether it is used depends on the model alone
    return digest(fields)

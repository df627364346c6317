"""Checks JSON against the openai package's own types, so that the scripted server cannot drift from them."""

import collections.abc
import functools
import types
import typing
from typing import Any, Literal, get_args, get_origin

import typing_extensions
from openai._types import SequenceNotStr
from openai.types import Batch, Completion, FileObject, batch_create_params, completion_create_params
from openai.types.chat import ChatCompletion
from openai.types.chat import completion_create_params as chat_create_params
from openai.types.responses import Response, response_create_params

ROUTES = {
    "/chat/completions": (chat_create_params.CompletionCreateParamsNonStreaming, ChatCompletion),
    "/completions": (completion_create_params.CompletionCreateParamsNonStreaming, Completion),
    "/responses": (response_create_params.ResponseCreateParamsNonStreaming, Response),
    "/batches": (batch_create_params.BatchCreateParams, Batch),
    "/files": (None, FileObject),
}
ONLY_VLLM = {"skip_special_tokens", "add_special_tokens", "chat_template_kwargs", "repetition_penalty"}
ONLY_VLLM |= {"top_k", "min_p"}
ONLY_VLLM_ON_RESPONSES = {"seed", "presence_penalty", "frequency_penalty"}
_LISTS = (list, collections.abc.Iterable, collections.abc.Sequence, SequenceNotStr)


def _route(path):
    return next(route for route in ROUTES if path.partition("?")[0].endswith(route))


def unknown_fields(path, body):
    return sorted(body.keys() - _fields(ROUTES[_route(path)][0]).keys())


def check_request(path, body):
    extras = ONLY_VLLM | (ONLY_VLLM_ON_RESPONSES if _route(path) == "/responses" else set())
    kind = ROUTES[_route(path)][0]
    known = {name: value for name, value in body.items() if name not in extras}
    assert fits(known, kind), f"{known} is no {kind.__name__}"


def check_reply(path, body):
    ROUTES[_route(path)][1].model_validate(body)


def fits(value, kind):
    """Unlike pydantic, it refuses unknown keys and looks into an Iterable."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if origin in _LISTS:
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    if origin is dict:
        return isinstance(value, dict) and all(fits(each, arguments[1]) for each in value.values())
    if typing_extensions.is_typeddict(kind):
        fields = _fields(kind)
        required = {name for name, each in fields.items() if get_origin(each) is typing.Required}
        has_keys = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return has_keys and all(fits(each, fields[name]) for name, each in value.items())
    return kind in (Any, object) or type(value) is kind or (kind is float and type(value) is int)


@functools.cache
def _fields(kind):
    return typing.get_type_hints(kind, include_extras=True)

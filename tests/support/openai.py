"""Asking the openai engine in one line."""

from contextlib import closing

from evalrun.core.requests import GenerationRequest
from evalrun.engines.base import EngineConfig, stream
from evalrun.engines.openai.engine import OpenAIEngine
from evalrun_api.model import Model
from tests.support import openai_types


def config(url, endpoint=None, api_key=None, **fields):
    model = Model.model_validate({"name": "m", "endpoint": {"url": url, **(endpoint or {})}, **fields})
    return EngineConfig(model, window=model.max_model_len, api_key=api_key)


def question(text, max_tokens=32, **settings):
    return GenerationRequest([{"role": "user", "content": text}], max_tokens, **settings)


def ask(server, *requests, **settings):
    """The outcomes, in the order of the requests."""
    with closing(OpenAIEngine(config(server.url, **settings))) as engine:
        keyed = [(str(index), request) for index, request in enumerate(requests)]
        finished = [item for batch in stream(engine, keyed) for item in batch]
    assert len(finished) == len(requests)
    for received in getattr(server, "requests", ()):
        openai_types.check_request(received.path, received.body)
    return [outcome for _, outcome in sorted(finished, key=lambda item: int(item[0]))]

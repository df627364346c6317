"""The engine for any OpenAI-compatible endpoint, Azure included.

It uses aiohttp and not the openai package. Against a local server that answers at once, at concurrency 64,
a second of CPU makes 1,050 requests here. With openai 3.76 it makes 240, or 490 at best on that package's
aiohttp transport, and importing takes 1.5 s against 0.7 s.
"""

from contextlib import closing
from typing import Any

from evalrun.core.errors import Unavailable
from evalrun.core.requests import Failure, LikelihoodRequest, RollingRequest
from evalrun.engines.base import EngineConfig, answer
from evalrun.engines.description import Description, common_identity
from evalrun_api.model import Model


def check_likelihoods(config: EngineConfig, rolling: bool) -> None:
    """Raise InvalidInput, with the reason LikelihoodUnavailable, if the endpoint cannot score a prompt."""
    from evalrun.engines.openai.engine import OpenAIEngine  # its HTTP client is slow to import

    context, continuation = "The sky on a clear day is", " blue."
    probe = RollingRequest(context + continuation) if rolling else LikelihoodRequest(context, continuation)
    with closing(OpenAIEngine(config)) as engine:
        outcome = answer(engine, probe)
    if isinstance(outcome, Failure):
        raise Unavailable(f"The endpoint failed a test of log-likelihoods: {outcome.message}")


def _identity(model: Model, rope_follows_length: bool) -> dict[str, Any]:
    assert model.endpoint
    url, headers = model.endpoint.url.rstrip("/"), model.endpoint.headers  # a gateway may route by header
    endpoint = [url, model.name, model.revision, headers, model.chat_template_args]
    endpoint += [model.endpoint.api] * (model.endpoint.api != "auto")
    endpoint += [model.endpoint.headers_from_env] if model.endpoint.headers_from_env else []
    return common_identity(model, rope_follows_length) | {"endpoint": endpoint}


DESCRIPTION = Description(
    name="openai",
    title="The endpoint",
    implementation="evalrun.engines.openai.engine:OpenAIEngine",
    is_remote=True,
    shares_prefixes=False,
    probe_scoring=check_likelihoods,
    identity=_identity,
)

"""Request bodies, and what this endpoint has turned out to refuse in them."""

import logging
import re
from typing import Any

from evalrun.errors import InvalidInput
from evalrun.requests import GenerationRequest, LikelihoodRequest, Request
from evalrun_api.model import Model

log = logging.getLogger(__name__)

MOST_STOPS = 4
_SAMPLING = {"stop", "seed", "temperature", "top_p", "max_tokens", "max_completion_tokens", "n"}
_OURS = _SAMPLING | {"model", "prompt", "messages", "stream", "echo", "logprobs", "add_special_tokens"}
_EFFECT_OF_DROPPING = {
    "top_p": "The endpoint's own value applies.",
    "temperature": "The endpoint's own value applies, so replies may differ from run to run.",
    "seed": "Samples will differ from run to run.",
    "stop": "Replies are cut at the stop texts here instead.",
    "add_special_tokens": "If the endpoint adds a BOS token, prompts from a chat template get two.",
}
_UNSUPPORTED = re.compile(
    r"unsupported|not support|n't support|unknown|unrecogni[sz]ed|unexpected|not (permitted|allowed)"
    r"|extra_forbidden|cannot both|only the default|deprecated",
    re.IGNORECASE,
)


class Dialect:
    def __init__(self, model: Model) -> None:
        if clashes := sorted(_OURS & model.engine_args.keys()):
            raise InvalidInput(
                f"engineArgs sets {', '.join(clashes)}, which evalrun sets itself. "
                "Remove it; sampling settings belong under generation."
            )
        self._model = model
        self._dropped: set[str] = set()
        # Old servers ignore the newer name without a word, while new ones refuse the older name aloud.
        self._chat_limit = "max_tokens"
        self._echo_limit = 0

    def phrase(self, request: Request) -> tuple[str, dict[str, Any]]:
        """The route and the body."""
        fields = self._generation(request) if isinstance(request, GenerationRequest) else self._echo(request)
        if getattr(request, "templated", False) and "prompt" in fields:
            fields["add_special_tokens"] = False
        kept = {name: value for name, value in fields.items() if name not in self._dropped}
        route = "/chat/completions" if "messages" in fields else "/completions"
        return route, {"model": self._model.name, **self._model.engine_args, **kept}

    def learn(self, body: dict[str, Any], refusal: str) -> bool:
        """Adapt to the refusal of a body. True if the request is worth sending again."""
        named = [name for name in body if re.search(rf"\b{re.escape(name)}\b", refusal)]
        if "max_tokens" in named and body.get("echo") and body["max_tokens"] == 0:
            self._echo_limit = 1
            return True
        if not _UNSUPPORTED.search(refusal):
            return False
        if "max_tokens" in named and "messages" in body:
            self._chat_limit = "max_completion_tokens"
            return True
        if name := next((name for name in _EFFECT_OF_DROPPING if name in named), None):
            self._drop(name, body[name])
        return name is not None

    def _drop(self, name: str, value: object) -> None:
        if name not in self._dropped:
            self._dropped.add(name)
            effect = _EFFECT_OF_DROPPING[name]
            log.warning("%s refuses %s=%r, so it is left out. %s", self._model.name, name, value, effect)

    def _generation(self, request: GenerationRequest) -> dict[str, Any]:
        # vLLM fills an omitted setting from the model's own defaults, so none is omitted.
        fields = {"temperature": request.temperature, "top_p": request.top_p, "seed": request.stream_seed()}
        if isinstance(request.prompt, str):
            stop = {"stop": list(request.stop[:MOST_STOPS])} if request.stop else {}
            return {"prompt": request.prompt, "max_tokens": request.max_tokens, **fields, **stop}
        return {
            "messages": request.prompt,
            self._chat_limit: request.max_tokens,
            **fields,
            **self._template(),
            **({"tools": request.tools} if request.tools else {}),
        }

    def _template(self) -> dict[str, Any]:
        given = self._model.chat_template_args
        extra = self._model.engine_args.get("chat_template_kwargs")
        return {"chat_template_kwargs": (extra if isinstance(extra, dict) else {}) | given} if given else {}

    def _echo(self, request: Request) -> dict[str, Any]:
        assert not isinstance(request, GenerationRequest)
        text = (
            request.context + request.continuation if isinstance(request, LikelihoodRequest) else request.text
        )
        return {"prompt": text, "echo": True, "logprobs": 1, "max_tokens": self._echo_limit, "temperature": 0}

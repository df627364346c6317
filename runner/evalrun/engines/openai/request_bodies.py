"""Request bodies, and what this endpoint has turned out to refuse in them."""

import logging
import re
from dataclasses import dataclass
from typing import Any

from evalrun.core.errors import InvalidInput
from evalrun.core.requests import GenerationRequest, LikelihoodRequest, Request
from evalrun.engines.openai.errors import CallError, ErrorKind
from evalrun_api.model import OPTIONAL_SAMPLING, Model

log = logging.getLogger(__name__)

MOST_STOPS = 4
_SAMPLING = {"stop", "seed", "temperature", "top_p", "max_tokens", "max_completion_tokens", "n"}
_OURS = _SAMPLING | {"model", "prompt", "messages", "stream", "echo", "logprobs", "add_special_tokens"}
# vLLM and SGLang drop special tokens from a reply unless told not to, and with them the markers of thinking.
_KEEP_MARKERS = "skip_special_tokens"
_EFFECT_OF_DROPPING = {
    "top_p": "its own value applied",
    **dict.fromkeys(OPTIONAL_SAMPLING, "its own value applied"),
    "temperature": "its own value applied: replies are not greedy, and may differ from run to run",
    "seed": "samples may differ from run to run",
    "stop": "",
    "add_special_tokens": "if it adds a BOS token, prompts from a chat template got two",
    _KEEP_MARKERS: "",
}
_UNSUPPORTED = re.compile(
    r"unsupported|not support|n't support|unknown|unrecogni[sz]ed|unexpected|not (permitted|allowed)"
    r"|extra_forbidden|cannot both|only the default|deprecated",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Call:
    route: str
    body: dict[str, Any]
    changes: tuple[str, ...]
    """What was left out that can change the response."""


class BodyBuilder:
    def __init__(self, model: Model) -> None:
        if clashes := sorted(_OURS & model.engine_args.keys()):
            raise InvalidInput(
                f"engineArgs sets {', '.join(clashes)}, which evalrun sets itself. "
                "Remove it; sampling settings belong under generation."
            )
        self._model = model
        # OpenAI refuses it, and a batch would take hours to say so.
        self._dropped = {_KEEP_MARKERS} if model.endpoint and model.endpoint.batch else set()
        # Old servers ignore the newer name without a word, while new ones refuse the older name aloud.
        self._chat_limit = "max_tokens"
        self._echo_limit = 0
        self.adaptations = 0

    def build(self, request: Request) -> Call:
        fields = self._generation(request) if isinstance(request, GenerationRequest) else self._echo(request)
        if getattr(request, "templated", False) and "prompt" in fields:
            fields["add_special_tokens"] = False
        kept = {name: value for name, value in fields.items() if name not in self._dropped}
        route = "/chat/completions" if "messages" in fields else "/completions"
        # Sampling does not touch the values of an echoed prompt.
        lost = fields.keys() - kept.keys() - (_SAMPLING if "echo" in fields else set())
        changes = tuple(_change(name) for name in sorted(lost) if _EFFECT_OF_DROPPING[name])
        return Call(route, {"model": self._model.name, **self._model.engine_args, **kept}, changes)

    def adapt(self, body: dict[str, Any], error: CallError) -> bool:
        """Adapt to the refusal of a body. True if the request is worth sending again.

        The body must hold no user's text, which a refusal might quote.
        """
        ours = [name for name in body if name not in self._model.engine_args]
        named = [name for name in ours if re.search(rf"\b{re.escape(name)}\b", error.message)]
        is_rejected = error.kind is ErrorKind.REJECTED
        is_unsupported = is_rejected and _UNSUPPORTED.search(error.message)
        if _KEEP_MARKERS in named:
            self._dropped.add(_KEEP_MARKERS)
        elif is_rejected and "max_tokens" in named and body.get("echo") and body["max_tokens"] == 0:
            self._echo_limit = 1
        elif is_unsupported and "max_tokens" in named and "messages" in body:
            self._chat_limit = "max_completion_tokens"
        elif is_unsupported and (name := next((name for name in _EFFECT_OF_DROPPING if name in named), None)):
            self._dropped.add(name)
            if _EFFECT_OF_DROPPING[name]:
                log.info("%s: %s", self._model.name, _change(name))
        elif is_rejected and _KEEP_MARKERS in ours:
            # Some servers do not name the field. If it was another, the next refusal ends the run.
            self._dropped.add(_KEEP_MARKERS)
        else:
            return False
        self.adaptations += 1
        return True

    def _generation(self, request: GenerationRequest) -> dict[str, Any]:
        # vLLM fills an omitted setting from the model's own defaults, so none is omitted.
        fields = {"temperature": request.temperature, "top_p": request.top_p, "seed": request.stream_seed()}
        fields |= request.optional_sampling  # only where set, since OpenAI's own API refuses most of them
        if _KEEP_MARKERS not in self._model.engine_args:
            fields[_KEEP_MARKERS] = False
        if isinstance(request.prompt, str):
            stop = {"stop": list(request.stop[:MOST_STOPS])} if request.stop else {}
            return {"prompt": request.prompt, "max_tokens": request.output_limit, **fields, **stop}
        return {
            "messages": request.prompt,
            **({self._chat_limit: request.output_limit} if request.max_tokens else {}),
            **fields,
            **(request.body or {}),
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


def _change(name: str) -> str:
    return f"the endpoint refused {name}, so it was left out, and {_EFFECT_OF_DROPPING[name]}."

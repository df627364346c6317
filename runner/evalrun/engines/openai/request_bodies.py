"""Request bodies, and what this endpoint has turned out to refuse in them."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal, assert_never

from pydantic import BaseModel

from evalrun.core.errors import InvalidInput, RunFailed
from evalrun.core.hashing import digest
from evalrun.core.records import Records
from evalrun.core.requests import GenerationRequest, LikelihoodRequest, Request, RollingRequest
from evalrun.core.tool_calls import PROBE_NAME, sent_name
from evalrun.engines.description import NOT_GREEDY
from evalrun.engines.openai import responses_api
from evalrun.engines.openai.errors import CallError, ErrorKind
from evalrun_api.model import OPTIONAL_SAMPLING, Model

log = logging.getLogger(__name__)

MOST_STOPS = 4
_SAMPLING = {"stop", "seed", "temperature", "top_p", "max_tokens", "max_completion_tokens", "n"}
_OURS = _SAMPLING | {"model", "prompt", "messages", "stream", "echo", "logprobs", "add_special_tokens"}


class Lessons(BaseModel):
    """What an endpoint has shown about requests with certain settings."""

    format_version: Literal[1] = 1
    dropped: set[str] = set()
    chat_limit: str = "max_tokens"
    """Old servers ignore the newer name without a word, while new ones refuse the older name aloud."""
    echo_limit: int = 0
    needs_responses: bool = False
    thinks: bool = False


def topic(request: Request) -> str:
    """Lessons hold for requests of one topic, so that no body depends on which evaluator came first."""
    if not isinstance(request, GenerationRequest):
        return f"echo {is_templated(request)}"
    form = isinstance(request.prompt, str), request.templated, bool(request.tools)
    effort = (request.body or {}).get("reasoning_effort")
    return repr((form, request.temperature, request.top_p, request.optional_sampling, effort))


def is_templated(scored: LikelihoodRequest | RollingRequest) -> bool:
    return isinstance(scored, LikelihoodRequest) and scored.templated


def stored_lessons(records: Records, request: Request) -> Lessons | None:
    name = _name(request)
    return _parsed(name, records.read(name)) if name in records.names() else None


def store_lessons(records: Records, request: Request, lessons: Lessons) -> Lessons:
    """The first pod's hold for all: a batch is found again by the bodies of its calls."""
    name = _name(request)
    return _parsed(name, records.write_once(name, lessons.model_dump_json().encode()))


def _name(request: Request) -> str:
    return f"lessons-{digest(topic(request))}"


def _parsed(name: str, content: bytes) -> Lessons:
    try:
        return Lessons.model_validate_json(content)
    except ValueError as error:
        message = f"{name}.json below batches/ in output.uri is damaged or of a later release. Delete it."
        raise RunFailed(message, "BadRecord") from error


_OURS |= {"input", "max_output_tokens"}
# vLLM and SGLang drop special tokens from a reply unless told not to, and with them the markers of thinking.
_KEEP_MARKERS = "skip_special_tokens"
# vLLM, SGLang and llama.cpp fill an omitted setting from defaults of their own or of the model.
_NO_PENALTIES = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_ALL_TOKENS = {"top_k": -1, "min_p": 0.0}
_NO_HEADERS = "the task's extra headers were left out, since a batch takes none."
_LONGER_LIMIT = f"the limit was {responses_api.LEAST_OUTPUT_TOKENS} tokens, the least that /responses takes."
_EFFECT_OF_DROPPING = {
    "top_p": "its own value applied",
    **dict.fromkeys(OPTIONAL_SAMPLING, "its own value applied"),
    "temperature": f"its own value applied: {NOT_GREEDY}, and may differ from run to run",
    "seed": "samples may differ from run to run",
    "stop": "",
    "add_special_tokens": "if it adds a BOS token, prompts from a chat template got two",
}
_UNSUPPORTED = re.compile(
    r"unsupported|not support|n't support|unknown|unrecogni[sz]ed|unexpected|not (permitted|allowed)"
    r"|extra_forbidden|cannot both|only the default|deprecated|extra (input|field)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Call:
    route: str
    body: dict[str, Any]
    changes: tuple[str, ...]
    """What was left out that can change the response."""
    extras: frozenset[str] = frozenset()
    """Fields that the request did not ask for, and that only some servers know."""
    headers: dict[str, str] | None = field(default=None, repr=False)
    draw: int | None = None
    """Tells apart the samples of one prompt where the body has no seed."""


class BodyBuilder:
    def __init__(self, model: Model) -> None:
        if clashes := sorted(_OURS & model.engine_args.keys()):
            raise InvalidInput(
                f"engineArgs sets {', '.join(clashes)}, which evalrun sets itself. "
                "Remove it; sampling settings belong under generation."
            )
        self._model = model
        assert model.endpoint
        self._api, self._is_batch = model.endpoint.api, model.endpoint.batch
        self.lessons = defaultdict[str, Lessons](Lessons)
        self._refused_extras: dict[str, str] = {}
        """With what that changes, if anything."""
        self.adaptations = 0

    def build(self, request: Request) -> Call:
        lessons = self.lessons[topic(request)]
        match request:
            case GenerationRequest():
                return self._generating(request, lessons)
            case LikelihoodRequest():
                text = request.context + request.continuation
            case RollingRequest():
                text = request.text
            case _:
                assert_never(request)
        fields = {
            "prompt": text,
            "echo": True,
            "logprobs": 1,
            "max_tokens": lessons.echo_limit,
            "temperature": 0,
        }
        fields |= {"add_special_tokens": False} if is_templated(request) else {}
        # Sampling does not touch the values of an echoed prompt.
        changes = _changes(fields.keys() & lessons.dropped - _SAMPLING)
        return Call("/completions", self._body(fields, lessons.dropped), changes)

    def adapt(self, request: Request, call: Call, error: CallError) -> bool:
        """Adapt to the refusal of a call. True if the request is worth sending again.

        The request must hold no user's text, which a refusal might quote.
        """
        lessons, body = self.lessons[topic(request)], call.body
        ours = [name for name in body if name not in self._model.engine_args]
        named = [name for name in ours if re.search(rf"\b{re.escape(name)}\b", error.message)]
        is_rejected, is_unknown = error.kind is ErrorKind.REJECTED, _UNSUPPORTED.search(error.message)
        is_unsupported = is_rejected and is_unknown
        if "messages" in body and self._api == "auto" and error.points_to_responses:
            lessons.needs_responses = True
            log.info("%s takes these requests only on %s.", self._model.name, responses_api.ROUTE)
        elif extras := call.extras.intersection(named):
            # A server that knows a setting, and refuses only our value, applies its own.
            known = set() if is_unknown else extras & _EFFECT_OF_DROPPING.keys()
            self._refused_extras |= {name: _change(name) if name in known else "" for name in extras}
        elif is_rejected and "max_tokens" in named and body.get("echo") and body["max_tokens"] == 0:
            lessons.echo_limit = 1
        elif is_unsupported and "max_tokens" in named and "messages" in body:
            lessons.chat_limit = "max_completion_tokens"
        elif is_unsupported and (name := next((name for name in _EFFECT_OF_DROPPING if name in named), None)):
            lessons.dropped.add(name)
            if _EFFECT_OF_DROPPING[name]:
                log.info("%s: %s", self._model.name, _change(name))
        elif is_rejected and call.extras:
            # Some servers do not name the field. If it was another, a later refusal ends the run.
            self._refused_extras |= dict.fromkeys(call.extras - {_KEEP_MARKERS} or call.extras, "")
        else:
            return False
        self.adaptations += 1
        return True

    def _generating(self, request: GenerationRequest, lessons: Lessons) -> Call:
        fields, is_text = self._fields(request, lessons), isinstance(request.prompt, str)
        is_responses = not is_text and (self._api == "responses" or lessons.needs_responses)
        # Only OpenAI and Azure have batches, or send a model to /responses. They take no extras.
        is_openai = self._is_batch or lessons.needs_responses
        dropped = lessons.dropped | ({"seed"} if is_responses and is_openai else set())
        wanted: dict[str, Any] = {} if is_openai else {_KEEP_MARKERS: False, **_NO_PENALTIES}
        wanted |= _ALL_TOKENS if request.temperature and not is_openai else {}
        wanted |= {"include": ["reasoning.encrypted_content"]} if is_responses and request.tools else {}
        unset = wanted.keys() - fields.keys() - self._model.engine_args.keys()
        extras = {name: wanted[name] for name in sorted(unset) if name not in self._refused_extras}
        body = self._body(fields | extras, dropped)
        if "tool_choice" in body:
            offered = {tool.get("function", tool).get("name") for tool in request.tools}
            body["tool_choice"] = _renamed(body["tool_choice"], offered)
        changes = (
            *_changes(fields.keys() & dropped - (set() if request.temperature else {"seed"})),
            *filter(None, map(self._refused_extras.get, sorted(unset))),
            *[_NO_HEADERS] * bool(request.headers and self._is_batch),
            *[_LONGER_LIMIT]
            * (is_responses and 0 < request.output_limit < responses_api.LEAST_OUTPUT_TOKENS),
        )
        route = "/completions" if is_text else "/chat/completions"
        if is_responses:
            route, body = responses_api.ROUTE, responses_api.request(body)
        draw = None if "seed" in body else request.stream_seed()
        return Call(route, body, changes, frozenset(extras), request.headers, draw)

    def _body(self, fields: dict[str, Any], dropped: set[str]) -> dict[str, Any]:
        kept = {name: value for name, value in fields.items() if name not in dropped}
        return {"model": self._model.name, **self._model.engine_args, **kept}

    def _fields(self, request: GenerationRequest, lessons: Lessons) -> dict[str, Any]:
        fields = {"temperature": request.temperature, "top_p": request.top_p, "seed": request.stream_seed()}
        fields |= request.optional_sampling
        if isinstance(request.prompt, str):
            stop = {"stop": list(request.stop[:MOST_STOPS])} if request.stop else {}
            special = {"add_special_tokens": False} if request.templated else {}
            return {"prompt": request.prompt, "max_tokens": request.output_limit, **fields, **stop, **special}
        return {
            "messages": request.prompt,
            **({lessons.chat_limit: request.output_limit} if request.max_tokens else {}),
            **fields,
            **(request.body or {}),
            **self._template(),
            **({"tools": request.tools} if request.tools else {}),
        }

    def _template(self) -> dict[str, Any]:
        given = self._model.chat_template_args
        extra = self._model.engine_args.get("chat_template_kwargs")
        return {"chat_template_kwargs": (extra if isinstance(extra, dict) else {}) | given} if given else {}


def _renamed(choice: Any, offered: set[str]) -> Any:
    """A choice of tools, in any of its forms, with the names that those are sent under."""
    if isinstance(choice, list):
        return [_renamed(each, offered) for each in choice]
    if not isinstance(choice, dict):
        return choice
    if isinstance(name := choice.get("name"), str):
        names = name, sent_name(name), PROBE_NAME
        return choice | {"name": next((each for each in names if each in offered), name)}
    return {key: _renamed(value, offered) for key, value in choice.items()}


def _changes(lost: set[str]) -> tuple[str, ...]:
    return tuple(_change(name) for name in sorted(lost) if _EFFECT_OF_DROPPING[name])


def _change(name: str) -> str:
    return f"the endpoint refused {name}, so it was left out, and {_EFFECT_OF_DROPPING[name]}."

"""What an endpoint has shown about requests with certain settings."""

from typing import Literal

from pydantic import BaseModel

from evalrun.core.errors import RunFailed
from evalrun.core.hashing import digest
from evalrun.core.records import Records
from evalrun.core.requests import GenerationRequest, LikelihoodRequest, Request, RollingRequest


class Lessons(BaseModel):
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


def stored(records: Records, request: Request) -> Lessons | None:
    name = _name(request)
    return _parsed(name, records.read(name)) if name in records.names() else None


def store(records: Records, request: Request, lessons: Lessons) -> Lessons:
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

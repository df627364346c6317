"""What went wrong with one HTTP call, sorted by what should be done about it, and in the user's terms."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any, assert_never

from evalrun.core.errors import EvalrunError, InvalidInput, RunFailed, Unavailable
from evalrun.core.requests import Failure, GenerationRequest, LikelihoodRequest, Request, RollingRequest
from evalrun.engines.base import EngineConfig


class ErrorKind(Enum):
    UNREACHABLE = auto()
    TIMEOUT = auto()
    BROKEN = auto()
    """A server error, or a reply that is cut, empty or unreadable."""
    THROTTLED = auto()
    TOO_LONG = auto()
    OUT_OF_TOKENS = auto()
    """The reply used up its limit, and the server sends an error in its place."""
    FILTERED = auto()
    REJECTED = auto()
    """The server will not take this body."""
    NO_ECHO = auto()
    NO_ROUTE = auto()
    NO_MODEL = auto()
    DENIED = auto()
    NO_QUOTA = auto()
    NO_REGION = auto()


TRANSIENT = frozenset({ErrorKind.UNREACHABLE, ErrorKind.TIMEOUT, ErrorKind.BROKEN, ErrorKind.THROTTLED})


_TO_RESPONSES = re.compile(
    r"v1/responses|responses api|not a chat model|chatCompletion operation does not work"
    r"|requested operation is unsupported",
    re.IGNORECASE,
)


class CallError(Exception):
    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        retry_after: float | None = None,
        status: int = 0,
        body: Any = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.retry_after = retry_after
        self.status = status
        """Of the HTTP reply; 0 without one."""
        self.body = body
        """Of the HTTP reply, which may say what the call cost."""
        self.may_be_the_prompts = status in (400, 403)
        """Whatever its kind: moderators and firewalls answer so, and their words may quote the prompt."""
        self.may_be_an_outage = kind is ErrorKind.UNREACHABLE or status >= 500
        self.points_to_responses = status in (400, 404) and bool(_TO_RESPONSES.search(message))


class ConnectionBroke(CallError):
    def __init__(self, cause: Exception) -> None:
        super().__init__(ErrorKind.BROKEN, f"the connection broke ({type(cause).__name__})")
        self.may_be_an_outage = True


class RejectsAll(CallError):
    """A server that took such requests before, as when its model is unloaded."""

    def __init__(self, rejection: CallError) -> None:
        super().__init__(ErrorKind.BROKEN, rejection.message)
        self.may_be_an_outage = True


# Servers agree on neither status nor code, so their words count too. The first match wins.
_WORDINGS = [
    (kind, statuses, re.compile(pattern, re.IGNORECASE))
    for kind, statuses, pattern in [
        (ErrorKind.OUT_OF_TOKENS, {400}, r"^Could not finish the (message|tool call) because max_tokens"),
        (ErrorKind.REJECTED, {400, 403}, r"requires moderation|(input|prompt) was flagged"),
        (
            ErrorKind.NO_QUOTA,
            {400, 403, 429},
            r"insufficient_quota|billing_hard_limit|billing_not_active|budget_exceeded|credit balance is too"
            r"|credit_balance_exhausted|(spend|usage)_limit_exceeded|key limit exceeded|PerDayPerProject",
        ),
        (
            ErrorKind.FILTERED,
            {400, 403},
            r"content_filter|content_policy_violation|ResponsibleAIPolicyViolation|bio_policy",
        ),
        (
            ErrorKind.TOO_LONG,
            {400, 422, 429, 500},
            r"context[ _](length|size|window)|maximum model length|max_model_len|request too large"
            r"|(prompt|input) is too long|string_above_max_length|`inputs` tokens|input token count"
            r"|max_(completion_|output_)?tokens\W.{0,40}(too large|less than or equal|maximum allowed)"
            r"|range of max_tokens",
        ),
        (
            ErrorKind.NO_REGION,
            {400, 403},
            r"territory not supported|location is not supported|not available in your (country|region)",
        ),
        (
            ErrorKind.DENIED,
            {400},
            r"invalid_api_key|(incorrect|invalid|pass a valid) api key|api key (not valid|expired)",
        ),
        (
            ErrorKind.NO_MODEL,
            {400, 404},
            r"model_not_found|DeploymentNotFound|(invalid|unknown)[ _]model|not a valid model"
            r"|\bmodels?\b.{0,300}(does not exist|not found)|no endpoints found for",
        ),
    ]
]
_BY_STATUS = {
    401: ErrorKind.DENIED,
    402: ErrorKind.NO_QUOTA,
    403: ErrorKind.DENIED,
    404: ErrorKind.NO_ROUTE,
    405: ErrorKind.NO_ROUTE,
    407: ErrorKind.DENIED,
    408: ErrorKind.BROKEN,
    409: ErrorKind.BROKEN,
    413: ErrorKind.TOO_LONG,
    429: ErrorKind.THROTTLED,
    501: ErrorKind.NO_ROUTE,
}


def classify(status: int, description: str) -> ErrorKind:
    for kind, statuses, pattern in _WORDINGS:
        if status in statuses and pattern.search(description):
            return kind
    if 300 <= status < 400:
        return ErrorKind.NO_ROUTE
    return _BY_STATUS.get(status, ErrorKind.REJECTED if 400 <= status < 500 else ErrorKind.BROKEN)


def status_of(status: int, body: Any) -> int:
    """OpenRouter sends its 200 before the model starts, and the real status in the body."""
    code = str(_error(body).get("code"))
    if status != 200:
        return status
    if re.fullmatch("[45][0-9][0-9]", code):
        return int(code)
    # So does a response whose status is failed.
    is_of_the_input = re.search("invalid_prompt|image|policy|context_length", code)
    return 429 if code == "rate_limit_exceeded" else 400 if is_of_the_input else 200


def describe(body: Any) -> str:
    """An error's message with its code, type and parameter, from the shapes that servers use."""
    error = _error(body)
    if "message" not in error:
        return str(body.get("error", body) if isinstance(body, dict) else body)
    # Google names the quota that ran out, and OpenRouter passes on its provider's words.
    quotas = [
        each.get("quotaId")
        for detail in _records(error, "details")
        for each in _records(detail, "violations")
    ]
    passed_on = [metadata.get("raw") for metadata in _records(error, "metadata")]
    labels = [*map(error.get, ("code", "type", "param", "status")), *quotas, *passed_on]
    said = ", ".join(dict.fromkeys(label for label in labels if isinstance(label, str)))
    return f"{error['message']} ({said})" if said else str(error["message"])


def retry_delay(body: Any) -> float | None:
    """Google asks for a wait in the body, not in a header."""
    for detail in _records(_error(body), "details"):
        if seconds := re.fullmatch(r"([0-9]{1,12}(\.[0-9]+)?)s", str(detail.get("retryDelay"))):
            return float(seconds[1])
    return None


def _error(body: Any) -> dict[str, Any]:
    """Gemini wraps its error in a list."""
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error", body) if isinstance(body, dict) else None
    return error if isinstance(error, dict) else {}


def _records(parent: dict[str, Any], name: str) -> list[dict[str, Any]]:
    value = parent.get(name)
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def retry_after(headers: Mapping[str, str], now: datetime) -> float | None:
    """Seconds that the server asks us to wait, given as milliseconds, seconds or a date."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", value := headers.get(name, "")):
            return float(value) / per_second
    try:
        date = parsedate_to_datetime(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    return max(0.0, (date.replace(tzinfo=date.tzinfo or UTC) - now).total_seconds())


KEY_ADVICE = (
    "Set endpoint.apiKeySecretRef to a key that may use {}. Locally, set OPENAI_API_KEY, and OPENAI_BASE_URL "
    "to this endpoint's URL: a key goes only to the server that it is meant for."
)
OF_THE_SETUP = frozenset(
    {
        ErrorKind.DENIED,
        ErrorKind.NO_QUOTA,
        ErrorKind.NO_REGION,
        ErrorKind.NO_MODEL,
        ErrorKind.NO_ROUTE,
        ErrorKind.NO_ECHO,
    }
)

_CODES = {
    ErrorKind.TOO_LONG: "prompt_too_long",
    ErrorKind.TIMEOUT: "endpoint_timeout",
    ErrorKind.THROTTLED: "rate_limited",
    ErrorKind.REJECTED: "request_rejected",
    ErrorKind.FILTERED: "request_rejected",
    **dict.fromkeys(OF_THE_SETUP, "request_rejected"),
}


def row_failure(error: CallError, request: Request) -> Failure:
    message = error.message
    if error.kind is ErrorKind.TOO_LONG and isinstance(request, RollingRequest):
        message = f"an endpoint scores only texts that fit its window; use engine vllm or torch ({message})"
    return Failure(_CODES.get(error.kind, "endpoint_error"), message)


def run_error(error: CallError, request: Request, config: EngineConfig, address: str) -> EvalrunError:
    said = f"({error.message})"
    if error.kind in TRANSIENT:
        advice = "Check endpoint.url and the server, then run again."
        advice += " If it is slow to start, raise endpoint.waitSeconds." * error.may_be_an_outage
        return Unavailable(f"{address} is not answering {said}. {advice}", "EndpointUnavailable")
    if error.kind is ErrorKind.DENIED:
        what = "refused the API key" if config.api_key else "refused a request without an API key"
        advice = KEY_ADVICE.format("this model")
        return InvalidInput(f"{address} {what} {said}. {advice}", "EndpointUnauthorized")
    if error.kind is ErrorKind.NO_QUOTA:
        advice = "Add credit, raise the limit or wait until it resets, then run again."
        return RunFailed(f"The account's quota at {address} is used up {said}. {advice}", "QuotaExhausted")
    if error.kind is ErrorKind.NO_REGION:
        advice = "Run from a place that the provider serves, or on a plan that covers this one."
        return InvalidInput(f"{address} does not serve this region {said}. {advice}", "EndpointUnauthorized")
    if error.kind is ErrorKind.NO_MODEL:
        advice = "Check the model's name; on Azure it is the deployment's."
        return InvalidInput(f"{address} has no model {config.model.name} {said}. {advice}", "ModelNotFound")
    match request:
        case GenerationRequest():
            return _generation_refused(error, request, address)
        case LikelihoodRequest():
            code = "ll_unavailable"
        case RollingRequest():
            code = "ppl_unavailable"
        case _:
            assert_never(request)
    message = f"{code}: {address} gives no log-likelihoods of a prompt {said}."
    return InvalidInput(message, "LikelihoodUnavailable")


def _generation_refused(error: CallError, request: GenerationRequest, address: str) -> InvalidInput:
    if error.kind is ErrorKind.NO_ROUTE:
        what = "text completions" if isinstance(request.prompt, str) else "chat turns"
        advice = "endpoint.url usually ends in /v1; chatTemplate chooses between chat and text completions"
        advice += ", and endpoint.api between the two routes for chat."
        return InvalidInput(f"{address} serves no {what} ({error.message}). {advice}", "EndpointNotFound")
    advice = (
        f"generation.maxTokens is {request.max_tokens}, which leaves no room for a prompt; lower it."
        if error.kind is ErrorKind.TOO_LONG
        else "Check generation, engineArgs, chatTemplate and chatTemplateArgs."
    )
    return InvalidInput(f"{address} refuses every request ({error.message}). {advice}", "RequestRejected")

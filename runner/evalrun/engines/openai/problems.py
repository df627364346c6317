"""What went wrong with one HTTP call, sorted by what should be done about it."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any


class Kind(Enum):
    UNREACHABLE = auto()
    TIMEOUT = auto()
    BROKEN = auto()
    """A server error, or a reply that is cut, empty or unreadable."""
    THROTTLED = auto()
    TOO_LONG = auto()
    FILTERED = auto()
    REJECTED = auto()
    """The server will not take this body."""
    NO_ECHO = auto()
    NO_ROUTE = auto()
    NO_MODEL = auto()
    DENIED = auto()
    NO_QUOTA = auto()


TRANSIENT = frozenset({Kind.UNREACHABLE, Kind.TIMEOUT, Kind.BROKEN, Kind.THROTTLED})


class Problem(Exception):
    def __init__(self, kind: Kind, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.retry_after = retry_after


# Servers agree on neither status nor code, so their words count too. The first match wins.
_WORDINGS = [
    (kind, statuses, re.compile(pattern, re.IGNORECASE))
    for kind, statuses, pattern in [
        (
            Kind.NO_QUOTA,
            {400, 403, 429},
            r"insufficient_quota|billing_hard_limit|billing_not_active|budget_exceeded|credit balance is too",
        ),
        (Kind.FILTERED, {400, 403}, r"content_filter|content_policy_violation|ResponsibleAIPolicyViolation"),
        (
            Kind.TOO_LONG,
            {400, 422, 429, 500},
            r"context[ _](length|size|window)|maximum model length|max_model_len|request too large"
            r"|(prompt|input) is too long|string_above_max_length|`inputs` tokens|input token count",
        ),
        (Kind.DENIED, {400}, r"invalid_api_key|(incorrect|invalid) api key|api key not valid"),
        (
            Kind.NO_MODEL,
            {400, 404},
            r"model_not_found|DeploymentNotFound|(invalid|unknown)[ _]model|not a valid model"
            r"|\bmodel\b.{0,300}(does not exist|not found)",
        ),
    ]
]
_BY_STATUS = {
    401: Kind.DENIED,
    402: Kind.NO_QUOTA,
    403: Kind.DENIED,
    404: Kind.NO_ROUTE,
    405: Kind.NO_ROUTE,
    407: Kind.DENIED,
    408: Kind.BROKEN,
    409: Kind.BROKEN,
    413: Kind.TOO_LONG,
    429: Kind.THROTTLED,
    501: Kind.NO_ROUTE,
}


def classify(status: int, description: str) -> Kind:
    for kind, statuses, pattern in _WORDINGS:
        if status in statuses and pattern.search(description):
            return kind
    if 300 <= status < 400:
        return Kind.NO_ROUTE
    return _BY_STATUS.get(status, Kind.REJECTED if 400 <= status < 500 else Kind.BROKEN)


def describe(body: Any) -> str:
    """An error's message with its code, type and parameter, from the shapes that servers use."""
    error = body.get("error", body) if isinstance(body, dict) else body
    if not isinstance(error, dict) or "message" not in error:
        return str(error)
    labels = [error[name] for name in ("code", "type", "param") if isinstance(error.get(name), str)]
    return f"{error['message']} ({', '.join(dict.fromkeys(labels))})" if labels else str(error["message"])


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

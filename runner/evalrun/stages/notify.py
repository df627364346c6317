"""notify: after a failure or a blocked gate, keep the failed pod's log and call the webhooks."""

import http.client
import json
import urllib.error
import urllib.request
from contextlib import suppress
from typing import Any

from evalrun.core import retries
from evalrun.core.errors import EvalrunError
from evalrun.plan.api_keys import secret
from evalrun.plan.execution import Execution
from evalrun.results import formatting
from evalrun.stages import failures
from evalrun_api.notice import Notice
from evalrun_api.notification import WEBHOOK_URL, Delivery, Webhook, host_of, is_allowed
from evalrun_api.reports import Notified

LOG_FILE = "failure.log"
PAUSES_SECONDS = (2, 10, 30)
_TIMEOUT_SECONDS = 20
_SLACK_CHARACTERS = 2900


def run(notice: Notice) -> Notified:
    """It raises nothing, since a second pod would call the webhooks again."""
    execution = Execution(notice.run, notice.execution_id)
    has_storage = notice.reason != "StorageUnavailable"
    log_uri, problem = None, ""
    if notice.event == "failed" and has_storage:
        try:
            log_uri = _keep_failure(execution, notice)
        except EvalrunError as error:
            has_storage, problem = False, f"The log was not kept: {error}"
    deliveries = [
        _once(execution, notice, index, log_uri) if has_storage else _deliver(notice, index, log_uri)
        for index, webhook in enumerate(notice.run.spec.webhooks)
        if notice.event in webhook.events
    ]
    return Notified(log_uri=log_uri, deliveries=deliveries, message=problem)


def _keep_failure(execution: Execution, notice: Notice) -> str | None:
    failures.write(execution, notice.reason, notice.message)  # a pod that was killed left no record
    if not notice.log:
        return None
    execution.storage.write(execution.uri(LOG_FILE), notice.log.encode())
    return execution.uri(LOG_FILE)


def _once(execution: Execution, notice: Notice, index: int, log_uri: str | None) -> Delivery:
    """An empty file marks a call as made, for the pod that replaces an evicted one."""
    marker = execution.uri("webhooks", f"{notice.id}-{index}")
    with suppress(EvalrunError):
        if execution.storage.exists(marker):
            return Delivery(webhook=index, delivered=True)
    delivery = _deliver(notice, index, log_uri)
    if delivery.delivered:
        with suppress(EvalrunError):
            execution.storage.write(marker, b"")
    return delivery


def _deliver(notice: Notice, index: int, log_uri: str | None) -> Delivery:
    webhook = notice.run.spec.webhooks[index]
    url = webhook.url or secret(WEBHOOK_URL.format(index=index)) or ""
    body = slack_message(notice, log_uri) if webhook.format == "slack" else payload(notice, log_uri)
    problem = _refusal(webhook, url, notice.allowed_hosts) or _post(url, body, notice.id)
    return Delivery(webhook=index, delivered=not problem, message=problem)


def _refusal(webhook: Webhook, url: str, allowed_hosts: list[str] | None) -> str:
    if not url and (reference := webhook.url_secret_ref):
        return f"The Secret {reference.name} is missing, or has no key {reference.key}."
    if not url.startswith(("http://", "https://")) or not (host := host_of(url)):
        return "The URL is no http:// or https:// URL with a plain host."
    return "" if is_allowed(host, allowed_hosts) else f"The operator's settings do not allow the host {host}."


def payload(notice: Notice, log_uri: str | None) -> dict[str, Any]:
    spec, metadata = notice.run.spec, notice.run.metadata
    return {
        "formatVersion": 1,
        "id": notice.id,
        "event": notice.event,
        "namespace": metadata.namespace,
        "run": metadata.name,
        "executionId": notice.execution_id,
        "model": spec.model.shown_name if spec.model else None,
        "step": spec.step,
        "stage": notice.stage,
        "reason": notice.reason,
        "message": notice.message,
        "gates": [gate.model_dump(mode="json") for gate in notice.gates],
        "resultsUri": notice.results_uri,
        "logUri": log_uri,
    }


def slack_message(notice: Notice, log_uri: str | None) -> dict[str, Any]:
    """Plain text, so that a message from a dataset or a model can mention nobody and link nowhere."""
    metadata = notice.run.metadata
    outcome = "is blocked by a gate" if notice.event == "blocked" else f"failed: {notice.reason}"
    title = f"EvalRun {metadata.namespace}/{metadata.name} {outcome}"
    message = notice.message[:_SLACK_CHARACTERS] + "…" * (len(notice.message) > _SLACK_CHARACTERS)
    texts = filter(None, (title, formatting.inert(message), notice.results_uri or log_uri))
    blocks = [{"type": "section", "text": {"type": "plain_text", "text": text}} for text in texts]
    return {"text": title, "mrkdwn": False, "blocks": blocks}


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect could lead to a host that is not allowed."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _post(url: str, body: dict[str, Any], key: str) -> str:
    """What went wrong, without the URL, which may be a secret."""
    headers = {"Content-Type": "application/json", "Idempotency-Key": key}

    def send() -> Any:
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        return urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS)

    try:
        with retries.call(send, urllib.error.URLError, _pause):
            return ""
    except urllib.error.HTTPError as error:
        return f"It answered HTTP {error.code}."
    except urllib.error.URLError as error:
        return f"It cannot be reached: {error.reason}."
    except (ValueError, http.client.InvalidURL):
        return "The URL is not valid."
    except (OSError, http.client.HTTPException):
        return "It was called but did not answer, and was not called again."


def _pause(error: urllib.error.URLError, earlier: int) -> float | None:
    """Without a status, nothing was sent."""
    is_refused = isinstance(error, urllib.error.HTTPError) and error.code != 429 and error.code < 500
    return None if is_refused else retries.after(PAUSES_SECONDS)(error, earlier)

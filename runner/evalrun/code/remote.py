"""The client of Composer's remote protocol: a POST for each case, passed if the body's statusCode is 200."""

import ast
import http.client
import json
import os
import urllib.request
from typing import Any

from evalrun.code import checks
from evalrun.code.problems import CodeProblem, CodeResult
from evalrun.core import retries
from evalrun.core.errors import InvalidInput, InvalidRow

RETRY_DELAYS_SECONDS = (0.5, 2.0, 8.0)
GRACE_SECONDS = 30
MAX_REPLY_BYTES = 2**20
MAX_OUTPUT_CHARACTERS = 4096
TIMED_OUT = 408
# Some gateways put a statusCode in their own errors, which say nothing about the code.
_GATEWAY_STATUSES = frozenset({401, 403, 404, 413, 429, 502, 503, 504})


class _NoVerdict(Exception):
    pass


def check() -> None:
    if missing := [name for name in ("CODE_EVAL_URL", "CODE_EVAL_APIKEY") if not _variable(name)]:
        raise InvalidInput(
            f"Running code remotely needs {' and '.join(missing)} in the environment (on a cluster, in "
            "pod.env). To run it here instead, set codeExecution.device to sandbox.",
            "RemoteCodeNotConfigured",
        )
    if not _variable("CODE_EVAL_URL").startswith(("http://", "https://")):
        raise InvalidInput("CODE_EVAL_URL must start with http:// or https://.", "RemoteCodeNotConfigured")


def deadline_seconds(problem: CodeProblem, seconds: float) -> float:
    # Connecting and reading have a time limit each.
    attempts = (len(RETRY_DELAYS_SECONDS) + 1) * 2 * (seconds + GRACE_SECONDS)
    return (len(problem.cases) + 1) * (attempts + sum(RETRY_DELAYS_SECONDS))


def run(problem: CodeProblem, program: str, seconds: float) -> CodeResult:
    for payload in _payloads(problem, program):
        reply = _verdict(payload, seconds + GRACE_SECONDS)
        if reply["statusCode"] != 200:
            output = _redacted(str(reply.get("body", "")))[:MAX_OUTPUT_CHARACTERS]
            return CodeResult("timeout" if reply["statusCode"] == TIMED_OUT else "failed", program, output)
    return CodeResult("passed", program, "")


def _payloads(problem: CodeProblem, program: str) -> list[dict[str, str]]:
    code = f"{program}\n{problem.setup}" if problem.setup else program
    payloads = [_payload(code, problem.entry_point or "", *case) for case in problem.cases]
    if problem.tests:
        # The protocol knows only cases, so the tests travel as a function that any handler can call.
        tests = ast.unparse(checks.hardened(checks.completed_tests(problem.tests, problem.entry_point)))
        runner = f"def _evalrun_tests():\n    exec({checks.HELPERS + tests!r}, globals())\n    return True\n"
        payloads.append(_payload(f"{code}\n{runner}", "_evalrun_tests", "()", "True"))
    return payloads


def _payload(code: str, entry_point: str, arguments: str, expected: str) -> dict[str, str]:
    case = {"input": arguments, "output": expected}
    return {"code": code, "entry_point": entry_point, "language": "python", **case}


def _verdict(payload: dict[str, str], seconds: float) -> dict[str, Any]:
    errors = _NoVerdict, OSError, http.client.HTTPException, ValueError
    try:
        return retries.call(lambda: _post(payload, seconds), errors, retries.after(RETRY_DELAYS_SECONDS))
    except errors as error:
        why = _redacted(str(error))[:300]
        raise InvalidRow("remote_code_failed", f"CODE_EVAL_URL gave no verdict: {why}") from None


def _post(payload: dict[str, str], seconds: float) -> dict[str, Any]:
    headers = {"x-api-key": _variable("CODE_EVAL_APIKEY"), "Content-Type": "application/json"}
    request = urllib.request.Request(_variable("CODE_EVAL_URL"), json.dumps(payload).encode(), headers)
    with urllib.request.build_opener(_AnyStatus).open(request, timeout=seconds) as response:
        status, text = response.status, response.read(MAX_REPLY_BYTES).decode(errors="replace")
    try:
        body = json.loads(text)
    except ValueError:
        body = None
    code = body.get("statusCode") if isinstance(body, dict) else None
    if code == 200 or (isinstance(code, int) and status not in _GATEWAY_STATUSES):
        return dict(body)
    raise _NoVerdict(f"HTTP {status}: {text}")


class _AnyStatus(urllib.request.HTTPErrorProcessor):
    """Hands back every response. So no redirect is followed, which would take the key elsewhere."""

    def http_response(self, request: urllib.request.Request, response: Any) -> Any:
        return response

    https_response = http_response


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _redacted(text: str) -> str:
    key = _variable("CODE_EVAL_APIKEY")
    return text.replace(key, "***") if key else text

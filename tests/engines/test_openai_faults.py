"""What the openai engine does when an endpoint misbehaves. The contract suite covers a real one."""

import json
import socket
import threading
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from evalrun.core.errors import InvalidInput, RunFailed, Unavailable
from evalrun.core.requests import Failure, Generated
from evalrun.engines.base import stream
from evalrun.engines.openai import errors, retry
from evalrun.engines.openai.engine import OpenAIEngine
from tests.support.endpoint import DROP, HANG, Reply, ScriptedEndpoint, chat, error
from tests.support.openai import ask, config, question

TOO_LONG = [
    error(400, "Your input exceeds the limit.", code="context_length_exceeded"),
    error(400, "This model's maximum context length is 2048 tokens. However, you requested 3000 tokens."),
    error(400, "the request exceeds the available context size", type="exceed_context_size_error"),
    error(429, "Request too large for gpt-4o on tokens per min (TPM)", code="rate_limit_exceeded"),
    Reply(b"<html>Payload Too Large</html>", 413),
]


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY_SECONDS", 0.001)
    monkeypatch.setattr(retry, "SECONDS_A_RETRY", 0)


def only_for(text, reply):
    return lambda request: reply if request.text == text else chat(request.text)


def test_the_set_concurrency_is_filled_and_never_passed():
    together = threading.Barrier(16, timeout=60)

    def handler(request):
        together.wait()
        return chat(request.text)

    texts = [f"q{n}" for n in range(80)]
    with ScriptedEndpoint(handler) as server:
        outcomes = ask(server, *map(question, texts), endpoint={"concurrency": 16})
    assert [outcome.text for outcome in outcomes] == texts
    assert server.most_in_flight == 16


def test_a_rate_limit_is_waited_out_and_spends_no_retries():
    arrivals = []

    def handler(request):
        arrivals.append(time.monotonic())
        return error(429, headers={"Retry-After": "1"}) if request.attempt < 2 else chat("4")

    with ScriptedEndpoint(handler) as server:
        (outcome,) = ask(server, question("2+2"), endpoint={"maxRetries": 0})
    assert outcome.text == "4"
    assert arrivals[2] - arrivals[1] >= 1 <= arrivals[1] - arrivals[0]


def test_a_rate_limit_halves_the_requests_in_flight():
    first_wave = threading.Barrier(8, timeout=60)
    failing = threading.Event()
    resent = []

    def handler(request):
        if not failing.is_set():
            first_wave.wait()
            failing.set()
            return error(429, headers={"retry-after-ms": "1000"})
        resent.append(request)
        return HANG

    with (
        ScriptedEndpoint(handler) as server,
        closing(OpenAIEngine(config(server.url, endpoint={"concurrency": 8}))) as engine,
    ):
        engine.submit([(str(n), question(str(n))) for n in range(8)])
        while len(resent) < 4:
            engine.step()
        assert engine.step() == []
    assert len(resent) == 4


def test_an_endpoint_that_only_ever_throttles_stops_the_run(monkeypatch):
    monkeypatch.setattr(retry, "THROTTLED_SECONDS", 0)
    with ScriptedEndpoint(lambda _: error(429)) as server, pytest.raises(Unavailable, match="HTTP 429"):
        ask(server, question("q"))


def test_a_wait_of_a_day_is_reported_not_waited():
    reply = error(429, headers={"Retry-After": "86400"})
    with ScriptedEndpoint(lambda _: reply) as server, pytest.raises(Unavailable, match="86400 s"):
        ask(server, question("q"))


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "1", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Wed, 21 Oct 2026 07:28:30 GMT"}, 30),
        ({"retry-after": "Wed, 21 Oct 2026 07:00:00 GMT"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "-3"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_in_each_of_its_forms(headers, seconds):
    assert errors.retry_after(headers, datetime(2026, 10, 21, 7, 28, tzinfo=UTC)) == seconds


@pytest.mark.parametrize(
    "fault",
    [
        error(500),
        Reply(b"<html>Bad Gateway</html>", 502),
        error(408),
        DROP,
        Reply(chat("half").body, fault="cut"),
        Reply(b""),
        Reply(b'{"choices": [{"mess'),
        Reply({}),
        Reply([]),
        Reply({"choices": []}),
        Reply({"choices": [{"message": "hello"}]}),
        error(200, "upstream failed"),
        chat(None),
        chat("half", finish="abort"),
    ],
)
def test_a_broken_reply_is_asked_again_and_then_fails_only_its_row(fault):
    def handler(request):
        broken = request.text == "always" or (request.text == "twice" and request.attempt < 2)
        return fault if broken else chat("fine")

    with ScriptedEndpoint(handler) as server:
        twice, always = ask(server, question("twice"), question("always"), endpoint={"maxRetries": 2})
    assert twice.text == "fine"
    assert always.code == "endpoint_error"
    assert [request.text for request in server.requests].count("always") == 3


def test_a_hung_request_is_asked_again():
    with ScriptedEndpoint(lambda r: HANG if (r.text, r.attempt) == ("q", 0) else chat("fine")) as server:
        (outcome,) = ask(server, question("q"), endpoint={"timeoutSeconds": 2})
    assert outcome.text == "fine"


def test_a_request_that_always_hangs_is_a_timeout():
    with ScriptedEndpoint(only_for("q", HANG)) as server:
        (outcome,) = ask(server, question("q"), endpoint={"timeoutSeconds": 1, "maxRetries": 0})
    assert outcome == Failure("endpoint_timeout", "no reply within 1 s")


def test_a_run_left_with_only_bad_rows_does_not_blame_the_endpoint():
    with ScriptedEndpoint(only_for("poison", error(500))) as server:
        assert ask(server, question("poison"))[0].code == "endpoint_error"


def test_an_endpoint_that_fails_everything_stops_the_run_early():
    with ScriptedEndpoint(lambda _: error(503)) as server, pytest.raises(Unavailable, match="HTTP 503"):
        ask(server, *(question(str(n)) for n in range(2000)), endpoint={"concurrency": 2})
    assert len({request.text for request in server.requests}) < 50


def test_an_endpoint_that_dies_midway_hands_over_what_it_answered():
    done = []
    with (
        ScriptedEndpoint(lambda r: chat("a") if r.text in ("0", "1", "2") else DROP) as server,
        closing(OpenAIEngine(config(server.url, endpoint={"concurrency": 1}))) as engine,
        pytest.raises(Unavailable),
    ):
        done.extend(i for b in stream(engine, ((str(n), question(str(n))) for n in range(99))) for i in b)
    assert [key for key, _ in done] == ["0", "1", "2"]


def test_a_closed_port_stops_the_run():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        with closing(OpenAIEngine(config(url))) as engine, pytest.raises(Unavailable, match="cannot connect"):
            list(stream(engine, [("key", question("q"))]))


@pytest.mark.parametrize(
    ("reply", "kind", "reason"),
    [
        (error(401, "Incorrect API key provided"), InvalidInput, "EndpointUnauthorized"),
        (Reply(b"Forbidden", 403), InvalidInput, "EndpointUnauthorized"),
        (error(404, "The model `m` does not exist."), InvalidInput, "ModelNotFound"),
        (error(404, "No such deployment", code="DeploymentNotFound"), InvalidInput, "ModelNotFound"),
        (error(400, "Invalid model name passed in model=m"), InvalidInput, "ModelNotFound"),
        (Reply({"detail": "Not Found"}, 404), InvalidInput, "EndpointNotFound"),
        (Reply(b"", 307, {"Location": "/elsewhere"}), InvalidInput, "EndpointNotFound"),
        (error(429, "You exceeded your quota", type="insufficient_quota"), RunFailed, "QuotaExhausted"),
    ],
)
def test_a_fault_of_the_setup_stops_the_run_at_the_first_reply(reply, kind, reason):
    with ScriptedEndpoint(lambda _: reply) as server, pytest.raises(kind) as raised:
        ask(server, *(question(str(n)) for n in range(50)), endpoint={"concurrency": 1})
    assert raised.value.reason == reason
    probes = [request.text for request in server.requests].count("Say hello.")
    assert probes == (reply.status in (400, 403))
    assert len(server.requests) - probes <= 2


@pytest.mark.parametrize("reply", TOO_LONG)
def test_a_prompt_past_the_window_fails_its_row_with_no_retry(reply):
    with ScriptedEndpoint(only_for("long", reply)) as server:
        long, short = ask(server, question("long"), question("short"))
    assert (long.code, short.text) == ("prompt_too_long", "short")
    assert [request.text for request in server.requests].count("long") == 1


def test_an_output_budget_that_leaves_no_room_for_any_prompt_stops_the_run():
    with ScriptedEndpoint(lambda _: TOO_LONG[1]) as server, pytest.raises(InvalidInput, match=r"2048.*3000"):
        ask(server, question("q", max_tokens=3000))


def test_a_setting_that_every_request_fails_on_stops_the_run():
    reply = error(400, "temperature must be at most 2")
    with ScriptedEndpoint(lambda _: reply) as server, pytest.raises(InvalidInput, match="at most 2"):
        ask(server, question("q", temperature=3))


def test_one_rejected_request_fails_only_its_row():
    with ScriptedEndpoint(only_for("odd", error(400, "roles must alternate"))) as server:
        assert ask(server, question("odd")) == [Failure("request_rejected", "HTTP 400: roles must alternate")]


def test_a_filtered_prompt_is_a_refusal():
    with ScriptedEndpoint(lambda _: error(400, "The prompt was filtered", code="content_filter")) as server:
        assert ask(server, question("q")) == [Generated("", "refusal")]


def test_secrets_that_the_server_quotes_stay_out_of_the_error(monkeypatch):
    monkeypatch.setenv("TEAM_TOKEN", "team-secret")
    with ScriptedEndpoint(lambda r: error(401, json.dumps(dict(r.headers)))) as server:
        endpoint = {"url": f"{server.url}?sig=url-secret", "headersFromEnv": {"X-Team": "TEAM_TOKEN"}}
        with pytest.raises(InvalidInput, match="x-team") as raised:
            ask(server, question("q"), api_key="key-secret", endpoint=endpoint)
    assert "-secret" not in str(raised.value)


def test_closing_does_not_wait_for_replies():
    with ScriptedEndpoint(lambda _: HANG) as server:
        engine = OpenAIEngine(config(server.url))
        engine.submit([("key", question("q"))])
        while not server.requests:
            assert engine.step() == []
        engine.close()
    assert "endpoint" not in [thread.name for thread in threading.enumerate()]

"""What servers' users report: endings that are no answer, cut prompts, outages, and defaults of their own."""

import itertools
import json
import logging
import threading
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalrun.cache import encoding
from evalrun.core.errors import Unavailable
from evalrun.core.requests import Generated
from evalrun.core.tool_calls import PROBE_TOOL
from evalrun.engines.account import Entry
from evalrun.engines.openai import replies, retry, token_bounds
from evalrun.engines.openai.errors import CallError
from tests.support.endpoint import DROP, Reply, ScriptedEndpoint, chat, error, response
from tests.support.openai import ask, question

CALL = {"id": "c", "type": "function", "function": {"name": "add", "arguments": "{}"}}


@pytest.fixture(autouse=True)
def short_delays(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_DELAY_SECONDS", 0.001)
    monkeypatch.setattr(retry, "_LONGEST_PAUSE_SECONDS", 0.001)


def outcome_of(reply, request=None):
    with ScriptedEndpoint(lambda r: chat("Hello") if r.text == "Say hello." else reply) as server:
        return ask(server, request or question("q"), endpoint={"maxRetries": 0})[0]


def with_choice(**fields):
    reply = chat("4")
    reply.body["choices"][0] |= fields
    return reply


@pytest.mark.parametrize(
    ("reply", "wanted"),
    [
        *(
            (chat("4", finish), "stop")
            for finish in ("eos", "eos_token", "end_turn", "STOP", "stop_sequence")
        ),
        *((chat("4", finish), "length") for finish in ("MAX_TOKENS", "model_length", "repetition")),
        *((chat("4", finish), "unknown_ending") for finish in ("other", "pause_turn", "tool_calls")),
        *((chat("4", finish), "endpoint_error") for finish in (None, "", "abort", "ERROR")),
        (chat("4", "sensitive"), "refusal"),
        (with_choice(error={"code": 502, "message": "Provider disconnected"}), "endpoint_error"),
        (with_choice(native_finish_reason="MAX_TOKENS"), "length"),
        (with_choice(native_finish_reason="RECITATION"), "refusal"),
        (chat(None, "tool_calls", output_tokens=31, tool_calls=[CALL]), "stop"),
        (chat(None, "tool_calls", output_tokens=32, tool_calls=[CALL]), "length"),
        (chat("", "stop", output_tokens=32, reasoning="and"), "length"),
        (chat("I add.\nNow", "length", tool_calls=[CALL]), "length"),
        (error(200, "This model's maximum context length is 8 tokens", code="400"), "prompt_too_long"),
    ],
)
def test_only_a_known_ending_is_an_answer(reply, wanted):
    outcome = outcome_of(reply, question("q", stop=("\n",)))
    assert (outcome.finish if isinstance(outcome, Generated) else outcome.code) == wanted


def test_a_call_that_gemini_could_not_read_is_a_reply_without_an_answer():
    outcome = outcome_of(chat("I will add.", "function_call_filter: MALFORMED_FUNCTION_CALL"))
    assert (outcome.text, outcome.tool_calls) == ("", ())


def test_a_call_takes_openais_form_and_keeps_geminis_signature():
    signature = {"google": {"thought_signature": "abc"}}
    given = {"index": 0, "function": {"name": "add", "arguments": {"a": "é"}}, "extra_content": signature}
    assert outcome_of(chat(None, "tool_calls", tool_calls=[given])).tool_calls == (
        {
            "type": "function",
            "function": {"name": "add", "arguments": '{"a": "é"}'},
            "extra_content": signature,
        },
    )


ANY = st.recursive(
    st.sampled_from([None, True, -1, 10**400, float("nan"), 1.5, 7, "", "a\ud83d", "stop", "text"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "a"]), inner)
    ),
    max_leaves=4,
)


def places(value):
    for key, each in enumerate(value) if isinstance(value, list) else value.items():
        yield value, key
        if isinstance(each, list | dict):
            yield from places(each)


@given(ANY, st.booleans())
def test_a_reply_with_any_value_in_any_place_is_refused_or_can_be_stored(value, is_chat):
    if is_chat:
        route, call = "/chat/completions", json.loads(json.dumps(CALL)) | {"extra_content": {"a": 1}}
        body = chat([{"type": "text", "text": "4"}], reasoning="r", refusal=None, tool_calls=[call]).body
    else:
        call = {"type": "function_call", "call_id": "c", "name": "add", "arguments": "{}"}
        said = {"type": "message", "content": [{"type": "output_text", "text": "4"}]}
        route, body = (
            "/responses",
            {"status": "completed", "output": [said, call], "usage": {"input_tokens": 1}},
        )
    for parent, key in list(places(body)):
        kept, parent[key] = parent[key], value
        entry = token_bounds.added(Entry(role="model"), token_bounds.charged(body) or replies.Usage())
        counts = entry.prompt_tokens, entry.output_tokens, entry.cached_tokens, entry.written_tokens
        assert all(0 <= count <= 10**10 for count in counts)
        with suppress(CallError):
            if isinstance(outcome := replies.generated(replies.parse(body, route), 32), Generated):
                json.dumps(encoding.encode(outcome), allow_nan=False)
                (outcome.text + outcome.reasoning).encode()
        parent[key] = kept


@pytest.mark.parametrize(("words", "is_cut"), [(3200, True), (2000, False)])
def test_a_prompt_that_ollama_halved_is_too_long(words, is_cut):
    outcome = outcome_of(chat("4", prompt_tokens=2050), question("word " * words))
    assert (getattr(outcome, "code", "") == "prompt_too_long") == is_cut


def test_a_rows_own_choice_of_tool_does_not_fail_the_test_prompt():
    def handler(request):
        return error(400, "No such tool") if "tool_choice" in request.body else chat("a")

    choice = {"tool_choice": {"type": "function", "function": {"name": "gone"}}}
    with ScriptedEndpoint(handler) as server:
        assert ask(server, question("q", tools=(PROBE_TOOL,), body=choice))[0].code == "request_rejected"


def test_a_requests_own_headers_are_sent_and_never_shown():
    with ScriptedEndpoint(lambda r: error(400, r.headers["X-Key"]) if r.text == "q" else chat("a")) as server:
        [outcome] = ask(server, question("q", headers={"X-Key": "a-long-secret"}))
    assert outcome.message == "HTTP 400: ***"


def test_a_servers_own_sampling_is_turned_off_unless_it_is_asked_for():
    with ScriptedEndpoint(lambda _: chat("a")) as server:
        ask(server, question("q", temperature=1.0, min_p=0.1), engineArgs={"presence_penalty": 1})
    wanted = {
        "top_k": -1,
        "min_p": 0.1,
        "repetition_penalty": 1,
        "presence_penalty": 1,
        "frequency_penalty": 0,
    }
    assert {name: server.requests[0].body[name] for name in wanted} == wanted


@pytest.mark.parametrize(
    ("message", "warns"), [("Unknown parameter: 'top_k'", False), ("top_k must be > 0", True)]
)
def test_a_server_that_knows_a_setting_and_will_not_turn_it_off_is_recorded(message, warns):
    with ScriptedEndpoint(lambda r: error(400, message) if "top_k" in r.body else chat("a")) as server:
        [outcome] = ask(server, question("q", temperature=1.0))
    assert (bool(outcome.changes), server.requests[-1].body["repetition_penalty"]) == (warns, 1)


@pytest.mark.parametrize("fault", [error(503, "Loading model"), Reply(b"Bad Gateway", 502), DROP])
@pytest.mark.parametrize(("start", "length"), [(0, 150), (10, 60), (10, 150)])
def test_no_row_is_lost_to_an_outage(fault, start, length):
    calls = itertools.count()
    with ScriptedEndpoint(
        lambda r: fault if start <= next(calls) < start + length else chat(r.text)
    ) as server:
        outcomes = ask(server, *(question(str(n)) for n in range(24)), endpoint={"maxRetries": 1})
    assert [getattr(each, "text", each) for each in outcomes] == [str(n) for n in range(24)]


@pytest.mark.parametrize(
    "fault", [error(500), Reply(b"Down", 521), error(529), Reply(b"", 530), error(400, "Model is unloaded.")]
)
def test_an_outage_is_waited_out_whatever_its_status_and_changes_no_setting(fault):
    probes = []

    def handler(request):
        probes.extend([request] * (request.text == "Say hello."))
        return fault if len(server.requests) > 5 and len(probes) < 20 else chat(request.text)

    with ScriptedEndpoint(handler) as server:
        settings = {"maxRetries": 1, "concurrency": 1}
        outcomes = ask(server, *(question(str(n)) for n in range(12)), endpoint=settings)
    assert [getattr(each, "text", each) for each in outcomes] == [str(n) for n in range(12)]
    assert all(each.body["repetition_penalty"] == 1 for each in server.requests)


def test_a_server_that_comes_to_reject_everything_in_changing_words_stops_the_run():
    calls = itertools.count()
    with (
        ScriptedEndpoint(lambda _: chat("a") if (n := next(calls)) < 5 else error(400, f"No: {n}")) as server,
        pytest.raises(Unavailable, match=r"HTTP 400.*waitSeconds"),
    ):
        ask(server, *(question(str(n)) for n in range(20)), endpoint={"waitSeconds": 0, "concurrency": 1})


@pytest.mark.parametrize("api", ["auto", "responses"])
def test_the_chosen_tool_has_the_name_that_it_is_sent_under_in_the_test_prompt_too(api):
    tool = {"type": "function", "function": {"name": "weather_get", "parameters": {"type": "object"}}}
    choice = {"tool_choice": {"type": "function", "function": {"name": "weather.get"}}}
    fine = chat("a") if api == "auto" else response([])
    with ScriptedEndpoint(lambda r: error(400) if r.text == "q" else fine) as server:
        ask(server, question("q", tools=(tool,)), endpoint={"api": api}, engineArgs=choice)
    chosen = [each.body["tool_choice"] for each in server.requests]
    assert [each.get("function", each)["name"] for each in chosen] == ["weather_get", "evalrun_probe"]


def test_a_server_that_does_not_listen_yet_is_waited_for(caplog, monkeypatch):
    monkeypatch.setattr(ScriptedEndpoint, "server_activate", lambda _: None)
    caplog.set_level(logging.INFO)
    with ScriptedEndpoint(lambda _: chat("a")) as server:
        refusals, patience = itertools.count(), retry.Outages._patience

        def listen_at_last(self, refusal):
            if next(refusals) == 20:
                server.socket.listen()
            return patience(self, refusal)

        monkeypatch.setattr(retry.Outages, "_patience", listen_at_last)
        assert ask(server, question("q"))[0].text == "a"
    assert "Waiting up to 120 s" in caplog.text


def test_the_wait_has_an_end():
    with (
        ScriptedEndpoint(lambda _: error(503, "Loading")) as server,
        pytest.raises(Unavailable, match="waitSec"),
    ):
        ask(server, question("q"), endpoint={"waitSeconds": 0})


def test_a_request_that_brings_the_server_down_each_time_fails_in_the_end():
    is_down = threading.Event()

    def handler(request):
        if request.text == "poison":
            is_down.set()
        elif not is_down.is_set():
            return chat("a")
        else:
            is_down.clear()
        return error(503)

    with ScriptedEndpoint(handler) as server:
        assert ask(server, question("poison"), endpoint={"maxRetries": 0})[0].code == "endpoint_error"

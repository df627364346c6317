"""The Responses API, reasoning models, and the scripted server against the openai package's types."""

import re
from pathlib import Path

import openai.types.shared.chat_model
import pytest

from evalrun.core.errors import InvalidInput
from evalrun.core.requests import Generated
from evalrun.core.tool_calls import PROBE_TOOL
from tests.support import needs, openai_types
from tests.support.endpoint import Reply, ScriptedEndpoint, chat, completion, echo, response
from tests.support.openai import ask, question
from tests.support.reasoning_model import OUT_OF_TOKENS, called, reasoning_model, said, thought

RESPONSES = {"api": "responses"}
CALL = {"id": "call_1", "type": "function", "function": {"name": "add", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("route", "reply"),
    [
        ("/chat/completions", chat("a")),
        ("/chat/completions", chat(None, "tool_calls", tool_calls=[CALL])),
        ("/completions", completion("a", "length")),
        ("/completions", echo(["a", "b"], [0, -1.0])),
        ("/responses", response([thought(), said("a"), called("add", "{}")])),
        ("/responses", response([], "max_output_tokens")),
    ],
)
def test_the_scripted_replies_are_of_openais_types(route, reply):
    openai_types.check_reply(route, reply.body)


@pytest.mark.parametrize(
    "fields",
    [
        {"max_tokens": 1},
        {"tools": [PROBE_TOOL]},
        {"input": [{"role": "user", "content": [{"type": "text", "text": "q"}]}]},
        {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": {"url": "data:"}}]}]},
    ],
)
def test_the_check_of_requests_refuses_what_only_chat_takes(fields):
    with pytest.raises(AssertionError):
        openai_types.check_request("/responses", {"model": "m", "input": "q", **fields})


def test_docs_and_examples_name_no_model_that_openai_has_deprecated():
    current, _, notes = (
        Path(openai.types.shared.chat_model.__file__).read_text().partition("Deprecated values")
    )
    files = [*needs.ROOT.glob("docs/**/*.md"), *needs.ROOT.glob("examples/*.yaml"), needs.ROOT / "README.md"]
    names = {name for file in files for name in re.findall(r"name: (gpt-[0-9][\w.-]*)", file.read_text())}
    assert names
    assert [name for name in names if f'"{name}"' in notes or f'"{name}"' not in current] == []


def test_only_requests_with_tools_go_to_responses_where_chat_refuses_them():
    def answer(request):
        return [thought(), called("add", '{"a": 1}')] if "tools" in request.body else "plain"

    with ScriptedEndpoint(reasoning_model(answer)) as server:
        tools, plain = ask(server, question("tools", tools=(PROBE_TOOL,)), question("plain"))
    assert (tools.tool_calls[0]["function"], plain.text) == (
        {"name": "add", "arguments": '{"a": 1}'},
        "plain",
    )
    assert (tools.finish, tools.prompt_tokens, tools.output_tokens, tools.reasoning) == (
        "stop",
        10,
        13,
        "Hm.",
    )
    routes = {request.text: request.path for request in server.requests}
    assert (routes["tools"], routes["plain"]) == ("/v1/responses", "/v1/chat/completions")


def test_a_model_without_chat_is_asked_on_responses_unless_the_manifest_forbids_it():
    with ScriptedEndpoint(reasoning_model(lambda request: request.text, has_chat=False)) as server:
        assert [each.text for each in ask(server, *map(question, "abcdefghijkl"))] == list("abcdefghijkl")
        with pytest.raises(InvalidInput, match=r"only supported in v1/responses.*endpoint\.api"):
            ask(server, question("q"), endpoint={"api": "chat"})


def test_a_conversation_is_translated_with_its_images_tools_and_reasoning():
    first = [
        thought("abc"),
        said("Let me see.", "commentary"),
        called("add", "{}"),
        called("add", "{}", "call_2"),
    ]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
    turns = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "q"}, image]},
    ]
    schema = {"name": "s", "schema": {"type": "object"}}
    body = {
        "tool_choice": {"type": "function", "function": {"name": "add"}},
        "response_format": {"type": "json_schema", "json_schema": schema},
    }

    def asked(server):
        request = question("", tools=({"type": "function", "function": {"name": "add"}},), body=body)
        request.prompt[:] = turns
        return ask(server, request, endpoint=RESPONSES, engineArgs={"reasoning_effort": "low"})[0]

    with ScriptedEndpoint(reasoning_model(lambda _: first)) as server:
        reply = asked(server)
        turns.append({"role": "assistant", "content": reply.text, "tool_calls": list(reply.tool_calls)})
        turns += [{"role": "tool", "tool_call_id": call["id"], "content": "3"} for call in reply.tool_calls]
        asked(server)
    parts = [
        {"type": "input_text", "text": "q"},
        {"type": "input_image", "image_url": "data:image/png;base64,AA", "detail": "auto"},
    ]
    calls = "call_1", "call_2"
    assert server.requests[-1].body == {
        "model": "m",
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 32,
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_schema", **schema}},
        "tools": [{"type": "function", "name": "add", "parameters": None, "strict": False}],
        "tool_choice": {"type": "function", "name": "add"},
        "input": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": parts},
            thought("abc"),
            {"role": "assistant", "content": "Let me see.", "phase": "commentary"},
            *({"type": "function_call", "call_id": id_, "name": "add", "arguments": "{}"} for id_ in calls),
            *({"type": "function_call_output", "call_id": id_, "output": "3"} for id_ in calls),
        ],
    }


def with_status(status, **fields):
    return Reply(response([said("4")]).body | {"status": status, **fields})


@pytest.mark.parametrize(
    ("reply", "wanted"),
    [
        (response([said("Maybe 3.", "commentary"), said("4")]), ("4", "stop")),
        (response([said("4")], "max_output_tokens"), ("4", "length")),
        (response([called("add", "{") | {"status": "incomplete"}]), ("", "length")),
        (response([said("4")], "content_filter"), ("4", "refusal")),
        (response([said("") | {"content": [{"type": "refusal", "refusal": "No."}]}]), ("No.", "refusal")),
        (OUT_OF_TOKENS, ("", "length")),
        (response([said("4")], "steered"), "unknown_ending"),
        (with_status("incomplete"), "unknown_ending"),
        (with_status("cancelled"), "unknown_ending"),
        (with_status("queued"), "unknown_ending"),
        (with_status(None), "endpoint_error"),
        (with_status("failed", error={"code": "server_error", "message": "Oops"}), "endpoint_error"),
        (with_status("failed", error={"code": "invalid_image", "message": "Bad"}), "request_rejected"),
    ],
)
def test_only_a_completed_response_is_an_answer(reply, wanted):
    with ScriptedEndpoint(lambda r: reply if r.text == "q" else response([said("Hello")])) as server:
        [outcome] = ask(server, question("q"), endpoint=RESPONSES | {"maxRetries": 0})
    assert ((outcome.text, outcome.finish) if isinstance(outcome, Generated) else outcome.code) == wanted


def test_a_limit_that_responses_does_not_take_is_raised_and_said():
    with ScriptedEndpoint(reasoning_model(lambda _: "A")) as server:
        [outcome] = ask(server, question("q", 1), endpoint=RESPONSES)
    assert (outcome.text, "16 tokens" in outcome.changes[-1]) == ("A", True)


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_hidden_reasoning_gets_the_spare_budget_but_never_more_than_a_chosen_limit(api):
    asked = [question(str(n), 256, spare_thinking_tokens=4000) for n in range(30)]
    with ScriptedEndpoint(reasoning_model(lambda _: "4", thinking_tokens=300)) as server:
        *spared, chosen = ask(server, *asked, question("q", 256), endpoint={"api": api, "concurrency": 2})
    assert {(each.text, "thinkingTokens" in each.changes[-1]) for each in spared} == {("4", True)}
    assert (chosen.text, chosen.finish) == ("", "length")
    last = [request.body for request in server.requests if request.text == "29"]
    assert [body.get("max_completion_tokens") or body["max_output_tokens"] for body in last] == [4256]


def test_a_model_that_does_not_think_gets_no_more_tokens():
    with ScriptedEndpoint(lambda r: chat("and so", "length") if r.text == "q" else chat("Hello")) as server:
        [outcome] = ask(server, question("q", 256, spare_thinking_tokens=4000))
    assert outcome.finish == "length"
    assert [each.body["max_tokens"] for each in server.requests if each.text == "q"] == [256]


def test_an_error_for_a_used_up_limit_is_a_cut_off_reply_and_a_passed_probe():
    with ScriptedEndpoint(lambda r: Reply(b"", 500) if r.text == "broken" else OUT_OF_TOKENS) as server:
        assert ask(server, question("broken"), endpoint={"maxRetries": 0})[0].code == "endpoint_error"
        assert ask(server, question("q")) == [Generated("", "length", output_tokens=32)]

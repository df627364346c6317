"""What the openai engine sends, and how it reads the replies of different servers."""

import ssl
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalrun.core.errors import InvalidInput
from evalrun.core.requests import Generated, GenerationRequest, Likelihood, LikelihoodRequest, RollingRequest
from evalrun.engines.openai import check_likelihoods, replies
from evalrun.engines.openai.engine import OpenAIEngine
from evalrun.engines.openai.replies import Echo
from tests.support.endpoint import Reply, ScriptedEndpoint, chat, completion, echo, error
from tests.support.openai import ask, config, question


def sent(request, reply=None, path=None, endpoint=None, **settings):
    with ScriptedEndpoint(lambda _: reply or chat("a")) as server:
        url = {"url": server.origin + path} if path else {}
        ask(server, request, endpoint=url | (endpoint or {}), **settings)
    (received,) = server.requests
    return received


def outcome_of(request, reply, **settings):
    with ScriptedEndpoint(lambda _: reply) as server:
        return ask(server, request, **settings)[0]


def test_messages_go_to_chat_with_every_sampling_setting_and_the_extra_fields():
    request = question("q", temperature=0.5, top_p=0.9, stop=("\n",))
    received = sent(request, engineArgs={"top_k": 20}, chatTemplateArgs={"enable_thinking": False})
    assert received.path == "/v1/chat/completions"
    assert received.body == {
        "model": "m",
        "messages": [{"role": "user", "content": "q"}],
        "max_tokens": 32,
        "temperature": 0.5,
        "top_p": 0.9,
        "seed": request.stream_seed(),
        "top_k": 20,
        "min_p": 0,
        **{"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0},
        "skip_special_tokens": False,
        "chat_template_kwargs": {"enable_thinking": False},
    }


@pytest.mark.parametrize(("templated", "special"), [(True, False), (False, None)])
def test_text_goes_to_completions_and_a_templated_one_gets_no_second_bos(templated, special):
    received = sent(GenerationRequest("<s>q", 8, templated=templated), completion("a"))
    assert (received.path, received.body.get("add_special_tokens")) == ("/v1/completions", special)


@pytest.mark.parametrize(
    ("path", "key", "wanted", "headers"),
    [
        ("/v1/", None, "/v1/chat/completions", (None, None)),
        ("/v1/chat/completions", "k\n", "/v1/chat/completions", ("Bearer k", None)),
        ("/openai/v1", "k", "/openai/v1/chat/completions", ("Bearer k", None)),
        (
            "/openai/deployments/d?api-version=2024-10-21",
            "k",
            "/openai/deployments/d/chat/completions?api-version=2024-10-21",
            (None, "k"),
        ),
    ],
)
def test_the_url_decides_the_route_and_the_header_for_the_key(path, key, wanted, headers):
    received = sent(question("q"), path=path, api_key=key)
    assert received.path == wanted
    assert (received.headers["Authorization"], received.headers["api-key"]) == headers


def test_extra_headers_are_sent_and_replace_ours(monkeypatch):
    monkeypatch.setenv("GATEWAY_AUTH", "Basic abc")
    endpoint = {"headers": {"X-Team": "evals"}, "headersFromEnv": {"Authorization": "GATEWAY_AUTH"}}
    headers = sent(question("q"), endpoint=endpoint, api_key="k").headers
    assert (headers["X-Team"], headers.get_all("Authorization")) == ("evals", ["Basic abc"])


def test_the_proxy_of_the_environment_is_used(monkeypatch):
    with (
        ScriptedEndpoint(lambda _: chat("direct")) as server,
        ScriptedEndpoint(lambda _: chat("via")) as proxy,
    ):
        monkeypatch.setenv("http_proxy", proxy.origin)
        monkeypatch.setenv("no_proxy", "")
        assert ask(server, question("q"))[0].text == "via"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert ask(server, question("q"))[0].text == "direct"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"endpoint": {"headersFromEnv": {"X-Key": "NOT_SET_ANYWHERE"}}}, "NOT_SET_ANYWHERE"),
        ({"endpoint": {"headers": {"X-Team": "a\r\nX-Admin: 1"}}}, "line break"),
        ({"endpoint": {"headers": {"X Team": "a"}}}, "X Team"),
        ({"endpoint": {"caBundle": "-----BEGIN CERTIFICATE-----\nnot one"}}, "caBundle"),
        ({"engineArgs": {"stream": True, "temperature": 1}}, "stream, temperature"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_request(settings, message):
    with ScriptedEndpoint(lambda _: chat("a")) as server, pytest.raises(InvalidInput, match=message):
        OpenAIEngine(config(server.url, **settings))


def test_a_private_ca_is_trusted_only_when_given(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 2"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ScriptedEndpoint(lambda _: chat("a"), tls) as server:
        assert ask(server, question("q"), endpoint={"caBundle": certificate.read_text()})[0].text == "a"
        with pytest.raises(InvalidInput, match="caBundle"):
            ask(server, question("q"))


def test_a_reasoning_model_gets_what_it_accepts_and_each_loss_is_logged_once(caplog):
    caplog.set_level("INFO")

    def handler(request):
        if "max_tokens" in request.body:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        for name in ("temperature", "top_p", "stop", "n"):
            if name in request.body:
                return error(
                    400, "Only the default value is supported.", code="unsupported_value", param=name
                )
        return chat(f"{request.body['max_completion_tokens']} END more")

    with ScriptedEndpoint(handler) as server:
        outcomes = ask(
            server, *(question(str(n), stop=(" END",)) for n in range(9)), endpoint={"maxRetries": 0}
        )
    assert {outcome.text for outcome in outcomes} == {"32"}
    [changes] = {outcome.changes for outcome in outcomes}
    assert [change.split(",")[0] for change in changes] == [
        "the endpoint refused temperature",
        "the endpoint refused top_p",
    ]
    assert caplog.messages == [f"m: {change}" for change in changes]


@pytest.mark.parametrize(
    ("reply", "wanted"),
    [
        (chat("9", reasoning="a\n\nb"), Generated("9", "stop", "a\n\nb", 10, 5)),
        (chat("\n\n9\n\nmore", reasoning_content="r"), Generated("9", "stop", "r", 10, 5)),
        (chat(None, "length", reasoning="but wait"), Generated("", "length", "but wait", 10, 5)),
        (
            chat("<think>a\n\nb</think>9\n\nc", "length"),
            Generated("<think>a\n\nb</think>9", "stop", "", 10, 5),
        ),
        (chat("a\n\nb</think>9"), Generated("a\n\nb</think>9", "stop", "", 10, 5)),
        (chat(None, refusal="I cannot."), Generated("I cannot.", "refusal", "", 10, 5)),
        (chat(None, "content_filter"), Generated("", "refusal", "", 10, 5)),
        (chat(""), Generated("", "stop", "", 10, 5)),
        (
            chat([{"type": "thinking", "thinking": [{"text": "r"}]}, {"type": "text", "text": "9"}]),
            Generated("9", "stop", "r", 10, 5),
        ),
        (Reply({"choices": [{"message": {"content": "9"}, "finish_reason": "stop"}]}), Generated("9")),
    ],
)
def test_a_chat_reply_is_read_with_its_thinking_and_its_ending(reply, wanted):
    assert outcome_of(question("q", stop=("\n\n",)), reply) == wanted


@pytest.mark.parametrize(
    ("prompt", "text"), [("q", "<think>six\n\nthree</think>9"), ("<think>\n", "a\n\nb</think>9")]
)
def test_a_stop_text_does_not_end_the_thinking_of_a_text_completion(prompt, text):
    with ScriptedEndpoint(
        lambda r: completion(text.split("\n\n")[0] if "stop" in r.body else text)
    ) as server:
        assert ask(server, GenerationRequest(prompt, 32, stop=("\n\n",)))[0].text == text


def test_stop_texts_past_the_servers_four_are_applied_here():
    request = GenerationRequest("q", 32, stop=tuple("ABCDE"))
    assert sent(request, completion("x")).body["stop"] == list("ABCD")
    assert outcome_of(request, completion("xEy")).text == "x"


def test_a_token_budget_needs_token_counts():
    with pytest.raises(InvalidInput, match="tokenBudget"):
        outcome_of(question("q"), Reply({"choices": [{"text": "a"}]}), endpoint={"tokenBudget": 5})


def test_a_prompt_past_max_model_len_is_too_long():
    assert outcome_of(question("q"), chat("a", prompt_tokens=65), maxModelLen=64).code == "prompt_too_long"


@pytest.mark.parametrize(
    ("context", "continuation", "tokens", "scored"),
    [
        ("Rain", " fell.", ["<s>", "Rain", " fell", "."], 2),
        ("Open the note", "book", ["Open", " the", " notebook"], 1),
        ("Answer:\n", "oak", ["Answer", ":", "\n", "oak"], 2),
        ("雨", "雪", ["", "雨", "", "", "雪"], 3),
    ],
)
def test_the_tokens_that_hold_the_continuation_are_summed(context, continuation, tokens, scored):
    values = [None, -1.0, -2.0, -4.0, -8.0][: len(tokens)]
    outcome = outcome_of(LikelihoodRequest(context, continuation), echo(tokens, values))
    assert outcome == Likelihood(sum(values[-scored:]), scored, len(tokens))


@pytest.mark.parametrize(
    ("tops", "is_greedy"),
    [
        ([None, {" was": -0.5, " is": -1}, {" a": -2}, {" cat": -4}], True),
        ([None, {" is": -1}, {" a": -2, " the": -1}, {" cat": -4}], False),
        ([None, {" is": -1}, {" a": -2}, {" dog": -3}], False),
        ([None, {" is": -1}, None, {" cat": -4}], None),
        ([None, {" is": -1}, {}, {" cat": None}], None),
        ([None, *[[{"token": " a", "logprob": -2}]] * 3], None),
        ([{" cat": -4}], None),
        (None, None),
    ],
)
def test_a_continuation_is_known_to_be_greedy_only_from_top_logprobs(tops, is_greedy):
    reply = echo(["It", " is", " a", " cat"], [None, -1, -2, -4])
    reply.body["choices"][0]["logprobs"]["top_logprobs"] = tops
    assert outcome_of(LikelihoodRequest("It is", " a cat"), reply) == Likelihood(-6, 2, 4, (), is_greedy)


@given(st.lists(st.text("ab é\n", min_size=1), min_size=2), st.data())
def test_the_join_is_found_wherever_it_falls(tokens, data):
    owners = [index for index, token in enumerate(tokens) for _ in token]
    join = data.draw(st.integers(0, len(owners) - 1))
    assert replies.start_by_text(Echo(tokens, []), "".join(tokens)[join:]) == owners[join]


def test_tokens_that_do_not_spell_the_text_are_matched_against_the_context_alone():
    replies = {
        "It is": echo(["It", "is"], [None, -1.0]),
        "It is a cat": echo(["It", "is", "a", "cat"], [None, -1.0, -2.0, -4.0]),
    }
    with ScriptedEndpoint(lambda request: replies[request.text]) as server:
        assert ask(server, LikelihoodRequest("It is", " a cat")) == [Likelihood(-6.0, 2, 4)]


def test_a_server_that_must_generate_a_token_does_not_get_it_scored():
    def handler(request):
        if request.body["max_tokens"] == 0:
            return error(400, "max_tokens must be at least 1")
        return echo(["a", " b", " extra"], [None, -1.0, -2.0], prompt_tokens=2)

    with ScriptedEndpoint(handler) as server:
        assert ask(server, LikelihoodRequest("a", " b")) == [Likelihood(-1.0, 1, 2)]


@pytest.mark.parametrize("value", [float("nan"), float("-inf"), -9999.0])
def test_a_log_probability_that_is_no_number_fails_its_row(value):
    assert outcome_of(LikelihoodRequest("a", " b"), echo(["a", " b"], [None, value])).code == "non_finite"


def test_empty_texts_are_never_sent():
    with ScriptedEndpoint(lambda _: completion("a")) as server:
        outcomes = ask(server, GenerationRequest("", 8), LikelihoodRequest("a", ""), RollingRequest(""))
    assert [outcome.code for outcome in outcomes] == ["empty_prompt", "empty_continuation", "empty_text"]
    assert not server.requests


def test_perplexity_records_when_it_leaves_out_the_first_token():
    assert outcome_of(RollingRequest("a b"), echo(["<s>", "a", " b"], [None, -1, -2])) == Likelihood(-3, 2, 3)
    outcome = outcome_of(RollingRequest("a b"), echo(["a", " b"], [None, -2]))
    assert (outcome.logprob, outcome.tokens, "first token" in outcome.changes[0]) == (-2, 1, True)


def test_a_text_past_the_window_names_the_engines_that_can_roll():
    too_long = error(400, "This model's maximum context length is 8 tokens.")
    with ScriptedEndpoint(lambda r: too_long if r.text == "long" else echo(["a", "b"], [None, -1])) as server:
        (outcome,) = ask(server, RollingRequest("long"))
    assert (outcome.code, "vllm or torch" in outcome.message) == ("prompt_too_long", True)


@pytest.mark.parametrize(("rolling", "code"), [(False, "ll_unavailable"), (True, "ppl_unavailable")])
@pytest.mark.parametrize(
    "reply",
    [
        error(400, "Setting 'echo' and 'logprobs' at the same time is not supported for this model."),
        error(404, "This is a chat model and not supported in the v1/completions endpoint."),
        completion(""),
        echo([" generated"], [-0.5], prompt_tokens=9),
    ],
)
def test_an_endpoint_without_likelihoods_is_found_out_by_the_probe(reply, rolling, code):
    with ScriptedEndpoint(lambda _: reply) as server, pytest.raises(InvalidInput, match=code) as raised:
        check_likelihoods(config(server.url), rolling)
    assert raised.value.reason == "LikelihoodUnavailable"


def test_the_probe_is_one_request_and_tells_a_wrong_model_from_missing_likelihoods():
    with ScriptedEndpoint(lambda r: echo([r.text[:3], r.text[3:]], [None, -1])) as server:
        check_likelihoods(config(server.url), rolling=False)
        assert len(server.requests) == 1
        server.handler = lambda _: error(404, "The model `m` does not exist.")
        with pytest.raises(InvalidInput, match="has no model m"):
            check_likelihoods(config(server.url), rolling=False)

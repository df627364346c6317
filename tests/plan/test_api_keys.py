"""A key goes only to the server that it was given for."""

import os

import pytest

from evalrun.core.errors import InvalidInput
from evalrun.plan import api_keys
from evalrun_api.model import Model
from tests.support.endpoint import ScriptedEndpoint, chat
from tests.support.runs import served

OPENAI, A, B = "https://api.openai.com/v1", "https://a.example/v1", "https://b.example/v1"
PLAIN = "http://vllm.evals.svc:8000/v1"
KEY = {"OPENAI_API_KEY": "general"}


@pytest.fixture(autouse=True)
def _no_keys(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "EVALRUN_JUDGE_"))]:
        monkeypatch.delenv(name)


def at(url, secret=None):
    ref = {"apiKeySecretRef": {"name": secret, "key": "token"}} if secret else {}
    return Model.model_validate({"name": "m", "endpoint": {"url": url, **ref}})


@pytest.mark.parametrize(
    ("variables", "model", "judge", "keys"),
    [
        (KEY, at(OPENAI), at(A), ("general", None)),
        (KEY, at(A), at(B), (None, None)),
        (KEY, at(A, "a"), at(OPENAI, "openai"), (None, "general")),
        (KEY, at(A, "a"), at(B), ("general", None)),
        (KEY, at(A, "a"), at(B, "b"), ("general", None)),
        (KEY, at(A, "a"), at(B, "a"), ("general", "general")),
        (KEY, at(A, "a"), at("https://A.example:443/other"), ("general", "general")),
        (KEY, at(A), at(B, "b"), (None, "general")),
        (KEY, at(PLAIN, "a"), at("http://api.openai.com/v1"), (None, None)),
        (KEY, at("https://api.openai.com.example/v1"), at(OPENAI), (None, "general")),
        ({"OPENAI_API_KEY": "sk-proj-1"}, at(A, "a"), at(B), (None, None)),
        (KEY | {"OPENAI_BASE_URL": PLAIN}, at(PLAIN), at(OPENAI, "openai"), ("general", None)),
        (KEY | {"EVALRUN_JUDGE_API_KEY": "own"}, at(A, "a"), at(OPENAI), ("general", "own")),
        (KEY | {"EVALRUN_SECRET_MY_A__TOKEN": "own\n"}, at(PLAIN, "my-a"), at(B, "b"), ("own", "general")),
    ],
)
def test_who_gets_which_key(monkeypatch, variables, model, judge, keys):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (api_keys.of_model(model, judge), api_keys.of_judge(judge, model)) == keys


def test_a_fleet_with_several_secrets_needs_a_variable_for_each(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "general")
    runs = [(at(A, "a"), None), (at(B, "b"), None)]
    with pytest.raises(InvalidInput, match="Set EVALRUN_SECRET_A__TOKEN, EVALRUN_SECRET_B__TOKEN"):
        api_keys.check_apart(runs)
    monkeypatch.setenv("EVALRUN_SECRET_B__TOKEN", "own")
    api_keys.check_apart(runs)


@pytest.mark.parametrize("variable", ["EVALRUN_SECRET_MY_LLM__TOKEN", "OPENAI_API_KEY"])
def test_a_fleets_secrets_that_share_a_variable_are_refused(monkeypatch, variable):
    monkeypatch.setenv(variable, "key")
    api_keys.check_apart([(at(A, "my-llm"), None), (at(A, "my-llm"), None)])
    with pytest.raises(InvalidInput, match=r"both my-llm/token and my\.llm/token"):
        api_keys.check_apart([(at(A, "my-llm"), None), (at(B, "my.llm"), None)])


def test_a_runs_secrets_that_share_a_variable_are_refused_but_not_on_a_cluster(monkeypatch):
    model, judge = at(A, "my-llm"), at(B, "my.llm")
    monkeypatch.setenv("OPENAI_API_KEY", "model's")
    monkeypatch.setenv("EVALRUN_JUDGE_API_KEY", "judge's")
    assert (api_keys.of_model(model, judge), api_keys.of_judge(judge, model)) == ("model's", "judge's")
    monkeypatch.setenv("EVALRUN_SECRET_MY_LLM__TOKEN", "key")
    for key_of, models in ((api_keys.of_model, (model, judge)), (api_keys.of_judge, (judge, model))):
        with pytest.raises(InvalidInput, match="would stand for both"):
            key_of(*models)


def test_a_judge_on_another_server_never_sees_the_models_key(bench, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "planted")
    with (
        ScriptedEndpoint(lambda _: chat("gold")) as model,
        ScriptedEndpoint(lambda _: chat('{"judgement_result": true}')) as judge,
    ):
        evaluator = bench.evaluator("key2_qa", [{"question": "q", "target": "gold"}], useSemanticJudge=True)
        secret = {"apiKeySecretRef": {"name": "model", "key": "token"}}
        bench.run(evaluator, model=served(model, secret), judge=served(judge))
    sent = [{request.headers["Authorization"] for request in each.requests} for each in (model, judge)]
    assert sent == [{"Bearer planted"}, {None}]

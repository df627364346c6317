"""Scripts in the loop, with an engine that echoes and environments that only take notes."""

import json
from contextlib import closing
from itertools import chain

import pytest

from evalrun.cache import encoding
from evalrun.conversations.loop import Loop
from evalrun.conversations.scripts import ScriptDriver, Workspace, ask
from evalrun.conversations.store import TurnStore
from evalrun.core.requests import ConversationRequest, Episode, Failure, Generated, GenerationRequest
from evalrun.engines.base import stream
from evalrun.evaluators.builtin.data_analysis import agent
from evalrun.sandbox.protocol import ExecutionResult, ResourceLimits


class Echo:
    version, computed_tokens = "echo", 0

    def __init__(self, fails_on=None):
        self.prompts, self._queue, self._fails_on = [], [], fails_on

    def room(self):
        return 8

    def submit(self, requests):
        self._queue += requests
        self.prompts += [request.prompt for _, request in requests]

    def step(self):
        queue, self._queue = self._queue, []
        lost = Failure("server_error", "lost")
        return [(key, lost if r.prompt == self._fails_on else Generated(f"{r.prompt}!")) for key, r in queue]


class Notes:
    """Both a provider and its environments."""

    def __init__(self, ending="completed"):
        self.calls, self._ending = [], ending

    def open(self, files, limits):
        self.calls.append("open")
        return self

    def run(self, command):
        self.calls.append(command)
        return ExecutionResult(self._ending, command.upper())

    def close(self):
        self.calls.append("close")


def two_turns(request):
    workspace = Workspace({}, ResourceLimits(1, 1))
    first = yield from ask(GenerationRequest("a", 8), json.loads(request.script).get("role"))
    if isinstance(first, Failure):
        return first
    ran = yield from workspace.run(first.text)
    last = yield from ask(GenerationRequest(ran.output, 8))
    return last if isinstance(last, Failure) else Episode(last.text, ending="answered")


def hold(model, provider, store=None, script="{}"):
    driver, store = ScriptDriver("topic", two_turns, provider), store or TurnStore()
    with closing(Loop("model", lambda _: driver, lambda _: store)) as loop:
        loop.attach(model)
        request = ConversationRequest([], 8, driver="two", script=script)
        [(_, outcome)] = chain.from_iterable(stream(loop, [("key", request)]))
    return outcome


def test_a_conversation_that_failed_goes_on_from_its_stored_turns():
    store, model, provider = TurnStore(), Echo(), Notes()
    assert hold(Echo(fails_on="A!"), Notes(), store) == Failure("server_error", "lost")

    assert hold(model, provider, store).text == "A!!"
    assert (model.prompts, provider.calls) == (["A!"], ["open", "a!", "close", "close"])


def test_no_model_is_told_of_an_environments_fault():
    model = Echo()
    assert hold(model, Notes("fault")).code == "sandbox_failed"
    assert model.prompts == ["a"]


@pytest.mark.parametrize(("role", "prompts"), [("model", ["a", "A!"]), ("user", [])])
def test_a_model_answers_only_for_its_own_role(role, prompts):
    model = Echo()
    outcome = hold(model, Notes(), script=json.dumps({"role": role}))
    assert (model.prompts, isinstance(outcome, Failure)) == (prompts, not prompts)


@pytest.mark.parametrize("confined", [True, False])
def test_an_earlier_plans_episode_is_a_conversation_of_the_agent(confined):
    settings = {"protocol": "text", "max_steps": 3, "file": "t.csv", "table": "ab", "step_seconds": 2.0}
    settings |= {"memory_mb": 512}
    stored = {"kind": "episodeRequest", "prompt": [], "max_tokens": 8, "stop": ["x"], "revision": 1}

    request = encoding.decode(stored | settings | {"chat_template": "", "confined": confined})

    assert (request.driver, request.stop) == (agent.driver_name(confined), ("x",))
    assert agent.Settings(**json.loads(request.script)) == agent.Settings(**settings)

"""The agent: one episode as a script, and the driver that runs its code in local environments."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from evalrun.answers import replies
from evalrun.code import local
from evalrun.conversations.driver import Driver, DriverInputs
from evalrun.conversations.scripts import ENVIRONMENTS_AT_ONCE, Script, ScriptDriver, Step, Workspace, ask
from evalrun.core import extras
from evalrun.core.requests import (
    ConversationRequest,
    Episode,
    EpisodeEnding,
    Failure,
    Generated,
    GenerationRequest,
    Message,
)
from evalrun.engines.stop_texts import opens_thinking
from evalrun.environments.local import LocalProvider
from evalrun.evaluators.builtin.data_analysis import actions, instructions
from evalrun.evaluators.builtin.data_analysis.actions import Answer, RunCode
from evalrun.models.pinning import PinnedModel
from evalrun.sandbox.protocol import ResourceLimits
from evalrun.tasks.prompts import conversation
from evalrun.tasks.prompts.conversation import turn
from evalrun.tasks.protocol import PlannedTask
from evalrun_api.evaluator import Evaluator

TOPIC = "analyses"
PRELOADED = ("evalrun.sandbox.libraries",)
RETRIES = 3
"""Of a reply that is neither code nor an answer, in a row."""
_LIBRARIES = ("pandas", "numpy", "scipy", "sklearn", "statsmodels", "matplotlib")
_MOST_EPISODES = 256


@dataclass(frozen=True)
class Settings:
    """Of one episode: its request's `script`."""

    protocol: Literal["text", "tools"]
    max_steps: int
    file: str
    table: str
    """A hash of the table's content."""
    step_seconds: float
    memory_mb: int


def table_file(content_hash: str) -> str:
    return f"{content_hash}.table"


def is_confined(evaluator: Evaluator) -> bool:
    return evaluator.code_execution.device != "unconfined"


def driver_name(confined: bool) -> str:
    return f"analysis/{instructions.REVISION}{'' if confined else '/unconfined'}"


def check(confined: bool) -> None:
    """Raises an EvalrunError where episodes cannot run on this machine."""
    extras.require("analysis", _LIBRARIES, "The agent of data_analysis")
    local.check(confined, ResourceLimits(10, 1024))


def check_local(task: PlannedTask) -> None:
    check(is_confined(task.evaluator))


def driver(task: PlannedTask, inputs: DriverInputs) -> Driver | None:
    confined, endpoint = is_confined(task.evaluator), inputs.model_spec.endpoint
    if inputs.name != driver_name(confined):
        return None
    check(confined)
    at_once = min(2 * endpoint.concurrency, _MOST_EPISODES) if endpoint else ENVIRONMENTS_AT_ONCE
    provider = LocalProvider(confined, PRELOADED)
    return ScriptDriver(TOPIC, partial(script, inputs.model), provider, inputs.file, at_once)


def script(model: PinnedModel, request: ConversationRequest) -> Script:
    return _Episode(request, model).script()


def next_turn(
    request: ConversationRequest, protocol: str, model: PinnedModel, messages: list[Message]
) -> GenerationRequest:
    tools = instructions.TOOLS if protocol == "tools" else ()
    prompt: str | list[Message] = list(messages)
    if not model.sends_messages:
        template = model.template
        prompt = template.render(messages, tools) if template else conversation.as_text(model, messages)
    return GenerationRequest(
        prompt,
        request.max_tokens,
        request.temperature,
        request.top_p,
        request.stop,
        request.seed,
        request.sample,
        request.templated,
        tools if model.sends_messages else (),
        request.thinking_tokens,
        request.decoding,
        **request.optional_sampling,
    ).with_draw(request.draw)  # the loop adds it too, but stored turns have both in their keys


class _Episode:
    def __init__(self, request: ConversationRequest, model: PinnedModel) -> None:
        assert isinstance(request.prompt, list)
        self._request, self._model = request, model
        self._settings = settings = Settings(**json.loads(request.script))
        limits = ResourceLimits(settings.step_seconds, settings.memory_mb)
        self._workspace = Workspace({settings.file: table_file(settings.table)}, limits)
        self._messages = list(request.prompt)
        self._trajectory = list(request.prompt)
        self._turns: list[Generated] = []
        self._steps = self._misses = 0

    def script(self) -> Script:
        while self._misses <= RETRIES:
            asked = next_turn(self._request, self._settings.protocol, self._model, self._messages)
            outcome = yield from ask(asked)
            if isinstance(outcome, Failure):
                # A task that never fitted is not the model's failure.
                is_full = outcome.code == "prompt_too_long" and self._turns
                return self._ended("context_full", "length") if is_full else outcome
            reply = self._record(asked, outcome)
            if outcome.finish == "refusal":
                return self._ended("refused", "refusal")
            match self._action(reply.said, outcome):
                case Answer(text):
                    return self._ended("answered", outcome.finish, text)
                case RunCode() if self._steps >= self._settings.max_steps:
                    return self._ended("step_limit", "length")
                case RunCode() as action:
                    yield from self._run_code(action, outcome.tool_calls)
                case None:
                    self._remind(reply)
        return self._ended("malformed", self._turns[-1].finish)

    def _record(self, asked: GenerationRequest, generated: Generated) -> replies.Reply:
        self._turns.append(generated)
        extras = {"reasoning": generated.reasoning, "tool_calls": list(generated.tool_calls)}
        self._trajectory.append(turn("assistant", generated.text) | {k: v for k, v in extras.items() if v})
        return replies.read(generated, isinstance(asked.prompt, str) and opens_thinking(asked.prompt))

    def _action(self, text: str, generated: Generated) -> actions.Action:
        is_text = self._settings.protocol == "text"
        return actions.in_text(text) if is_text else actions.in_calls(text, generated.tool_calls)

    def _run_code(self, action: RunCode, received: Sequence[Message]) -> Step[None]:
        self._misses = 0
        if self._settings.protocol == "text":
            self._messages.append(turn("assistant", action.said))
            output, facts = yield from self._run(action.codes[0])
            self._tell(turn("user", f"{instructions.OBSERVATION}\n{output}"), facts)
            return
        calls = [self._call(index, code, received) for index, code in enumerate(action.codes)]
        self._messages.append(turn("assistant", action.said) | {"tool_calls": calls})
        for call, code in zip(calls, action.codes, strict=True):
            output, facts = yield from self._run(code)
            self._tell(turn("tool", output) | {"tool_call_id": call["id"]}, facts)

    def _call(self, index: int, code: str, received: Sequence[Message]) -> Message:
        """An endpoint takes arguments as JSON text, a chat template as an object. Mistral's ids have 9."""
        arguments = json.dumps({"code": code}) if self._model.sends_messages else {"code": code}
        given = received[index] if received else {}
        return given | {
            "id": given.get("id") or f"call{self._steps + index:05}",
            "type": "function",
            "function": {"name": actions.TOOL, "arguments": arguments},
        }

    def _run(self, code: str) -> Step[tuple[str, Message]]:
        if self._steps >= self._settings.max_steps:
            return instructions.NO_MORE_STEPS, {"code": code, "status": "not_run"}
        self._steps += 1
        ending, output, _ = yield from self._workspace.run(code)
        last = f"\n\n{instructions.NO_MORE_STEPS}" if self._steps == self._settings.max_steps else ""
        return (output.rstrip() or instructions.NO_OUTPUT) + last, {"code": code, "status": ending}

    def _remind(self, reply: replies.Reply) -> None:
        self._misses += 1
        if self._misses <= RETRIES:
            # Some servers refuse an empty turn.
            self._messages.append(turn("assistant", reply.said or "..."))
            reminder = instructions.REMINDERS[self._settings.protocol]
            self._tell(
                turn("user", f"{instructions.CUT_OFF} {reminder}" if reply.is_cut_off else reminder), {}
            )

    def _tell(self, message: Message, facts: Message) -> None:
        self._messages.append(message)
        self._trajectory.append(message | facts)

    def _ended(
        self, ending: EpisodeEnding, finish: Literal["stop", "length", "refusal"], answer: str = ""
    ) -> Episode:
        return Episode(answer, finish, ending=ending, trajectory=self._trajectory)

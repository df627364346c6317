"""One episode, as a generator that yields what it needs next: the model's turn, or a run of code."""

import json
from collections.abc import Generator, Sequence
from typing import Any, Literal

from evalrun.answers import replies
from evalrun.core.errors import InvalidRow
from evalrun.core.requests import (
    Episode,
    EpisodeEnding,
    EpisodeRequest,
    Failure,
    Generated,
    GenerationRequest,
    Message,
)
from evalrun.engines.stopping import opens_thinking
from evalrun.evaluators.builtin.data_analysis import actions, instructions
from evalrun.evaluators.builtin.data_analysis.actions import Answer, RunCode
from evalrun.models.pinning import PinnedModel
from evalrun.sandbox.protocol import ExecutionResult
from evalrun.tasks.prompts import conversation
from evalrun.tasks.prompts.conversation import turn

RETRIES = 3
"""Of a reply that is neither code nor an answer, in a row."""

Rollout = Generator[GenerationRequest | str, Any, Episode | Failure]
"""A request is answered with its outcome, and code with its ExecutionResult."""


def rollout(request: EpisodeRequest, model: PinnedModel) -> Rollout:
    try:
        return (yield from _Episode(request, model).rollout())
    except InvalidRow as cause:
        return Failure(cause.code, cause.message)


def next_turn(request: EpisodeRequest, model: PinnedModel, messages: list[Message]) -> GenerationRequest:
    tools = instructions.TOOLS if request.protocol == "tools" else ()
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
        draw=request.draw,
        **request.optional_sampling,
    )


class _Episode:
    def __init__(self, request: EpisodeRequest, model: PinnedModel) -> None:
        assert isinstance(request.prompt, list)
        self._request, self._model = request, model
        self._messages = list(request.prompt)
        self._trajectory = list(request.prompt)
        self._turns: list[Generated] = []
        self._steps = self._misses = 0

    def rollout(self) -> Rollout:
        while self._misses <= RETRIES:
            asked = next_turn(self._request, self._model, self._messages)
            outcome = yield asked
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
                case RunCode() if self._steps >= self._request.max_steps:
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
        is_text = self._request.protocol == "text"
        return actions.in_text(text) if is_text else actions.in_calls(text, generated.tool_calls)

    def _run_code(
        self, action: RunCode, received: Sequence[Message]
    ) -> Generator[str, ExecutionResult, None]:
        self._misses = 0
        if self._request.protocol == "text":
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

    def _run(self, code: str) -> Generator[str, ExecutionResult, tuple[str, Message]]:
        if self._steps >= self._request.max_steps:
            return instructions.NO_MORE_STEPS, {"code": code, "status": "not_run"}
        self._steps += 1
        ending, output, _ = yield code
        if ending == "fault":
            raise InvalidRow("sandbox_failed", output)
        last = f"\n\n{instructions.NO_MORE_STEPS}" if self._steps == self._request.max_steps else ""
        return (output.rstrip() or instructions.NO_OUTPUT) + last, {"code": code, "status": ending}

    def _remind(self, reply: replies.Reply) -> None:
        self._misses += 1
        if self._misses <= RETRIES:
            # Some servers refuse an empty turn.
            self._messages.append(turn("assistant", reply.said or "..."))
            reminder = instructions.REMINDERS[self._request.protocol]
            self._tell(
                turn("user", f"{instructions.CUT_OFF} {reminder}" if reply.is_cut_off else reminder), {}
            )

    def _tell(self, message: Message, facts: Message) -> None:
        self._messages.append(message)
        self._trajectory.append(message | facts)

    def _ended(
        self, ending: EpisodeEnding, finish: Literal["stop", "length", "refusal"], answer: str = ""
    ) -> Episode:
        return Episode(
            answer,
            finish,
            prompt_tokens=sum(each.prompt_tokens for each in self._turns),
            output_tokens=sum(each.output_tokens for each in self._turns),
            changes=tuple(sorted({change for each in self._turns for change in each.changes})),
            ending=ending,
            trajectory=self._trajectory,
        )

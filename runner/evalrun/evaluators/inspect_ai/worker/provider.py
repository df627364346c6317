"""Our engines as a model provider. It stands in for every other, so a task calls nothing by itself."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count
from types import SimpleNamespace
from typing import Any, Literal

from inspect_ai._util.registry import RegistryInfo, registry_add, registry_find, registry_info
from inspect_ai.log._samples import sample_active
from inspect_ai.model import (
    ChatCompletionChoice,
    ChatMessage,
    ChatMessageAssistant,
    Content,
    ContentReasoning,
    ContentText,
    GenerateConfig,
    Model,
    ModelAPI,
    ModelOutput,
    ModelUsage,
    _model,
    get_model,
    model_roles,
    modelapi,
)
from inspect_ai.model._call_tools import parse_tool_call
from inspect_ai.model._reasoning import reasoning_to_think_tag
from inspect_ai.scorer import _model as model_graded
from inspect_ai.solver._task_state import sample_state
from inspect_ai.tool import ToolChoice, ToolFunction, ToolInfo
from inspect_ai.util._json import JSON_SCHEMA_EXTENDED_FIELDS, json_schema_dump

from evalrun.core.hashing import digest
from evalrun.core.requests import Message
from evalrun.evaluators.inspect_ai.messages import Answer, Call

MODEL = "evalrun/model"
ROLES = {"grader": "evalrun/judge", "judge": "evalrun/judge"}
MOST_AT_ONCE = 2**16
"""The engine sets the pace."""
_IN_A_ROLE = "evalrun/role/"
_TICKET = "evalrun_ticket"
_MOST_REPEATS = 10_000
_tickets = count()

Role = Literal["model", "judge"]


@dataclass
class Run:
    """One sample in one epoch."""

    key: str
    ask: Callable[[Call, Role], Awaitable[Answer]]
    is_scoring: bool = False
    obstacle: str = ""
    """Why it cannot run here. A solver might swallow the exception."""
    asked: Counter[str] = field(default_factory=Counter)
    answers: dict[int, Answer] = field(default_factory=dict)
    """By ticket: the model's while it is solved, and the grader's while it is scored."""
    notes: set[str] = field(default_factory=set)
    scorers_files: set[str] = field(default_factory=set)

    def scored_reply(self, output: ModelOutput | None) -> Answer:
        """The one that became the sample's output, or else the last."""
        ticket = ((output and output.metadata) or {}).get(_TICKET)
        return self.answers.get(ticket if ticket in self.answers else max(self.answers, default=0), Answer(0))


runs: dict[tuple[int | str, int], Run] = {}
"""By the sample's id and the epoch."""
notes: list[str] = []
"""What holds for every sample."""
roles_asked, roles_grading = set[str](), set[str]()
"""The roles that the task has looked up, and those that its scorers have called."""


def current_run() -> Run | None:
    state = sample_state()
    return runs.get((state.sample_id, state.epoch)) if state else None


def unnamed(role: str) -> str:
    return f"it calls a second model in the role {role}, and a run has only the model and a judge that grades"


class Provider(ModelAPI):
    def __init__(self, model_name: str, **_: Any) -> None:
        super().__init__(model_name)

    def max_connections(self) -> int:
        return MOST_AT_ONCE

    async def generate(
        self, input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
    ) -> ModelOutput:
        state, name = sample_state(), self.qualified_model_name or MODEL
        if state is None:
            raise RuntimeError("the task calls a model outside its samples, which evalrun cannot serve")
        run = runs[state.sample_id, state.epoch]
        asked_role = name.removeprefix(_IN_A_ROLE) if name.startswith(_IN_A_ROLE) else None
        if name != MODEL and not run.is_scoring:
            run.obstacle = (
                unnamed(asked_role)
                if asked_role
                else (
                    f"its solver calls a second model ({'the grader' if name in ROLES.values() else name}), "
                    "but the judge starts only when the model has finished"
                )
            )
            raise _ending(run, run.obstacle)
        if asked_role:
            roles_grading.add(asked_role)
        if name not in (MODEL, *ROLES.values()):
            run.notes.add(f"the judge grades in place of {f'the role {asked_role}' if asked_role else name}.")
        sends_all_thinking = config.reasoning_history in ("all", "last")
        messages = [_with_thinking(each, sends_all_thinking) for each in input]
        offered, settings = list(map(_as_tool, tools)), _as_settings(config)

        def call() -> Call:
            run.asked[mark := digest([messages, offered, settings])] += 1
            sample = (state.epoch - 1) * _MOST_REPEATS + run.asked[mark] - 1
            return Call(run.key, next(_tickets), messages, offered, _as_choice(tool_choice), settings, sample)

        role: Role = "judge" if run.is_scoring else "model"
        answers = await asyncio.gather(*(run.ask(call(), role) for _ in range(config.num_choices or 1)))
        if error := next((each.error for each in answers if each.error), None):
            raise _ending(run, error)
        run.answers[answers[0].ticket] = answers[0]
        prompt, output = answers[0].tokens[0], sum(each.tokens[1] for each in answers)
        return ModelOutput(
            model=self.model_name,
            choices=[self._choice(each, tools) for each in answers],
            usage=ModelUsage(input_tokens=prompt, output_tokens=output, total_tokens=prompt + output),
            metadata={_TICKET: answers[0].ticket},
        )

    def _choice(self, answer: Answer, tools: list[ToolInfo]) -> ChatCompletionChoice:
        content: str | list[Content] = answer.text
        if answer.thinking:
            source = None if answer.thought_in == "tags" else answer.thought_in
            thinking = ContentReasoning(reasoning=answer.thinking, internal=source)
            content = [thinking, ContentText(text=answer.text)]
        calls = [
            parse_tool_call(each["id"], each["function"]["name"], each["function"]["arguments"], tools)
            for each in answer.tool_calls
        ]
        message = ChatMessageAssistant(
            content=content, tool_calls=calls or None, model=self.model_name, source="generate"
        )
        return ChatCompletionChoice.model_validate({"message": message, "stop_reason": answer.stop_reason})


def _ending(run: Run, why: str) -> Exception:
    """A solver that swallows errors, or tries again for ever, is stopped too."""
    if not run.is_scoring and (active := sample_active()):
        active.interrupt("error")
    return RuntimeError(why)


class _EveryRole(dict[str, Model | list[Model]]):
    """Inspect would give the model under test for a role that nobody fills."""

    def get(self, role: str, _: object = None) -> Model | list[Model]:
        roles_asked.add(role)
        given = super().get(role)
        return given if given and role in ROLES else get_model(_IN_A_ROLE + role)


def _grading_code(size: int) -> str:
    """A random one would make each grader's prompt new. A reply cannot hold its own hash either."""
    state = sample_state()
    assert state
    return digest([state.output.completion, [each.text for each in state.messages]])[: 2 * size]


def replace_all() -> None:
    for each in registry_find(lambda info: info.type == "modelapi"):
        name = registry_info(each).name
        registry_add(modelapi(name.rpartition("/")[2])(Provider), RegistryInfo(type="modelapi", name=name))
    modelapi("evalrun")(Provider)
    vars(_model)["model_roles"] = lambda: _EveryRole(model_roles())
    vars(model_graded)["secrets"] = SimpleNamespace(token_hex=_grading_code)


def _with_thinking(message: ChatMessage, sends_all: bool) -> Message:
    """Inspect has applied reasoning_history. By default only <think> tags go back, which any server takes."""
    sent = as_message(message)
    parts = message.content if isinstance(message.content, list) and isinstance(sent["content"], str) else []
    for part in parts[::-1]:
        if not isinstance(part, ContentReasoning) or (part.internal and not sends_all):
            continue
        if part.internal == "field":
            sent["reasoning_content"] = part.reasoning
        else:
            tagged = reasoning_to_think_tag(ContentReasoning(reasoning=part.reasoning))
            sent["content"] = f"\n{tagged}\n\n{sent['content']}"
    return sent


def as_message(message: ChatMessage) -> Message:
    """Without its thinking."""
    if message.role == "tool":
        text = f"Error: {message.error.message}" if message.error else message.text
        return {"role": "tool", "content": text, "tool_call_id": str(message.tool_call_id)}
    parts = [] if isinstance(message.content, str) else message.content
    has_media = any(part.type not in ("text", "reasoning") for part in parts)
    sent: Message = {
        "role": message.role,
        "content": list(map(_as_part, parts)) if has_media else message.text,
    }
    if message.role == "assistant" and message.tool_calls:
        sent["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.function, "arguments": json.dumps(call.arguments)},
            }
            for call in message.tool_calls
        ]
    return sent


def _as_part(part: Content) -> Message:
    if part.type == "image":
        return {"type": "image_url", "image_url": {"url": part.image, "detail": part.detail}}
    return {"type": "text", "text": part.text} if part.type == "text" else {"type": part.type}


def _as_tool(tool: ToolInfo) -> Message:
    parameters = json_schema_dump(tool.parameters, exclude=JSON_SCHEMA_EXTENDED_FIELDS)
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _as_choice(choice: ToolChoice) -> Any:
    if isinstance(choice, ToolFunction):
        return {"type": "function", "function": {"name": choice.name}}
    return "required" if choice == "any" else choice


def _as_settings(config: GenerateConfig) -> dict[str, Any]:
    return config.model_dump(
        mode="json", exclude_none=True, exclude={"cache", "batch", "adaptive_connections"}
    )

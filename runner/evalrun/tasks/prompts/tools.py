"""Showing tools to a model whose prompt is rendered here."""

import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

from evalrun.core.errors import InvalidRow
from evalrun.core.requests import Message
from evalrun.core.tool_calls import PROBE_ARGUMENTS, PROBE_NAME, PROBE_TOOL, openai_call, parsed_arguments
from evalrun.models.chat_template import GREETING, ChatTemplate

_INSTRUCTION = """You can call these functions:
<tools>
{}
</tools>
For each call, write <tool_call>{{"name": NAME, "arguments": ARGUMENTS}}</tool_call>, with the arguments \
as a JSON object. If no function fits, answer without a call."""
_PROBE_CALL = openai_call(0, PROBE_NAME, PROBE_ARGUMENTS)


def render(template: ChatTemplate, messages: list[Message], tools: Sequence[Message], **options: bool) -> str:
    """Most templates want a call's arguments as an object, and some as OpenAI's text."""
    try:
        return template.render([_with_objects(each) for each in messages], tools, **options)
    except InvalidRow:
        return template.render(messages, tools, **options)


def are_shown(template: ChatTemplate | None) -> bool:
    return template is not None and _probed(template.model_dump_json())[0]


def call_format(template: ChatTemplate | None) -> str:
    """A known call as the model is taught to write it; empty if the template shows none."""
    return _probed(template.model_dump_json())[1] if template else _tagged(_PROBE_CALL)


def were_read_otherwise(written: str) -> bool:
    """Whether an earlier release may have stored other arguments: for a `call_format` that is no JSON."""
    return bool(written) and f'"{PROBE_NAME}"' not in written


def in_words(messages: list[Message], tools: Sequence[Message]) -> list[Message]:
    """For a template that knows no tools: they, the calls and the results as text, in Hermes' form."""
    instruction = _INSTRUCTION.format("\n".join(json.dumps(each, ensure_ascii=False) for each in tools))
    own = [each["content"] for each in messages[:1] if each["role"] == "system"]
    turns: list[Message] = [{"role": "system", "content": "\n\n".join([*own, instruction])}]
    for is_result, group in groupby(messages[len(own) :], lambda each: each["role"] == "tool"):
        if is_result:
            results = (f"<tool_response>{each['content']}</tool_response>" for each in group)
            turns.append({"role": "user", "content": "\n".join(results)})
        else:
            turns += map(_with_tags, group)
    return turns


@lru_cache(maxsize=8)
def _probed(dumped: str) -> tuple[bool, str]:
    template = ChatTemplate.model_validate_json(dumped)
    prompt = _tried(template, GREETING)
    if PROBE_NAME not in prompt:
        return False, _tagged(_PROBE_CALL)
    called: Message = {"role": "assistant", "content": "", "tool_calls": [_PROBE_CALL]}
    whole = _tried(template, [*GREETING, called], add_generation_prompt=False)
    answered = _tried(
        template, [*GREETING, {"role": "assistant", "content": "\0"}], add_generation_prompt=False
    )
    # A prompt may open a thought that a finished turn lacks.
    starts = (prompt, answered.partition("\0")[0], _tried(template, GREETING, add_generation_prompt=False))
    written = whole[max((len(start) for start in starts if whole.startswith(start)), default=len(whole)) :]
    if PROBE_NAME in written:
        return True, written
    return True, _tagged(_PROBE_CALL) if "<tool_call>" in prompt else ""


def _tried(template: ChatTemplate, messages: list[Message], **options: bool) -> str:
    try:
        return render(template, messages, [PROBE_TOOL], **options)
    except InvalidRow:
        return ""


def _with_objects(message: Message) -> Message:
    if not message.get("tool_calls"):
        return message
    return message | {"tool_calls": [call | {"function": _function(call)} for call in message["tool_calls"]]}


def _with_tags(message: Message) -> Message:
    if not message.get("tool_calls"):
        return message
    parts = [message.get("content"), *map(_tagged, message["tool_calls"])]
    return {"role": "assistant", "content": "\n".join(filter(None, parts))}


def _tagged(call: Message) -> str:
    return f"<tool_call>{json.dumps(_function(call), ensure_ascii=False)}</tool_call>"


def _function(call: Message) -> Message:
    function = call["function"]
    return {"name": function["name"], "arguments": parsed_arguments(function.get("arguments", {}))}

"""tool_call: a request, the tools on offer, and the calls that are right. BFCL's columns need no mapping."""

import json
import re
from typing import Any

from evalrun.answers.tool_calls import Call, sent_name
from evalrun.answers.written_calls import read_call
from evalrun.core.errors import InvalidRow
from evalrun.core.requests import Message
from evalrun.core.tool_calls import openai_call
from evalrun.core.values import as_list, as_structure
from evalrun.evaluators.builtin.types import tool_schemas
from evalrun.evaluators.builtin.types.base import Cells, EvalType, Keys
from evalrun.evaluators.builtin.types.freeform import FREEFORM

RECORDED_CALLS = '{"text": '
"""How a recorded reply begins that is a list of calls."""
_BFCL_COLUMNS = {"tools": "function", "calls": "ground_truth"}
_BFCL_FAILURE = re.compile(r"Error(?: during inference|\Z)")
"""What BFCL records in place of a reply when its request failed."""
_FORM = 'a list such as [{"name": "f", "arguments": {"x": 1}}], or [] where no call is right'


def conversation(messages: list[Any]) -> list[Any]:
    """With earlier calls in OpenAI's form. BFCL puts the messages of each turn in a list of their own."""
    if messages and all(isinstance(each, list) for each in messages):
        if len(messages) > 1:
            message = f"the row has {len(messages)} turns, and only the reply to one can be scored"
            raise InvalidRow("invalid_messages", message)
        messages = messages[0]
    return [
        _with_calls(each) if isinstance(each, dict) and each.get("tool_calls") else each for each in messages
    ]


def _with_calls(message: Message) -> Message:
    made = []
    for number, given in enumerate(as_list(message["tool_calls"]) or [None]):
        if not isinstance(given, dict) or not (call := read_call(given)):
            raise InvalidRow("invalid_messages", f"tool_calls must be {_FORM}; it holds {given!r:.80}")
        own_id = {"id": given["id"]} if given.get("id") else {}
        arguments = tool_schemas.without_nulls(call["arguments"])
        made.append(openai_call(number, sent_name(call["name"]), arguments) | own_id)
    return {"content": ""} | message | {"tool_calls": made}


def _cell(cells: Cells, key: str) -> Any:
    dataset = cells.evaluator.dataset
    is_own = key in dataset.keys or key in dataset.derive or cells.get(key) is not None
    return as_structure(
        cells.need(key if is_own or _BFCL_COLUMNS[key] not in cells.columns else _BFCL_COLUMNS[key])
    )


def _read(cells: Cells) -> Keys:
    functions, value = tool_schemas.functions(_cell(cells, "tools")), _cell(cells, "calls")
    if not isinstance(value, list | dict):
        raise InvalidRow("invalid_calls", f"calls must be {_FORM}, not {value!r:.80}")
    calls = list(map(_expected, value if isinstance(value, list) else [value]))
    offered = {sent_name(each["name"]) for each in functions}
    if unknown := [call["name"] for call in calls if sent_name(call["name"]) not in offered]:
        raise InvalidRow(
            "invalid_calls", f"calls names {unknown[0]!r:.80}, which is not among the row's tools"
        )
    return {"tools": functions, "calls": calls}


def _expected(value: Any) -> Call:
    call = read_call(value := as_structure(value))
    if call is None or not isinstance(call["arguments"], dict):
        raise InvalidRow("invalid_calls", f"calls must be {_FORM}; it holds {value!r:.80}")
    if tool_schemas.without_nulls(value).keys() != {call["name"]}:
        return call | {"arguments": tool_schemas.without_nulls(call["arguments"])}
    allowed = {name: each for name, each in call["arguments"].items() if each is not None}
    if not all(isinstance(each, list) for each in allowed.values()):
        raise InvalidRow(
            "invalid_calls", f"in BFCL's form each argument lists its values, unlike {value!r:.80}"
        )
    return {"name": call["name"], "allowed": allowed}


def _reply(cells: Cells, keys: Keys, value: Any) -> str:
    """A text stays as it is, to be read like any reply. A list of calls becomes JSON."""
    if value is None:
        return ""
    message = _as_message(as_structure(value))
    if message is None and not isinstance(value, str):
        problem = f"the prediction is neither a list of calls nor an assistant's message: {value!r:.80}"
        raise InvalidRow("invalid_prediction", problem)
    text, calls = message or (value, None)
    if calls is None and not text.startswith(RECORDED_CALLS):
        return "" if _BFCL_FAILURE.match(text) else text
    # An argument that holds a thinking tag starts no thought.
    return json.dumps({"text": "", "calls": calls or []}).replace("<", "\\u003c")


def _as_message(value: Any) -> tuple[str, list[Call] | None] | None:
    """Its text and its calls. Only an empty list says by itself that no call was made."""
    text = ""
    if _is_message(value):
        content, is_refused = value.get("content"), value.get("refusal")
        listed = as_structure(value.get("tool_calls") or value.get("function_call") or [])
        parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
        text = content if isinstance(content, str) else "".join(str(part.get("text") or "") for part in parts)
        is_told = value.keys() == {"tool_calls"}
        value = listed or [part for part in parts if read_call(part)]  # Anthropic's blocks
        if is_refused or not (value or is_told):
            return "" if is_refused else text, None
    if isinstance(value, list) and value and _is_one_reply(value):
        value = [part for part in value if not isinstance(part, str)]
    calls = list(map(_made, value)) if isinstance(value, list) else [read_call(value)]
    return None if None in calls else (text, list(filter(None, calls)))


def _made(value: Any) -> Call | None:
    """In BFCL's form a call keeps whatever the model wrote for its arguments, such as a program."""
    if (call := read_call(value)) or not isinstance(value, dict) or len(value) != 1:
        return call
    [(name, arguments)] = value.items()
    return {"name": name, "arguments": arguments} if isinstance(arguments, str) else None


def _is_one_reply(items: list[Any]) -> bool:
    """Calls alone, or texts among calls in BFCL's form, as it records the parts of Gemini's reply."""
    calls = [item for item in items if not isinstance(item, str)]
    if not all(isinstance(call, dict) and not _is_message(call) for call in calls):
        return False
    return len(calls) == len(items) or (bool(calls) and all(len(call) == 1 for call in calls))


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and (
        value.get("role") == "assistant"
        or ("name" not in value and bool(value.keys() & {"tool_calls", "content"}))
    )


TOOL_CALL = EvalType(
    name="tool_call",
    keys=("tools", "calls"),
    read=_read,
    default_metric=lambda evaluator, keys: "tool_call_match",
    template=FREEFORM.template,
    reply=_reply,
    is_one_reply=_is_one_reply,
    has_tools=True,
)

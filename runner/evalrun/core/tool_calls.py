"""Tool calls in OpenAI's form, and the known call with which a model's format is found out."""

import json
import re
from typing import Any

from evalrun.core.requests import Message
from evalrun.core.values import is_too_deep

CALL_MARKUP = re.compile(
    r"<[|｜]?(?:\w{1,12}:)?(?:tool[_▁]?call|tool_use|function_call|python_tag|start_action|action_start)"
    r"|\[TOOL_CALLS\]|<function=|<invoke name=|\bto=functions\.|\bfunctools\[|```tool_code"
    r"""|["']name["']\s*:[^{}]{1,200}["'](?:arguments|parameters)["']|\{\s*["']arguments["']\s*:""",
    re.IGNORECASE,
)
"""Signs of a call in a text from which none was read."""
CALL_IN_TEXT = "call_in_text"
"""The flag of a row with such a text."""
PROBE_NAME = "evalrun_probe"
# Some formats write both of the last two without quotes, and only the schema tells them apart.
PROBE_ARGUMENTS = {"city": "Paris", "postcode": "75001", "days": 3}
_PROBE_TYPES = {"city": "string", "postcode": "string", "days": "integer"}
PROBE_TOOL: Message = {
    "type": "function",
    "function": {
        "name": PROBE_NAME,
        "description": "A forecast.",
        "parameters": {
            "type": "object",
            "properties": {name: {"type": kind, "description": name} for name, kind in _PROBE_TYPES.items()},
            "required": list(_PROBE_TYPES),
        },
    },
}


def sent_name(name: str) -> str:
    """OpenAI refuses a dot in a name."""
    return name.replace(".", "_")


def openai_call(number: int, name: str, arguments: Any) -> Message:
    """The id is the same in every run, and has the nine letters and digits that Mistral's templates want."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {"id": f"call{number:05}", "type": "function", "function": {"name": name, "arguments": text}}


def parsed_arguments(arguments: Any) -> Any:
    """The object that a call's JSON text spells. A broken text stays as it is."""
    if not isinstance(arguments, str):
        return arguments
    try:
        parsed = json.loads(arguments.strip() or "{}", parse_constant=str, parse_float=_finite)
    except (ValueError, RecursionError):
        return arguments
    if parsed is None:  # as some servers write no arguments
        return {}
    return arguments if is_too_deep([parsed]) else parsed


def _finite(text: str) -> float | str:
    return text if abs(number := float(text)) == float("inf") else number

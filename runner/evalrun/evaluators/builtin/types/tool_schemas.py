"""A row's tools: read in OpenAI's or BFCL's form, and sent in OpenAI's."""

import re
from typing import Any

from evalrun.answers.tool_calls import sent_name
from evalrun.core.errors import InvalidRow
from evalrun.core.requests import Message
from evalrun.core.values import as_structure

_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_HOLD_ANY_VALUE = ("default", "const", "enum", "examples")
_NAME = re.compile(r"[\w-]+")


def functions(value: Any) -> list[Message]:
    """Each with its name, and its description and parameters if it has them."""
    value = as_structure(value)
    tools = [value] if isinstance(value, dict) else value
    if not isinstance(tools, list) or not tools:
        raise InvalidRow("invalid_tools", f"tools must be a list of at least one function, not {value!r:.80}")
    found = [_function(unpadded(as_structure(each))) for each in tools]
    names = [sent_name(each["name"]) for each in found]
    if len(set(names)) < len(names):
        raise InvalidRow("invalid_tools", f"two tools are sent under the name {max(names, key=names.count)}")
    return found


def as_sent(found: list[Message]) -> tuple[Message, ...]:
    return tuple({"type": "function", "function": _sent(each)} for each in found)


def unpadded(schema: Any) -> Any:
    """In Parquet each object has all the members that any row has, with null for those that it lacks."""
    return without_nulls(schema) if _is_padded(schema) else schema


def _is_padded(value: Any) -> bool:
    if not isinstance(value, dict):
        return isinstance(value, list) and any(map(_is_padded, value))
    return any(
        each is None or _is_padded(each) for name, each in value.items() if name not in _HOLD_ANY_VALUE
    )


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: without_nulls(member) for name, member in value.items() if member is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def _function(tool: Any) -> Message:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    name = function.get("name") if isinstance(function, dict) else None
    if not isinstance(function, dict) or not isinstance(name, str) or not _NAME.fullmatch(sent_name(name)):
        message = f"a tool needs a name of letters, digits, _, - and dots, unlike {tool!r:.80}"
        raise InvalidRow("invalid_tools", message)
    if "input_schema" in function:
        raise InvalidRow("invalid_tools", f"{name} has input_schema; name it parameters, as OpenAI does")
    schema = as_structure(function.get("parameters", {}))
    properties, required = (
        schema.get(part, kind()) if isinstance(schema, dict) else None
        for part, kind in (("properties", dict), ("required", list))
    )
    if not (
        isinstance(properties, dict) and isinstance(required, list) and all(type(n) is str for n in required)
    ):
        raise InvalidRow("invalid_tools", f"the parameters of {name} are no JSON schema of an object")
    own = {part: member for part, member in function.items() if part != "type"}
    return own | ({"parameters": schema} if schema else {})


def _sent(function: Message) -> Message:
    schema = function.get("parameters", {"type": "object", "properties": {}})
    return function | {"name": sent_name(function["name"]), "parameters": _json_schema(schema)}


def _json_schema(schema: Any) -> Any:
    """BFCL names some types as Python does."""
    if not isinstance(schema, dict):
        return schema
    changed = dict(schema)
    if isinstance(kind := schema.get("type"), str):
        changed["type"] = _JSON_TYPES.get(kind, kind)
    if isinstance(properties := schema.get("properties"), dict):
        changed["properties"] = {name: _json_schema(each) for name, each in properties.items()}
    if "items" in schema:
        changed["items"] = _json_schema(schema["items"])
    return changed

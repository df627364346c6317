"""A tool as the parsers need it. Where a format writes every value as text, they cast it by its schema's
`type`, and look neither behind $ref and allOf nor at enum and const."""

from typing import Any
from urllib.parse import unquote

from evalrun.core.requests import Message

_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}


def with_plain_types(tool: Message) -> Message:
    function = tool.get("function")
    root = function.get("parameters") if isinstance(function, dict) else None
    if not isinstance(function, dict) or not isinstance(root, dict):
        return tool
    properties = {
        name: _typed(schema, root)
        for part in _parts(root, root)
        if isinstance(part.get("properties"), dict)
        for name, schema in part["properties"].items()
    }
    return tool | {"function": function | {"parameters": root | {"properties": properties}}}


def _typed(schema: Any, root: Message) -> Any:
    if not isinstance(schema, dict) or "type" in schema:
        return schema
    names = list(dict.fromkeys(name for part in _parts(schema, root) for name in _own_types(part)))
    return schema | {"type": names[0] if len(names) == 1 else names} if names else schema


def _own_types(schema: Message) -> list[str]:
    if named := schema.get("type"):
        return list(map(str, named if isinstance(named, list) else [named]))
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(values, list):
        return [_TYPE_NAMES.get(type(value), "null") for value in values]
    return [name for sign, name in (("properties", "object"), ("items", "array")) if sign in schema]


def _parts(schema: Message, root: Message) -> list[Message]:
    """The schema and all that it is made of, each once, since a $ref may lead in a circle."""
    parts = [schema]
    for part in parts:
        members = (part.get(name) for name in ("allOf", "anyOf", "oneOf"))
        listed = [each for member in members if isinstance(member, list) for each in member]
        for each in (_target(part.get("$ref"), root), *listed):
            if isinstance(each, dict) and not any(each is known for known in parts):
                parts.append(each)
    return parts


def _target(reference: Any, root: Message) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    found: Any = root
    for step in unquote(reference).split("/")[1:]:
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found

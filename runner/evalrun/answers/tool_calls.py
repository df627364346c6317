"""Whether the calls that a model made are the expected ones.

An expected call has either `arguments`, which must be equal, or `allowed`, which lists each argument's
right values. The second is BFCL's form, and follows the rules of its checker.
"""

import re
from collections.abc import Sequence
from typing import Any

from evalrun.core.tool_calls import sent_name as sent_name

Call = dict[str, Any]

_TYPES: dict[str, type] = {
    **dict.fromkeys(("string", "any"), str),
    **dict.fromkeys(("float", "number"), float),
    **dict.fromkeys(("array", "tuple"), list),
    **dict.fromkeys(("dict", "object"), dict),
    "integer": int,
    "boolean": bool,
}
_OPTIONAL = ""


def mismatch(made: Sequence[Call], expected: Sequence[Call], functions: Sequence[Call]) -> str | None:
    """Why the calls are wrong, or None. Their order does not matter."""
    if len(made) != len(expected):
        return f"{len(made)} calls were made, and {len(expected)} expected"
    schemas = {sent_name(each["name"]): each.get("parameters", {}) for each in functions}
    unused = list(made)
    for wanted in expected:
        name = sent_name(wanted["name"])
        faults = {
            at: _fault(call["arguments"], wanted, schemas[name])
            for at, call in enumerate(unused)
            if sent_name(call["name"]) == name
        }
        match = next((at for at, fault in faults.items() if fault is None), None)
        if match is None:
            return f"{wanted['name']}: {next(iter(faults.values()), 'it was not called')}"
        del unused[match]
    return None


def are_same(ours: Sequence[Call], theirs: Sequence[Call]) -> bool:
    return mismatch(ours, theirs, theirs) is None


def _fault(given: Any, wanted: Call, schema: Call) -> str | None:
    if not isinstance(given, dict):
        return "its arguments are no JSON object"
    if "allowed" in wanted:
        return _against_allowed(given, wanted["allowed"], schema)
    if not isinstance(arguments := wanted["arguments"], dict):
        return "its arguments differ"
    for name in {**arguments, **given}:
        if not _equal(ours := given.get(name), theirs := arguments.get(name)):
            shown = ("left out" if each is None else f"{each!r:.80}" for each in (ours, theirs))
            return "{} is {}, and should be {}".format(name, *shown)
    return None


def _equal(ours: Any, theirs: Any) -> bool:
    """A null member counts as left out, since Parquet cannot tell the two apart. true is not 1."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return all(_equal(ours.get(name), theirs.get(name)) for name in {**ours, **theirs})
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_equal, ours, theirs))
    return bool(ours == theirs) and isinstance(ours, bool) == isinstance(theirs, bool)


def _against_allowed(given: Call, allowed: dict[str, list[Any]], schema: Call) -> str | None:
    properties = schema.get("properties", {})
    needed = [*schema.get("required", []), *(name for name in allowed if _OPTIONAL not in allowed[name])]
    if absent := [name for name in needed if name not in given]:
        return f"{absent[0]} is left out"
    for name, value in given.items():
        if name not in properties or name not in allowed:
            return f"{name:.80} is not expected"
        if not _is_allowed(value, allowed[name], properties[name]):
            return f"{name} is {value!r:.80}, and should be one of {allowed[name]!r:.200}"
    return None


def _is_allowed(value: Any, options: list[Any], schema: Any) -> bool:
    declared, shown = _declared_type(schema), _first_type(options)
    actual = float if declared is float and type(value) is int else type(value)
    item_type = _declared_type(schema.get("items")) if declared is list else None
    if actual is not declared:
        return actual is shown and value in options
    if item_type and not any(_items_fit(value, item_type, each) for each in options):
        return False
    if shown not in (None, declared):  # the answer names a variable in place of a value
        return value in options
    if declared is dict:
        return any(_object_fits(value, each) for each in options)
    if declared is not list:
        return _loose(value) in map(_loose, options)
    lists = [list(each) for each in options if isinstance(each, list) or each == _OPTIONAL]
    if item_type is dict:
        return any(len(each) == len(value) and all(map(_object_fits, value, each)) for each in lists)
    return any(list(map(_loose, value)) == list(map(_loose, each)) for each in lists)


def _declared_type(schema: Any) -> type | None:
    return _TYPES.get(str(schema.get("type"))) if isinstance(schema, dict) else None


def _first_type(options: list[Any]) -> type | None:
    return next((type(each) for each in options if each != _OPTIONAL), None)


def _items_fit(items: list[Any], declared: type, option: Any) -> bool:
    return not isinstance(option, list) or all(
        type(item) in (declared, _first_type(option)) for item in items
    )


def _object_fits(value: Any, option: Any) -> bool:
    """The option lists each member's right values in turn."""
    if not isinstance(value, dict) or not isinstance(option, dict):
        return False
    listed = {name: each if isinstance(each, list) else [each] for name, each in option.items()}
    is_whole = all(name in value or _OPTIONAL in each for name, each in listed.items())
    return is_whole and all(_loose(each) in map(_loose, listed.get(name, [])) for name, each in value.items())


def _loose(value: Any) -> Any:
    """April 1, 2024 equals april 1 2024."""
    return re.sub(r"[ ,./_*^-]", "", value).lower().replace("'", '"') if isinstance(value, str) else value

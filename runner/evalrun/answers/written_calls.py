"""Tool calls that stand in a reply's text, as JSON between a model's markers or as Python."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Collection
from typing import Any

from evalrun.answers.tool_calls import Call, sent_name
from evalrun.core.tool_calls import CALL_MARKUP, parsed_arguments
from evalrun.core.values import as_structure, is_too_deep

_ARGUMENTS = ("arguments", "parameters", "args", "input")
_FENCE = re.compile(r"\A\s*+```(?:python|json|tool_code)\b")
_BREAK = re.compile(r"\n[ \t]*+(?:\n|```)")
_OPENING = re.compile(r"<tool_call>|<function_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool_call\|>")
_NAME_THEN_JSON = re.compile(r"([\w.-]++)\s*+(?:\[ARGS\])?+(?=\{)")
_STARTS_A_CALL = re.compile(r"""[\s`]*+(?:(?:python|json)\n)?+[\s\['"]*+([\w.-]++)\s*+[({]""")
_LIST_OF_CALLS = re.compile(r"""\[[\s'"]*+[A-Za-z_][\w.\\]*+\(\s*+[A-Za-z_][\w\\]*+\s*+=""")
# What Granite and NexusRaven call in order to decline.
_NO_CALL = ("no_function", "out_of_domain")
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: lambda base, power: base**power if abs(power) <= 400 else math.inf,
}


def read_call(value: Any) -> Call | None:
    """From {name, arguments}, OpenAI's form around it, or BFCL's {NAME: arguments}. Otherwise None."""
    if not isinstance(value := as_structure(value), dict):
        return None
    filled = {name: member for name, member in value.items() if member is not None}
    if isinstance(inner := filled.get("function"), dict) and isinstance(inner.get("name"), str):
        return read_call(inner)
    if isinstance(filled.get("name"), str):
        given = [filled[name] for name in _ARGUMENTS if name in filled]
        if given or filled.keys() <= {"name", "id", "type"}:
            return {"name": filled["name"], "arguments": parsed_arguments(given[0]) if given else {}}
    elif len(filled) == 1 and "role" not in filled:
        [(name, arguments)] = filled.items()
        if isinstance(arguments, dict) or str(arguments).startswith("{"):
            return {"name": name, "arguments": parsed_arguments(arguments)}
    return None


def read(text: str, tools: Collection[str]) -> list[Call] | None:
    """None unless the text, or all that follows each marker, spells calls. `tools` are named as sent."""
    _, *marked = _OPENING.split(text)
    found = [_calls(part.partition("</tool_call>")[0], tools) for part in marked or [text]]
    if found == [None] and not marked:
        found = [_opening_list(text, tools)]
    if None in found:
        return None
    made = [call for calls in found for call in calls or ()]
    return [call for call in made if call["name"] in tools or call["name"] not in _NO_CALL]


def is_attempt(text: str, tools: Collection[str]) -> bool:
    """Whether the text tries to make a call, however badly. Python in the midst of a text is a mention."""
    if (start := _STARTS_A_CALL.match(text)) and sent_name(start[1]) in tools:
        return True
    bare = _unfenced(text)
    is_list = _LIST_OF_CALLS.match(bare) or (bare.endswith(")]") and _LIST_OF_CALLS.search(bare))
    return bool(is_list or CALL_MARKUP.search(text) or read(text, tools))


def _unfenced(text: str) -> str:
    return _FENCE.sub("", text).strip(" \t\r\n`")


def _opening_list(text: str, tools: Collection[str]) -> list[Call] | None:
    """A list of calls that an explanation follows, unless that offers further calls."""
    first, *rest = _BREAK.split(_unfenced(text), maxsplit=1)
    return (
        _calls(first, tools)
        if rest and _LIST_OF_CALLS.match(first) and not _LIST_OF_CALLS.search(rest[0])
        else None
    )


def _calls(text: str, tools: Collection[str]) -> list[Call] | None:
    text = _unfenced(text)
    if "\\_" in text and "_" not in text.replace("\\_", ""):  # Mixtral escapes each for Markdown
        text = text.replace("\\_", "_")
    if (named := _NAME_THEN_JSON.match(text)) and sent_name(named[1]) in tools:
        arguments = parsed_arguments(text[named.end() :])
        return [{"name": named[1], "arguments": arguments}] if isinstance(arguments, dict) else None
    if isinstance(value := as_structure(text), dict | list):
        items = value if isinstance(value, list) else [value]
        if not items or not all(isinstance(item, str) for item in items):
            calls = list(map(read_call, items))
            return None if None in calls else list(filter(None, calls))
        text = f"[{', '.join(map(str, items))}]"  # each call in quotes
    try:
        return _python_calls(text, tools)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return None


def _python_calls(text: str, tools: Collection[str]) -> list[Call] | None:
    with warnings.catch_warnings(action="ignore"):
        statements = ast.parse(text).body
    calls = []
    for statement in statements:
        node = statement.value if isinstance(statement, ast.Expr) else statement
        for item in node.elts if isinstance(node, ast.List | ast.Tuple) else [node]:
            if not isinstance(item, ast.Call):
                return None
            name = ast.unparse(item.func)
            if not item.keywords and sent_name(name) not in tools and not isinstance(node, ast.List):
                return None  # an answer such as O(n)
            calls.append({"name": name, "arguments": _arguments(item)})
    return calls if calls and not is_too_deep(calls) else None


def _arguments(call: ast.Call) -> Any:
    """As text, which is wrong, unless each has a name of its own."""
    named = {each.arg: _value(each.value) for each in call.keywords if each.arg}
    return ast.unparse(call) if call.args or len(named) < len(call.keywords) else named


def _value(node: ast.expr) -> Any:
    """Nothing is run. A variable, or any expression but plain arithmetic, stands for its text."""
    match node:
        case ast.List(items) | ast.Tuple(items):
            return list(map(_value, items))
        case ast.Dict(keys, values) if all(keys):
            return {str(_value(key)): _value(each) for key, each in zip(keys, values, strict=True) if key}
        case ast.Constant(str() | bool() | None as constant):
            return constant
    try:
        return _number(node)
    except (ValueError, ArithmeticError):
        return ast.unparse(node)


def _number(node: ast.expr) -> int | float:
    number: Any = None
    match node:
        case ast.Constant(constant):
            number = constant
        case ast.UnaryOp(ast.USub(), operand):
            number = -_number(operand)
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            number = _ARITHMETIC[type(sign)](_number(left), _number(right))
    if not isinstance(number, int | float) or not math.isfinite(number):
        raise ValueError("no finite number")
    return number

"""What a model's reply asks for, in the text protocol or as tool calls. Both are read here."""

import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

TOOL = "python_code_sandbox"

_BLOCK = re.compile(r"```[ \t]*(?:python3?|py)?[ \t]*\r?\n(.*?)```[ \t\r]*$", re.DOTALL | re.I | re.M)
_ANY_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_ACTION = re.compile(rf"Action Input\**:|Action\**:\W*{TOOL}")
_FINAL = re.compile(r"(?:Final Answer|^[ \t#*]*(?i:final answer))\**:\**", re.MULTILINE)
_TAGGED_CALL = re.compile(rf"<function={TOOL}>\s*<parameter=code>\n?(.*?)\n?</parameter>", re.DOTALL)
_OBJECT = re.compile(r'\{\s*"(?:name|type|arguments|parameters|code)"')
_CALL_BEGUN = re.compile(rf'<tool_call>|<function=|"name"\s*:\s*"{TOOL}"|{TOOL}\W{{0,20}}\{{')
_CALL_OPENING = re.compile(rf"(?:<tool_call>|<\|python_tag\|>|```\w*|\[|{TOOL}|\s)*\Z")
# Models write real line breaks inside the code's string.
_JSON = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class RunCode:
    said: str
    """What stays in the conversation. What a model writes after its code is a guess at the output."""
    codes: Sequence[str]


@dataclass(frozen=True)
class Answer:
    text: str


Action = RunCode | Answer | None
"""None for a reply that is neither."""


def in_text(reply: str) -> Action:
    """Only the marker ends an episode, and only with no action pending."""
    prose = _ANY_BLOCK.sub(lambda block: " " * len(block[0]), reply)
    action, final = _ACTION.search(prose), _FINAL.search(prose)
    if final and not action:
        answer = reply[final.end() :].strip()
        return Answer(answer) if answer else None
    block = _BLOCK.search(reply, action.end() if action else 0)
    return RunCode(reply[: block.end()], [textwrap.dedent(block[1])]) if block and block[1].strip() else None


def in_calls(reply: str, calls: Sequence[Any]) -> Action:
    """`calls` are an endpoint's. A reply without any is the answer."""
    if not calls:
        return in_written_calls(reply)
    codes = [_code(call.get("function")) for call in calls]
    return None if None in codes else RunCode(reply, [code for code in codes if code])


def in_written_calls(reply: str) -> Action:
    """Calls as chat templates teach them: JSON with or without tags around it, or Qwen3-Coder's tags."""
    calls = [(match.start(), match[1]) for match in _TAGGED_CALL.finditer(reply)] or list(_json_calls(reply))
    if not calls:
        return Answer(reply.strip()) if reply.strip() and not _CALL_BEGUN.search(reply) else None
    codes = [code for _, code in calls if code]
    return RunCode(_CALL_OPENING.sub("", reply[: calls[0][0]]), codes) if len(codes) == len(calls) else None


def _json_calls(reply: str) -> Iterator[tuple[int, str | None]]:
    position = 0
    while opening := _OBJECT.search(reply, position):
        try:
            value, position = _JSON.raw_decode(reply, opening.start())
        except (ValueError, RecursionError):
            position = opening.end()
            continue
        if "name" in value and ("arguments" in value or "parameters" in value):
            yield opening.start(), _code(value)
        elif reply[: opening.start()].rstrip().endswith(TOOL):
            yield opening.start(), _code({"name": TOOL, "arguments": value})


def _code(function: Any) -> str | None:
    if not isinstance(function, dict) or function.get("name") != TOOL:
        return None
    arguments = function.get("arguments", function.get("parameters"))
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = _JSON.decode(arguments)
    code = arguments.get("code") if isinstance(arguments, dict) else None
    return code if isinstance(code, str) and code.strip() else None

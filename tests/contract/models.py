"""Scripted models for the contract. A row names itself in its prompt, as Q7."""

import hashlib
import json
import re
from dataclasses import dataclass

from tests.support.endpoint import Reply, chat, completion, echo, error

# What a server may ignore without answering otherwise.
_NO_EFFECT = {"accept", "accept-encoding", "authorization", "connection", "content-length", "content-type"}
_NO_EFFECT |= {"host", "user-agent"}


def luck(*inputs):
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).digest()


def row_of(text):
    return int(found[-1]) if (found := re.findall(r"Q(\d+)", text)) else None


@dataclass(frozen=True)
class Said:
    text: str | None = None
    call: tuple[str, dict] | None = None

    def reply(self, request, finish=None):
        if "prompt" in request.body:
            return completion(self.text or "", finish or "stop")
        if not self.call:
            return chat(self.text, finish or "stop")
        function = {"name": self.call[0], "arguments": json.dumps(self.call[1])}
        calls = [{"id": "call", "type": "function", "function": function}]
        return chat(self.text, finish or "tool_calls", tool_calls=calls)


def _messages(request):
    return request.body.get("messages") or [{"role": "user", "content": request.text}]


def erratic(kind):
    """Right on about half of the rows, and on another half if anything about the request differs."""

    def answer(request):
        headers = {k.lower(): v for k, v in request.headers.items() if k.lower() not in _NO_EFFECT}
        body = {name: value for name, value in request.body.items() if name != "prompt"}
        chance = luck(request.path, headers, body, request.text)
        if request.body.get("echo"):
            words = re.findall(r"\s*\S+", request.text)
            values = [-luck(chance.hex(), n)[0] / 64 for n in range(1, len(words))]
            return echo(words, [None, *values])
        if "judgement_result" in request.text:
            verdict = "AB"[chance[0] % 2] if kind.name == "arena" else chance[0] % 2 == 0
            return Said(json.dumps({"judgement_result": verdict})).reply(request)
        if "You are rewriting" in request.text:
            return Said(f"@total[{3 + chance[0] % 2}]").reply(request)
        if (row := row_of(request.text)) is None:
            return Said("Hello.").reply(request)
        return kind.says(row, chance[0] % 2 == 0, _messages(request)).reply(request)

    return answer


def _rejected(said, request):
    return error(400, "This request was rejected.")


FAILURES = {
    "error": _rejected,
    "error in a 200": lambda said, request: Reply({"error": {"message": "It broke.", "code": 500}}),
    "unknown ending": lambda said, request: said.reply(request, "sunspots"),
    "cut off": lambda said, request: said.reply(request, "length"),
    "filtered": lambda said, request: said.reply(request, "content_filter"),
    "empty": lambda said, request: Said("").reply(request),
}
"""Each makes of a right reply one that must earn nothing."""

ODD_TEXTS = [
    "9" * 5000,
    "1" + "0" * 310 + ".5",
    "[" * 5000,
    '{"a":' * 2000 + "1" + "}" * 2000,
    "\\boxed{" * 300,
    "1/0",
    "\ud83d",
    "\x00\x1b[2J{{ 7 * 7 }} %s {0}",
    "<think>",
    "NaN",
    "<tool_call>{",
    "Final Answer: @value[1e999999]",
]


def perfect(kind, broken=None):
    """`broken` maps a row to a function like those of FAILURES. The judge always says yes."""

    def answer(request):
        row = row_of(request.text)
        if "judgement_result" in request.text:
            return Said('{"judgement_result": true}').reply(request)
        if row is None:
            return Said("Hello.").reply(request)
        said = kind.says(row, True, _messages(request))
        return (broken or {}).get(row, Said.reply)(said, request)

    return answer

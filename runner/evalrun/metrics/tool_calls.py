"""tool_call_match: the right functions with the right arguments, and no others."""

import json
from dataclasses import replace

from evalrun.answers import tool_calls
from evalrun.answers.replies import Reply
from evalrun.core.requests import Message
from evalrun.core.tool_calls import CALL_MARKUP, parsed_arguments
from evalrun.metrics.base import Case, Grader, per_reply
from evalrun.tasks.protocol import AnsweredRow, Grade

CALL_IN_TEXT = "call_in_text"


def with_calls_as_answers(answered: AnsweredRow) -> AnsweredRow:
    """Each reply's answer becomes the JSON of its calls, and `text` what it said beside them."""
    if answered.row.recorded is not None:
        return replace(answered, replies=list(map(_recorded, answered.replies)))
    made = answered.tool_calls or [()] * len(answered.replies)
    return replace(answered, replies=list(map(_generated, answered.replies, made)))


def _recorded(reply: Reply) -> Reply:
    if not reply.text:
        return reply
    message = json.loads(reply.text)
    return Reply(message["text"], "", json.dumps(message["calls"]), "answered")


def _generated(reply: Reply, made: tuple[Message, ...]) -> Reply:
    """One that was cut off before it began to answer has not decided against a call."""
    if reply.is_cut_off and not made and not reply.answer:
        return reply
    functions = (each if isinstance(each := call.get("function"), dict) else {} for call in made)
    calls = [
        {"name": str(each.get("name") or ""), "arguments": parsed_arguments(each.get("arguments") or {})}
        for each in functions
    ]
    return replace(reply, text=reply.answer, answer=json.dumps(calls))


def _match(case: Case) -> Grade:
    made, keys = json.loads(case.answer), case.row.keys
    why = tool_calls.mismatch(made, keys["calls"], keys["tools"])
    is_unread = not made and bool(CALL_MARKUP.search(case.text))
    return Grade(
        float(why is None),
        made,
        unparsed=is_unread,
        details={"mismatch": why} if why else None,
        notes=(CALL_IN_TEXT,) if is_unread else (),
    )


METRICS = (per_reply(Grader("tool_call_match", _match, same=tool_calls.are_same), ("tool_call",)),)

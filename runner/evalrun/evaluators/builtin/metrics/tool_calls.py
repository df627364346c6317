"""tool_call_match: the right functions with the right arguments, and no others."""

import json
from collections.abc import Set
from dataclasses import replace

from evalrun.answers import replies, tool_calls, written_calls
from evalrun.answers.replies import Reply
from evalrun.core.requests import Generated, Message
from evalrun.core.tool_calls import CALL_IN_TEXT, parsed_arguments
from evalrun.evaluators.builtin.metrics.base import Case, Grader, mean_of, per_reply
from evalrun.evaluators.builtin.types.tool_call import RECORDED_CALLS
from evalrun.tasks.protocol import AnsweredRow, Grade
from evalrun_api.evaluator import Evaluator


def with_calls_as_answers(answered: AnsweredRow) -> AnsweredRow:
    """Each reply's answer becomes the JSON of its calls. A broken call is no decision against a call."""
    tools = {tool_calls.sent_name(each["name"]) for each in answered.row.keys.get("tools", ())}
    if answered.row.recorded is not None:
        return replace(answered, replies=[_recorded(reply, tools) for reply in answered.replies])
    made = zip(answered.replies, answered.tool_calls or [()] * len(answered.replies), strict=True)
    return replace(answered, replies=[_generated(reply, calls, tools) for reply, calls in made])


def _recorded(reply: Reply, tools: Set[str]) -> Reply:
    """No server has read it, so calls may stand in its text."""
    if reply.text.startswith(RECORDED_CALLS):
        if reply.is_stopped:
            return reply.unread()
        message = json.loads(reply.text)
        if message["calls"] or not message["text"]:
            return Reply(reply.text, "", json.dumps(message["calls"]), "answered")
        reply = replies.read(Generated(message["text"]))  # an earlier release's plan holds texts in this way
    calls = written_calls.read(reply.answer, tools)
    return _without_calls(reply, tools) if calls is None else replace(reply, answer=json.dumps(calls))


def _generated(reply: Reply, made: tuple[Message, ...], tools: Set[str]) -> Reply:
    if not made or not reply.is_gradable:
        return _without_calls(reply, tools)
    functions = (each if isinstance(each := call.get("function"), dict) else {} for call in made)
    calls = [
        {"name": str(each.get("name") or ""), "arguments": parsed_arguments(each.get("arguments") or {})}
        for each in functions
    ]
    return replace(reply, answer=json.dumps(calls))


def _without_calls(reply: Reply, tools: Set[str]) -> Reply:
    if not reply.answer:
        return reply
    if written_calls.is_attempt(reply.said, tools):
        return replace(reply.unread(), said=reply.said)
    return replace(reply, answer="[]")


def _match(case: Case) -> Grade:
    made, keys = json.loads(case.answer), case.row.keys
    why = tool_calls.mismatch(made, keys["calls"], keys["tools"])
    return Grade(float(why is None), made, details={"mismatch": why} if why else None)


_GRADER = Grader("tool_call_match", _match, same=tool_calls.are_same)


def _score(answered: AnsweredRow, evaluator: Evaluator) -> Grade:
    grade = mean_of(_GRADER.grades(answered, evaluator))
    is_unread = any(reply.outcome == "unparsed" and reply.said for reply in answered.replies)
    return replace(grade, notes=(CALL_IN_TEXT,)) if is_unread else grade


METRICS = (replace(per_reply(_GRADER, ("tool_call",)), score=_score),)

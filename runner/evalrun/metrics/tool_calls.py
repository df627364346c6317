"""tool_call_match: the right functions with the right arguments, and no others."""

import json
from dataclasses import replace

from evalrun.answers import tool_calls
from evalrun.answers.replies import Reply
from evalrun.core.requests import Message
from evalrun.core.tool_calls import CALL_MARKUP, parsed_arguments
from evalrun.metrics.base import Case, Grader, mean_of, per_reply
from evalrun.tasks.protocol import AnsweredRow, Grade
from evalrun_api.evaluator import Evaluator

CALL_IN_TEXT = "call_in_text"


def with_calls_as_answers(answered: AnsweredRow) -> AnsweredRow:
    """Each reply's answer becomes the JSON of its calls. A broken call is no decision against a call."""
    if answered.row.recorded is not None:
        return replace(answered, replies=list(map(_recorded, answered.replies)))
    made = answered.tool_calls or [()] * len(answered.replies)
    return replace(answered, replies=list(map(_generated, answered.replies, made)))


def _recorded(reply: Reply) -> Reply:
    if not reply.text:
        return reply
    message = json.loads(reply.text)
    return _answering(Reply(reply.text, "", "", "answered", message["text"]), message["calls"])


def _generated(reply: Reply, made: tuple[Message, ...]) -> Reply:
    if not reply.is_gradable:
        return reply
    functions = (each if isinstance(each := call.get("function"), dict) else {} for call in made)
    calls = [
        {"name": str(each.get("name") or ""), "arguments": parsed_arguments(each.get("arguments") or {})}
        for each in functions
    ]
    return _answering(reply, calls)


def _answering(reply: Reply, calls: list[Message]) -> Reply:
    is_broken = not calls and CALL_MARKUP.search(reply.said)
    return reply.unread() if is_broken else replace(reply, answer=json.dumps(calls))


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

"""Whose fault it is when grading a row raises, crashes or does not end.

An invalid row leaves the denominator, so a reply that breaks the grader must not make one.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

from evalrun.answers.replies import Reply
from evalrun.tasks.protocol import AnsweredRow

_HARMLESS = Reply("0", "", "0", "answered", "0")


def culprits(answered: AnsweredRow, is_graded: Callable[[AnsweredRow], bool]) -> list[int]:
    """The replies that fail when each is graded alone. None is to blame if a harmless one fails too."""
    harmless = [_HARMLESS if reply.is_gradable else reply for reply in answered.replies]
    if not answered.replies or not is_graded(replace(_copy(answered), replies=harmless, tool_calls=[])):
        return []
    every = {number for number, reply in enumerate(answered.replies) if reply.is_gradable}
    if len(every) == 1:
        return list(every)
    return [number for number in sorted(every) if not is_graded(without(_copy(answered), every - {number}))]


def without(answered: AnsweredRow, numbers: Collection[int]) -> AnsweredRow:
    replies = [
        reply.unread() if number in numbers else reply for number, reply in enumerate(answered.replies)
    ]
    return replace(answered, replies=replies)


def _copy(answered: AnsweredRow) -> AnsweredRow:
    return replace(answered, row=replace(answered.row), grades=dict(answered.grades))

"""From what a model wrote to how the reply ended, and the part of it that may earn credit."""

from dataclasses import dataclass, replace
from typing import Literal

from evalrun.answers import text
from evalrun.core.errors import InvalidRow
from evalrun.core.reasoning import split_thinking
from evalrun.core.requests import Generated
from evalrun.core.tool_calls import CALL_MARKUP
from evalrun.core.turn_markers import without_turn_markers

Outcome = Literal["answered", "unparsed", "truncated", "filtered"]
"""How a reply ended. Only the first can earn credit. A request that failed has no reply, but a Failure."""


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    """As written, thinking tags included."""
    thinking: str
    answer: str
    """What is graded. Empty where the reply can earn nothing, and where it only calls tools."""
    outcome: Outcome
    said: str = ""
    """What follows the thinking, even if it was cut off: for going on with a conversation."""
    cut_after: int | None = None
    """Its output tokens, if it was cut off within its answer: not in a thought, nor in a tool call."""

    @property
    def is_cut_off(self) -> bool:
        return self.outcome == "truncated"

    @property
    def is_stopped(self) -> bool:
        """By something other than the model, so that it is neither wrong nor unparsed."""
        return self.outcome in ("truncated", "filtered")

    @property
    def is_gradable(self) -> bool:
        return self.outcome == "answered" or bool(self.answer)

    def within(self, limit: int | None) -> "Reply":
        """For a harness that defines a reply as at most `limit` tokens.

        One that used them all has ended, so it has an answer, though it still counts as truncated.
        """
        has_ended = limit and self.cut_after is not None and self.cut_after >= limit
        return replace(self, answer=self.said) if has_ended else self

    def unread(self) -> "Reply":
        """What a task gets in its place, once it turns out that grading cannot bear it."""
        return Reply("", "", "", self.outcome if self.is_stopped else "unparsed")


def read(
    generated: Generated,
    thinking_open: bool = False,
    answer_pattern: str | None = None,
    grade_truncated: bool = False,
) -> Reply:
    thought = split_thinking(generated.text, thinking_open)
    thinking = "\n".join(filter(None, [generated.reasoning, thought.thinking]))
    if generated.finish == "refusal":
        return Reply(generated.text, thinking, "", "filtered")
    said = without_turn_markers(thought.answer)
    said = said if said.strip() else ""
    if generated.finish == "length" or thought.unfinished:
        is_in_answer = said and not generated.tool_calls and not CALL_MARKUP.search(said)
        answer = _answer(said, answer_pattern) if is_in_answer and grade_truncated else ""
        cut_after = generated.output_tokens if is_in_answer else None
        return Reply(generated.text, thinking, answer, "truncated", said, cut_after)
    if generated.finish != "stop":
        return Reply(generated.text, thinking, "", "unparsed", said)
    answer = _answer(said, answer_pattern)
    return Reply(
        generated.text, thinking, answer, "answered" if answer or generated.tool_calls else "unparsed", said
    )


def _answer(said: str, pattern: str | None) -> str:
    try:
        return text.extract(said, pattern) or "" if said and pattern else said
    except InvalidRow as cause:
        if cause.code != text.TIMEOUT:
            raise
        return ""  # as an invalid row, a reply that loops would leave the count

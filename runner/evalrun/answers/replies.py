"""From what a model wrote to the part that is scored."""

from dataclasses import dataclass
from typing import Literal

from evalrun.answers import text
from evalrun.core.reasoning import split_thinking
from evalrun.core.requests import Generated
from evalrun.core.turn_markers import without_turn_markers

Outcome = Literal["answered", "unparsed", "truncated", "filtered"]
"""How a reply ended. Only the first can earn credit. A request that failed has no reply, but a Failure."""


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    """As written, thinking tags included."""
    thinking: str
    answer: str
    """Empty when there is none: a refusal, unfinished thinking, or no match of answerPattern."""
    outcome: Outcome

    @property
    def is_cut_off(self) -> bool:
        return self.outcome == "truncated"


def read(generated: Generated, thinking_open: bool = False, answer_pattern: str | None = None) -> Reply:
    thought = split_thinking(generated.text, thinking_open)
    said = without_turn_markers(thought.answer)
    answer = said if generated.finish != "refusal" and said.strip() else ""
    if answer and answer_pattern:
        answer = text.extract(answer, answer_pattern) or ""
    return Reply(
        text=generated.text,
        thinking="\n".join(filter(None, [generated.reasoning, thought.thinking])),
        answer=answer,
        outcome=_outcome(generated, thought.unfinished, bool(answer or generated.tool_calls)),
    )


def _outcome(generated: Generated, is_still_thinking: bool, has_answer: bool) -> Outcome:
    if generated.finish == "refusal":
        return "filtered"
    if generated.finish == "length" or is_still_thinking:
        return "truncated"
    return "answered" if has_answer else "unparsed"

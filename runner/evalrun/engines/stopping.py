"""Where a stop text ends a reply. A model's thinking may hold any text, so stops apply only after it."""

from collections.abc import Sequence

THINK_START = "<think>"
THINK_END = "</think>"


def opens_thinking(prompt: str) -> bool:
    """Whether the prompt ends by opening the tag, as some chat templates do."""
    return prompt.rstrip().endswith(THINK_START)


def cut_at_stop(text: str, stops: Sequence[str], thinking_open: bool = False) -> str | None:
    """The reply up to its first stop text, or None while it has none.

    The verdict on a growing reply never changes once given, so a reply that is checked after each token
    ends where the same reply would if checked whole. That is why, of two overlapping stops, the one that
    is complete first wins.
    """
    start = _answer_start(text, thinking_open)
    if start is None:
        return None
    found = [(at + len(stop), at) for stop in stops if (at := text.find(stop, start)) >= 0]
    return text[: min(found)[1]] if found else None


def _answer_start(text: str, thinking_open: bool) -> int | None:
    """Where stops begin to apply; None while the model thinks, or may be about to."""
    opening = text.lstrip()
    if not thinking_open and not opening.startswith(THINK_START):
        return None if opening and THINK_START.startswith(opening) else 0
    _, closed, answer = text.partition(THINK_END)
    # Models put a blank line after the tag, and a stop of "\n" must not take that for the answer's end.
    return len(text) - len(answer.lstrip()) if closed else None

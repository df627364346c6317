"""Where a stop text ends a reply. A model's thinking may hold any text, so stops apply only after it."""

import re
from collections.abc import Sequence

from evalrun.core import thinking_markers


def opens_thinking(prompt: str) -> bool:
    return thinking_markers.left_open(prompt) is not None


def cut_at_stop(
    text: str, stops: Sequence[str], thinking_open: bool = False, may_think: bool = True
) -> str | None:
    """The reply up to its first stop text, or None while it has none.

    The verdict on a growing reply never changes once given, so a reply that is checked after each token
    ends where the same reply would if checked whole. That is why, of two overlapping stops, the one that
    is complete first wins. Unless the model `may_think`, white space at the start is already its answer.
    """
    blank = text[: len(text) - len(text.lstrip())]
    if not thinking_open and not may_think and (cut := _cut(blank, stops, 0)) is not None:
        return cut
    start = answer_start(text, thinking_open)
    return None if start is None else _cut(text, stops, start)


def _cut(text: str, stops: Sequence[str], start: int) -> str | None:
    found = [(at + len(stop), at) for stop in stops if (at := text.find(stop, start)) >= 0]
    return text[: min(found)[1]] if found else None


def answer_start(text: str, thinking_open: bool) -> int | None:
    """Where stops begin to apply; None while the model thinks, or may be about to."""
    opening = text.lstrip()
    if thinking_open:
        closing = thinking_markers.first_closing(opening)
    elif not (first := thinking_markers.ANY.match(opening)):
        so_far = opening.rstrip("\ufffd")  # a character may take several tokens
        return None if not so_far or thinking_markers.may_become_one(so_far) else 0
    elif first["opens"]:
        closing = re.search(thinking_markers.opened_by(first).closes, opening, re.IGNORECASE)
    else:
        closing = first
    # Models put a blank line after the marker, and a stop of "\n" must not take that for the answer's end.
    return len(text) - len(opening[closing.end() :].lstrip()) if closing else None

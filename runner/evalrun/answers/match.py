from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Match:
    """`answer` is what was read from the reply, or None where it gave nothing to compare."""

    answer: str | None
    correct: bool

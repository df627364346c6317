"""The ways to ask about a row. Metrics that ask the same way share their requests."""

from collections.abc import Callable
from dataclasses import dataclass

from evalrun.evaluators.builtin.types.base import QUESTION_BLOCK, Keys
from evalrun.evaluators.builtin.types.choices import LETTERED_QUESTION, LETTERS


@dataclass(frozen=True)
class RequestKind:
    name: str
    candidates: Callable[[Keys], list[str]] | None = None
    """The answers whose likelihoods are wanted."""
    template: str | None = None
    """The default prompt, where it is not the eval type's."""
    answer: Callable[[Keys], str] | None = None
    """The right answer in a few-shot example, where it is not the eval type's."""


GENERATE = RequestKind("generate")
WHOLE_TEXT = RequestKind("text")
CHOICE_TEXTS = RequestKind(
    "choices",
    candidates=lambda keys: keys["choices"],
    template=QUESTION_BLOCK + "{% if has_classes %}One of: {{ choices | join(', ') }}\n{% endif %}Answer:",
    answer=lambda keys: keys["choices"][keys["label"]],
)
CHOICE_LETTERS = RequestKind(
    "letters",
    candidates=lambda keys: list(LETTERS[: len(keys["choices"])]),
    template=LETTERED_QUESTION + "Answer:",
)
BOTH_ANSWERS = RequestKind("pair", candidates=lambda keys: [keys["better"], keys["rejected"]])

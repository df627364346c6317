"""key3_q_choices_a and key3_q_choices_as: choices, of which one or several are right."""

import re
from string import ascii_uppercase
from typing import Any

from evalrun.core.errors import InvalidRow
from evalrun.datasets import as_list, as_text, split_labels
from evalrun.evaluators.builtin.types.base import QUESTION_BLOCK, Cells, EvalType, Keys

LETTERS = ascii_uppercase
LETTERED_QUESTION = QUESTION_BLOCK + "{{ lettered_choices }}\n"


def check_letters_suffice(keys: Keys) -> None:
    if len(keys["choices"]) > len(LETTERS):
        message = f"{len(keys['choices'])} choices are more than there are letters; use ll_choice_acc"
        raise InvalidRow("too_many_choices", message)


def _choices(cells: Cells) -> list[str]:
    if cells.evaluator.classes:
        return cells.evaluator.classes
    value = cells.need("choices")
    items = as_list(value)
    if items is None and value not in (None, ""):
        raise InvalidRow(
            "choices_not_list", f'choices must be a list such as ["red", "blue"], not {value!r:.80}'
        )
    choices = [as_text(item) for item in items or []]
    # A table has as many choice columns as its longest row needs.
    while cells.is_listed_by_columns("choices") and choices and not choices[-1].strip():
        choices.pop()
    if len(choices) < 2:
        raise InvalidRow("empty_choices", f"a row needs at least two choices; this one has {len(choices)}")
    if blank := [number for number, choice in enumerate(choices, 1) if not choice.strip()]:
        raise InvalidRow("empty_choices", f"choice {blank[0]} of {len(choices)} is empty")
    return choices


def _one_label(cells: Cells) -> tuple[list[Any], list[str]]:
    return [cells.need("label")], _choices(cells)


def _several_labels(cells: Cells) -> tuple[list[Any], list[str]]:
    choices, value = _choices(cells), cells.need("labels")
    if cells.is_listed_by_columns("labels"):
        value = [label for label in value if label not in (None, "")]
    return split_labels(value, choices), choices


def _read_one(cells: Cells) -> Keys:
    [label], choices = _one_label(cells)
    return {"choices": choices, "label": cells.labels.read(label, choices)}


def _read_several(cells: Cells) -> Keys:
    labels, choices = _several_labels(cells)
    if not labels:
        raise InvalidRow("invalid_label", "labels names no choice")
    indices = [cells.labels.read(label, choices) for label in labels]
    if len(set(indices)) < len(indices):
        message = f"labels {labels!r:.80} names a choice twice; list the right choices, not a 0 or 1 for each"
        raise InvalidRow("invalid_label", message)
    return {"choices": choices, "labels": sorted(indices)}


def _reply(cells: Cells, keys: Keys, value: Any) -> str:
    """A recorded number means what it means in the label column, so it is put as that choice's letter."""
    marks = value if isinstance(value, list) else [value]
    text = ", ".join(map(as_text, marks))
    if not re.fullmatch(r"[\d\s,;.\[\]]+|true|false", text):
        return text
    try:
        marks = split_labels(value, keys["choices"]) if "labels" in keys else marks
        return ", ".join(LETTERS[cells.labels.read(mark, keys["choices"])] for mark in marks)
    except (InvalidRow, IndexError):
        return text


def _is_one_selection(items: list[Any]) -> bool:
    return all(isinstance(item, int) or (isinstance(item, str) and len(item.strip()) == 1) for item in items)


SINGLE_CHOICE = EvalType(
    name="key3_q_choices_a",
    keys=("choices", "label"),
    read=_read_one,
    default_metric=lambda evaluator, keys: "letter_acc" if evaluator.is_recorded else "ll_choice_acc",
    template=LETTERED_QUESTION + "Give the letter of the right choice.\nAnswer:",
    answer=lambda keys: LETTERS[keys["label"]],
    labels=_one_label,
    reply=_reply,
)
MULTI_CHOICE = EvalType(
    name="key3_q_choices_as",
    keys=("choices", "labels"),
    read=_read_several,
    default_metric=lambda evaluator, keys: "micro_f1",
    template=LETTERED_QUESTION + "Give the letters of all right choices, separated by commas.\nAnswer:",
    answer=lambda keys: ", ".join(LETTERS[label] for label in keys["labels"]),
    labels=_several_labels,
    reply=_reply,
    is_one_reply=_is_one_selection,
)

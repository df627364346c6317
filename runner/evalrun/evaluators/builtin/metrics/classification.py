"""Composer's classification metrics, equal to torchmetrics' with micro averaging.

The prediction is the likeliest class name. With a prediction column, or beside letter_acc, it is
read from the reply instead, and an unreadable reply counts as the wrong class.
"""

import dataclasses

from evalrun.core.errors import InvalidRow
from evalrun.evaluators.builtin import request_kinds
from evalrun.evaluators.builtin.metrics.base import Grader, Metric, per_reply
from evalrun.evaluators.builtin.metrics.letters import LETTER_ACC, grade_letter
from evalrun.evaluators.builtin.metrics.likelihood import likeliest
from evalrun.evaluators.builtin.types.base import Keys
from evalrun.statistics.aggregates import F1
from evalrun.tasks.protocol import Grade
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator

_TYPES = ("key3_q_choices_a",)


def _counted(grade: Grade, keys: Keys) -> Grade:
    """Class 1 is the positive one."""
    is_positive, is_right = keys["label"] == 1, grade.score == 1
    counts = (is_positive and is_right, not is_positive and not is_right, is_positive and not is_right)
    return dataclasses.replace(grade, statistics=tuple(map(float, counts)))


def _has_two_classes(row: Row, evaluator: Evaluator) -> None:
    if (count := len(row.keys["choices"])) != 2:
        raise InvalidRow(
            "not_binary", f"BinaryF1Score needs two classes, not {count}; use MulticlassAccuracy"
        )


_BINARY_REPLY = Grader(
    "BinaryF1Score",
    lambda case: _counted(grade_letter(case), case.row.keys),
    unanswered=lambda keys: _counted(Grade(0.0, unparsed=True), keys),
)
METRICS = (
    Metric(
        "MulticlassAccuracy",
        _TYPES,
        request_kinds.CHOICE_TEXTS,
        lambda answered, _: likeliest(answered, request_kinds.CHOICE_TEXTS),
        on_replies=dataclasses.replace(
            LETTER_ACC, name="MulticlassAccuracy", is_classification=True, check_row=lambda row, _: None
        ),
        is_classification=True,
    ),
    Metric(
        "BinaryF1Score",
        _TYPES,
        request_kinds.CHOICE_TEXTS,
        lambda answered, _: _counted(likeliest(answered, request_kinds.CHOICE_TEXTS), answered.row.keys),
        F1,
        check_row=_has_two_classes,
        on_replies=per_reply(
            _BINARY_REPLY, _TYPES, aggregate=F1, check_row=_has_two_classes, is_classification=True
        ),
        is_classification=True,
    ),
)

"""Metrics that read the chosen letter, or letters, from a reply."""

import operator
from collections.abc import Set
from typing import Any

from evalrun.answers.letters import read_letter, read_letters
from evalrun.evaluators.builtin.metrics.base import Case, Grader, Metric, per_reply
from evalrun.evaluators.builtin.types.base import Keys
from evalrun.evaluators.builtin.types.choices import check_letters_suffice
from evalrun.statistics.aggregates import F1, MEAN, Aggregate
from evalrun.tasks.protocol import Grade
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator


def has_letters(row: Row, evaluator: Evaluator) -> None:
    check_letters_suffice(row.keys)


def grade_letter(case: Case) -> Grade:
    chosen = read_letter(case.answer, case.row.keys["choices"])
    return Grade(float(chosen == case.row.keys["label"]), chosen, unparsed=chosen is None)


def _overlap(chosen: Set[int], gold: Set[int]) -> dict[str, Any]:
    hits = len(chosen & gold)
    return {
        "pred_set": sorted(chosen),
        "gold_set": sorted(gold),
        "precision": hits / len(chosen) if chosen else 0.0,
        "recall": hits / len(gold),
        "f1": 2 * hits / (len(chosen) + len(gold)),
        "jaccard": hits / len(chosen | gold),
        "exact_set": float(chosen == gold),
    }


def _set_metric(name: str, figure: str, aggregate: Aggregate = MEAN) -> Metric:
    """An unreadable reply chooses nothing, so all its gold choices count as missed."""

    def graded(chosen: Set[int], keys: Keys) -> Grade:
        gold = set(keys["labels"])
        overlap = _overlap(chosen, gold)
        counts = (len(chosen & gold), len(chosen - gold), len(gold - chosen)) if aggregate is F1 else None
        return Grade(overlap[figure], overlap, counts, unparsed=not chosen)

    grader = Grader(
        name,
        lambda case: graded(read_letters(case.answer, case.row.keys["choices"]) or set(), case.row.keys),
        unanswered=lambda keys: graded(set(), keys),
        same=operator.eq,
    )
    return per_reply(grader, ("key3_q_choices_as",), aggregate=aggregate, check_row=has_letters)


LETTER_ACC = per_reply(
    Grader("letter_acc", grade_letter, same=operator.eq), ("key3_q_choices_a",), check_row=has_letters
)
METRICS = (
    LETTER_ACC,
    _set_metric("micro_f1", "f1", F1),
    _set_metric("set_f1", "f1"),
    _set_metric("exact_set", "exact_set"),
)

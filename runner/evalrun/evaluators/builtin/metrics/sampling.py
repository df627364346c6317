"""Metrics over several samples of a row, built on another metric's grades."""

import dataclasses
import math

from evalrun.core.errors import InvalidRow
from evalrun.evaluators.builtin.metrics.base import Metric, mean_of
from evalrun.statistics.aggregates import MEAN
from evalrun.tasks.protocol import AnsweredRow, Grade
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator

MAJORITY = "majority"


def sample_count(row: Row, evaluator: Evaluator) -> int:
    return len(row.recorded) if row.recorded else evaluator.generation.samples


def chance_of_a_pass(samples: int, passes: int, k: int) -> float:
    """Chen et al.'s unbiased pass@k: the chance that k of the samples, drawn at random, hold a pass."""
    return 1 - math.comb(samples - passes, k) / math.comb(samples, k)


def pass_at(k: int, base: Metric) -> Metric:
    """A sample passes when the base metric gives it a full score."""

    def score(answered: AnsweredRow, evaluator: Evaluator) -> Grade:
        assert base.grader
        grades = base.grader.grades(answered, evaluator)
        passes = sum(bool(r.answer) and g.score == 1 for r, g in zip(answered.replies, grades, strict=True))
        chance = chance_of_a_pass(len(grades), passes, k)
        return dataclasses.replace(mean_of(grades), score=chance, statistics=None)

    def check_row(row: Row, evaluator: Evaluator) -> None:
        base.check_row(row, evaluator)
        if (count := sample_count(row, evaluator)) < k:
            message = f"pass@{k} needs {k} samples a row, but there are {count}; give more, or lower k"
            raise InvalidRow("too_few_samples", message)

    return Metric(
        f"pass@{k}", base.eval_types, base.request_kind, score, MEAN, grader=base.grader, check_row=check_row
    )


def majority(base: Metric) -> Metric:
    """The base metric of the most frequent answer, the first seen on a tie. Only answers vote."""

    def score(answered: AnsweredRow, evaluator: Evaluator) -> Grade:
        assert base.grader
        assert base.grader.same
        grades = base.grader.grades(answered, evaluator)
        camps: list[list[Grade]] = []
        given = zip(answered.replies, grades, strict=True)
        for grade in (grade for reply, grade in given if reply.answer and not grade.unparsed):
            camp = next((camp for camp in camps if base.grader.same(camp[0].pred, grade.pred)), None)
            if camp is None:
                camps.append(camp := [])
            camp.append(grade)
        winners = max(camps, key=len, default=[])
        chosen = (winners or grades)[0]
        return dataclasses.replace(chosen, details={"answer": chosen.pred, "votes": len(winners)})

    return dataclasses.replace(base, name=MAJORITY, score=score, is_classification=False)

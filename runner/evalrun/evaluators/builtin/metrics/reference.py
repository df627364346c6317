"""Metrics that compare a reply with gold answers. With several golds, the best match counts."""

from evalrun.answers import math, stock, text
from evalrun.answers.final import gold_answer
from evalrun.evaluators.builtin.metrics.base import Case, Grader, per_reply
from evalrun.tasks.protocol import Grade

_BOTH_TYPES = ("key2_qa", "key2_q_ma")


def golds(case: Case) -> list[str]:
    keys = case.row.keys
    return list(keys.get("targets") or [keys["target"]])


def _math(case: Case) -> Grade:
    match = math.judge_math(case.answer, golds(case))
    return Grade(float(match.correct), match.answer, unparsed=match.answer is None)


def _stock_math(case: Case) -> Grade:
    match = stock.judge_stock(case.answer, golds(case))
    notes = () if any(map(stock.is_readable, golds(case))) else ("gold_unparsed",)
    return Grade(float(match.correct), match.answer, unparsed=match.answer is None, notes=notes)


def _exact(case: Case) -> Grade:
    match = text.exact_match(case.answer, [gold_answer(gold) for gold in golds(case)])
    return Grade(float(match.correct), match.answer, unparsed=match.answer is None)


def _token_f1(case: Case) -> Grade:
    return Grade(text.token_f1(case.answer, [gold_answer(gold) for gold in golds(case)]), case.answer)


_MATH = Grader("math_verify", _math, same=math.same_answer, warm_up=lambda: math.same_answer("2x", "x + x"))
_STOCK_MATH = Grader(
    "stock_math_verify", _stock_math, same=stock.same_answer, warm_up=lambda: stock.same_answer("2x", "x + x")
)
METRICS = (
    per_reply(_MATH, ("key2_qa",)),
    per_reply(_MATH, ("key2_q_ma",), "any_math_verify"),
    per_reply(Grader("exact_match", _exact, same=lambda a, b: text.exact_match(a, [b]).correct), _BOTH_TYPES),
    per_reply(Grader("token_f1", _token_f1), _BOTH_TYPES),
    per_reply(_STOCK_MATH, _BOTH_TYPES),
)

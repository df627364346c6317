"""Metrics that a judge decides: 1 or 0 for each reply."""

from evalrun.core.errors import InvalidRow
from evalrun.evaluators.builtin.metrics.base import Case, Grader, per_reply
from evalrun.evaluators.builtin.metrics.patterns import require
from evalrun.evaluators.builtin.metrics.reference import golds
from evalrun.tasks.prompts import conversation
from evalrun.tasks.protocol import Grade
from evalrun.tasks.rows.row import Row
from evalrun.tasks.verdicts import Inquiry, yes_or_no
from evalrun_api.evaluator import Evaluator


def setting(row: Row) -> dict[str, str]:
    keys = row.keys
    history = conversation.transcript(keys.get("history", []))
    return {"Earlier conversation": history, "Context": keys["context"], "Question": keys["question"]}


def _semantic(case: Case) -> Inquiry:
    references = golds(case)
    question = "Does the reply reach the same final answer as " + (
        "the reference?" if len(references) == 1 else "at least one line of the reference?"
    )
    advice = "Wording and format do not matter. A reply that offers several answers, or none, does not."
    texts = {"Reference": "\n".join(references), "Reply": case.answer}
    return yes_or_no(f"{question} {advice}", setting(case.row) | texts)


def _rubric(case: Case) -> Inquiry:
    question = "Does the reply meet every point of the rubric? Go by the rubric alone."
    return yes_or_no(question, setting(case.row) | {"Rubric": case.row.keys["rubric"], "Reply": case.answer})


def _code(case: Case) -> Inquiry:
    question = (
        "Does the reply's code do what the question specifies, for every valid input? "
        "It may continue code that the question begins. Style does not matter."
    )
    texts = {"Rubric": case.evaluator.rubric or "", "Reply": case.answer}
    return yes_or_no(question, setting(case.row) | texts)


def _grade(case: Case) -> Grade:
    assert case.verdict
    return Grade(float(case.verdict.value), case.answer, details={"judge": case.verdict.reasoning})


def has_question(row: Row, evaluator: Evaluator) -> None:
    if not row.keys["question"].strip():
        raise InvalidRow(
            "empty_question", "the judge needs the question; name its column in dataset.keys.question"
        )


def _has_rubric(row: Row, evaluator: Evaluator) -> None:
    has_question(row, evaluator)
    require(row, "rubric")


METRICS = (
    per_reply(
        Grader("semantic_judge", _grade, judge_task=_semantic),
        ("key2_qa", "key2_q_ma"),
        check_row=has_question,
    ),
    per_reply(Grader("rubric_judge", _grade, judge_task=_rubric), ("freeform",), check_row=_has_rubric),
    per_reply(Grader("code_judge", _grade, judge_task=_code), ("code",), check_row=has_question),
)

"""Metrics that look for a pattern or for keywords in an open reply."""

from evalrun.answers import text
from evalrun.core.errors import InvalidRow
from evalrun.evaluators.builtin.metrics.base import Case, Grader, per_reply
from evalrun.tasks.protocol import Grade
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator


def require(row: Row, key: str) -> None:
    if not row.keys.get(key):
        columns = ", ".join(row.columns)
        raise InvalidRow(
            f"empty_{key}", f"the row has no {key}; map dataset.keys.{key} to one of {columns:.300}"
        )


def _has_pattern(row: Row, evaluator: Evaluator) -> None:
    require(row, "pattern")
    text.check_pattern(row.keys["pattern"])


def _regex(case: Case) -> Grade:
    """1 when the pattern matches anywhere in the reply."""
    return Grade(float(text.matches(case.answer, case.row.keys["pattern"])), case.answer)


def _keywords(case: Case) -> Grade:
    """1 when every keyword is there."""
    wanted = case.row.keys["keywords"]
    found = text.keywords_found(case.answer, wanted)
    missing = [keyword for keyword in wanted if keyword not in found]
    return Grade(float(not missing), found, details={"missing": missing})


METRICS = (
    per_reply(Grader("regex", _regex), ("freeform",), check_row=_has_pattern),
    per_reply(
        Grader("keywords", _keywords), ("freeform",), check_row=lambda row, _: require(row, "keywords")
    ),
)

"""Metrics that hold an open reply to a pattern, to keywords or to a JSON schema."""

from evalrun.answers import json_schema, text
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


def _schema(case: Case) -> Grade:
    """1 when the reply is JSON that fits the row's schema."""
    try:
        value = json_schema.read(case.answer)
    except ValueError as error:
        return Grade(0.0, unparsed=True, details={"violation": f"not JSON: {error}"})
    violation = json_schema.violation(value, case.row.keys["schema"])
    return Grade(float(not violation), value, details={"violation": violation} if violation else None)


METRICS = (
    per_reply(Grader("regex", _regex), ("freeform",), check_row=_has_pattern),
    per_reply(
        Grader("keywords", _keywords), ("freeform",), check_row=lambda row, _: require(row, "keywords")
    ),
    per_reply(
        Grader("json_schema", _schema, warm_up=lambda: json_schema.validator("{}")),
        ("freeform",),
        check_row=lambda row, _: require(row, "schema"),
    ),
)

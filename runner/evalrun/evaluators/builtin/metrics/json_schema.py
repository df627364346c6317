"""json_schema: the reply is JSON that fits the row's schema."""

from evalrun.answers import json_schema
from evalrun.evaluators.builtin.metrics.base import Case, Grader, per_reply
from evalrun.evaluators.builtin.metrics.patterns import require
from evalrun.tasks.protocol import Grade


def _grade(case: Case) -> Grade:
    try:
        value = json_schema.read(case.answer)
    except ValueError as error:
        return Grade(0.0, unparsed=True, details={"violation": f"not JSON: {error}"})
    violation = json_schema.violation(value, case.row.keys["schema"])
    return Grade(float(not violation), value, details={"violation": violation} if violation else None)


_GRADER = Grader("json_schema", _grade, warm_up=lambda: json_schema.validator("{}"))
METRICS = (per_reply(_GRADER, ("freeform",), check_row=lambda row, _: require(row, "schema")),)

"""Grading a reply by running its code. pass@k is built on it."""

from evalrun import code
from evalrun.evaluators.builtin.metrics.base import Case, Grader, per_reply
from evalrun.tasks.protocol import Grade
from evalrun.tasks.rows.row import Row
from evalrun_api.evaluator import Evaluator


def _run(case: Case) -> Grade:
    result = code.run_tests(code.read_problem(case.row.keys), case.answer, case.evaluator.code_execution)
    return Grade(
        float(result.status == "passed"),
        result.program,
        unparsed=result.status == "no_code",
        details={"status": result.status, "output": result.output},
        notes=("code_timeout",) * (result.status == "timeout")
        + ("within_tolerance",) * (not result.is_exact),
    )


def _has_tests(row: Row, evaluator: Evaluator) -> None:
    code.check_problem(code.read_problem(row.keys), evaluator.code_execution)


_TESTS = Grader(
    "tests",
    _run,
    check_setup=lambda evaluator: code.check_device(evaluator.code_execution),
    wall_seconds=lambda row, evaluator: code.deadline_seconds(
        code.read_problem(row.keys), evaluator.code_execution
    ),
)
# The share of samples that pass is the unbiased estimate of pass@1.
METRICS = (per_reply(_TESTS, ("code",), "pass@1", check_row=_has_tests),)

"""Scoring model-written Python by running it."""

from evalrun.code.devices import check_device, check_problem, deadline_seconds, run_tests
from evalrun.code.problems import CodeProblem, CodeResult, read_problem

__all__ = [
    "CodeProblem",
    "CodeResult",
    "check_device",
    "check_problem",
    "deadline_seconds",
    "read_problem",
    "run_tests",
]

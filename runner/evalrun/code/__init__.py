"""Scoring model-written Python by running it."""

from evalrun.code.problems import Problem, read_problem
from evalrun.code.results import CodeResult
from evalrun.code.running import check_device, deadline_seconds, run_tests

__all__ = ["CodeResult", "Problem", "check_device", "deadline_seconds", "read_problem", "run_tests"]

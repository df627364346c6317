"""Choosing where a reply's code runs."""

import os
from functools import cache
from typing import Literal

from evalrun.code import extraction, local, remote
from evalrun.code.problems import CodeProblem, CodeResult
from evalrun.core.errors import InvalidInput
from evalrun.sandbox import client
from evalrun.sandbox.protocol import ResourceLimits
from evalrun_api.code_execution import CodeExecution

Device = Literal["sandbox", "remote", "unconfined"]

EXTRACTION_SECONDS = 30
_COMPOSER_DEVICES: dict[str, Device] = {"": "sandbox", "LOCAL": "sandbox", "LAMBDA": "remote"}


def check_device(settings: CodeExecution) -> None:
    """Raise an EvalrunError that names the alternatives, if no code could be run."""
    if (device := _device(settings)) == "remote":
        remote.check()
    else:
        local.check(device == "sandbox", _limits(settings))


def run_tests(problem: CodeProblem, reply: str, settings: CodeExecution) -> CodeResult:
    """Raises InvalidRow where there is no verdict. Not for use from several threads."""
    program = extraction.extract_program(problem, reply)
    if program is None:
        return CodeResult("no_code", "", "")
    if (device := _device(settings)) == "remote":
        return remote.run(problem, program, settings.timeout_seconds)
    sandbox = _sandbox(device == "sandbox")
    if problem.runs:
        return local.run_on_inputs(sandbox, problem, program, _limits(settings), settings.float_tolerance)
    return local.run(sandbox, problem, program, _limits(settings))


def run_program(program: str, settings: CodeExecution) -> CodeResult:
    """One that holds its own tests, and passes by running to its end."""
    if (device := _device(settings)) == "remote":
        return remote.run(CodeProblem("", tests="assert True"), program, settings.timeout_seconds)
    return local.run(_sandbox(device == "sandbox"), CodeProblem(""), program, _limits(settings))


def check_problem(problem: CodeProblem, settings: CodeExecution) -> None:
    if problem.runs and _device(settings) == "remote":
        raise InvalidInput(
            "Rows with stdin cannot run remotely, since that protocol only calls functions. Set "
            "codeExecution.device to sandbox.",
            "InvalidSpec",
        )


def deadline_seconds(problem: CodeProblem, settings: CodeExecution) -> float:
    """The most wall time that `run_tests` takes."""
    if _device(settings) == "remote":
        return EXTRACTION_SECONDS + remote.deadline_seconds(problem, settings.timeout_seconds)
    each = _limits(settings).wall_seconds + client.GRACE_SECONDS + client.CLOSING_SECONDS
    return EXTRACTION_SECONDS + each * max(1, len(problem.runs))


def _device(settings: CodeExecution) -> Device:
    named = os.environ.get("CODE_EVAL_DEVICE", "").strip()
    if device := settings.device or _COMPOSER_DEVICES.get(named.upper()):
        return device
    raise InvalidInput(
        f"CODE_EVAL_DEVICE is {named!r}. Use LOCAL for the sandbox, or LAMBDA for CODE_EVAL_URL."
    )


def _limits(settings: CodeExecution) -> ResourceLimits:
    return ResourceLimits(settings.timeout_seconds, settings.memory_mb)


@cache
def _sandbox(confined: bool) -> client.Sandbox:
    return client.Sandbox(confined)

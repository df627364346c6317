"""Running a program on this machine: with its tests, or on each input to compare what it prints."""

import math
import re
from contextlib import closing
from itertools import zip_longest

from evalrun.code import checks
from evalrun.code.problems import CodeProblem, CodeResult
from evalrun.core.errors import InvalidRow, RunFailed
from evalrun.sandbox.client import Sandbox
from evalrun.sandbox.protocol import ResourceLimits

_FRACTION = re.compile(r"[0-9]\.[0-9]")
_NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")


def check(confined: bool, limits: ResourceLimits) -> None:
    with closing(Sandbox(confined)) as sandbox:
        execution = sandbox.run(["import json"], limits._replace(seconds=10))
    if execution.ending != "completed":
        raise RunFailed(
            f"The sandbox for model-written code cannot be set up here: {execution.output}. It needs Linux "
            "5.13 or later with Landlock on, and a writable temporary folder. Run on such a machine, or set "
            "codeExecution.device to remote (with CODE_EVAL_URL) or, inside isolation of your own such as "
            "a gVisor runtimeClassName, to unconfined. The metric code_judge runs no code.",
            "SandboxUnavailable",
        )


def run(sandbox: Sandbox, problem: CodeProblem, program: str, limits: ResourceLimits) -> CodeResult:
    sources = {
        "helpers": checks.HELPERS,
        "setup": problem.setup,
        "tests": problem.tests and checks.completed_tests(problem.tests, problem.entry_point),
        "cases": checks.case_calls(problem.entry_point, problem.cases),
    }
    steps = [checks.compiled(source, name) for name, source in sources.items() if source]
    ending, output, _ = sandbox.run([program, *steps], limits)
    if ending == "fault":
        raise InvalidRow("sandbox_failed", output)
    return CodeResult("passed" if ending == "completed" else ending, program, output)


def run_on_inputs(
    sandbox: Sandbox, problem: CodeProblem, program: str, limits: ResourceLimits, tolerance: float
) -> CodeResult:
    """Each input gets a process and the limits to itself. The first that fails ends it."""
    is_exact = True
    if not any(_FRACTION.search(each) for _, accepted in problem.runs for each in accepted):
        tolerance = 0  # where the answer is a count, 2.0 is wrong
    for number, (given, accepted) in enumerate(problem.runs, 1):
        execution = sandbox.run([program], limits, given.encode(errors="replace"))
        place = f"Input {number} of {len(problem.runs)}"
        if execution.ending == "fault":
            raise InvalidRow("sandbox_failed", execution.output)
        if execution.ending != "completed":
            return CodeResult(execution.ending, program, f"{place}: {execution.output}")
        printed = execution.output.split()
        if any(printed == each.split() for each in accepted):
            continue
        differences = [_difference(printed, each.split(), tolerance) for each in accepted]
        if all(differences):
            return CodeResult("failed", program, f"{place}: {differences[0]}")
        is_exact = False
    return CodeResult("passed", program, "", is_exact)


def _difference(printed: list[str], expected: list[str], tolerance: float) -> str | None:
    for number, (ours, theirs) in enumerate(zip_longest(printed, expected), 1):
        if ours != theirs and not (ours and theirs and _is_close(ours, theirs, tolerance)):
            shown = ("nothing" if each is None else repr(each[:80]) for each in (theirs, ours))
            return "as word {} of the output {} was expected, and {} printed.".format(number, *shown)
    return None


def _is_close(ours: str, theirs: str, tolerance: float) -> bool:
    """Never between whole numbers: 1000000007 is within a millionth of 1000000008."""
    if not (tolerance and "." in ours + theirs and _NUMBER.fullmatch(ours) and _NUMBER.fullmatch(theirs)):
        return False
    return math.isfinite(float(ours)) and math.isclose(
        float(ours), float(theirs), rel_tol=tolerance, abs_tol=tolerance
    )

"""The Job that tests a fleet's variants against the best. The operator cannot read their samples."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from evalrun_api.fleet.leaderboard import Leaderboard, to_test
from evalrun_api.fleet.status import PairedTestsStatus
from evalrun_api.reports import Compared
from evalrun_operator.conditions import Problem, State
from evalrun_operator.config import Runner
from evalrun_operator.fleet import scanner
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.objects import StageJob
from evalrun_operator.run import diagnosis, jobs, limits, sidecars
from evalrun_operator.run.observed import Observed

_STAGE = "compare"
_DEADLINE_SECONDS = 3600
_POLL_SECONDS = 3.0
_COMPARING = State("Running", "Comparing", "Testing each run against the best")


@dataclass(frozen=True)
class Tests:
    board: Leaderboard
    state: State
    record: PairedTestsStatus | None = None
    create: StageJob | None = None
    again_in: float | None = None

    @property
    def job(self) -> str | None:
        """It stays after its end, for its log."""
        return self.record.job if self.record else None


def followed_job(fleet: Fleet) -> str | None:
    record = fleet.status.paired_tests
    return record.job if record and not record.ended else None


def advance(
    fleet: Fleet,
    untested: Tests,
    results: Mapping[str, str],
    observed: Observed,
    runner: Runner,
    now: datetime,
) -> Tests:
    """The tests follow once the fleet has come to rest. `results` is by run."""
    board, state = untested.board, untested.state
    order = to_test(fleet.spec, board, results)
    if order is None or state.phase == "Running":
        return untested
    content = order.model_dump_json(exclude_defaults=True)
    # With the pods' settings in its name, an edit of them tries a failed Job again.
    settings = fleet.spec.template.model_dump(mode="json", include={"pod", "stages"}, exclude_defaults=True)
    name, record = jobs.job_name(fleet, _STAGE, [fleet.uid, content, settings]), fleet.status.paired_tests
    if record and record.job == name and record.ended:
        known = {place.run: place.against_best for place in fleet.status.leaderboard}
        return Tests(board.tested(known), _after(record, state), record)
    if fleet.spec.suspend:
        return untested
    if problem := limits.violation(fleet.spec.template.model_copy(update={"model": None}), runner.limits):
        return Tests(board, problem.state("Running"))
    waiting = PairedTestsStatus(job=name)
    if (job := observed.job(name)) is None:
        created = scanner.helper_job(fleet, name, _STAGE, content, _DEADLINE_SECONDS, runner)
        return Tests(board, _COMPARING, waiting, created, _POLL_SECONDS)
    # Its pods are observed only once status names it.
    job = sidecars.settled(job, observed.pods)
    outcome = scanner.outcome_of(job, observed, Compared, now) if followed_job(fleet) == name else None
    if outcome is None:
        problem = diagnosis.waiting("prepare", observed)
        return Tests(board, problem.state("Running") if problem else _COMPARING, waiting, None, _POLL_SECONDS)
    if isinstance(outcome, Problem):
        why = {"failure_reason": outcome.reason, "failure_message": outcome.message}
        failed = waiting.model_copy(update={"ended": True} | why)
        return Tests(board, _after(failed, state), failed)
    return Tests(board.tested(outcome.tests), state, PairedTestsStatus(job=name, ended=True))


def _after(record: PairedTestsStatus, state: State) -> State:
    """A run's failure or a blocked gate matters more than the tests' failure."""
    if record.failure_reason is None or state.has_problem or state.phase != "Succeeded":
        return state
    message = f"The runs are ranked, but their paired tests failed: {record.failure_message}"
    return State("Failed", record.failure_reason, message, has_problem=True)

"""A fleet's one decision: from the fleet, what was observed and the time, to runs, a scan and status.

It does no I/O. Each action is safe to decide again if the status write after it is lost.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from pydantic import ValidationError

from evalrun_api.fleet.expansion import Expansion
from evalrun_api.fleet.status import EvalFleetStatus
from evalrun_operator import conditions
from evalrun_operator.conditions import Decision, Problem, State
from evalrun_operator.config import Runner
from evalrun_operator.fleet import engines, history, paired_tests, scanner, scheduler
from evalrun_operator.fleet.engines import Engines
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.fleet.status import counts, leaderboard, state_of
from evalrun_operator.objects import Json, StageJob
from evalrun_operator.run import diagnosis
from evalrun_operator.run.observed import Observed
from evalrun_operator.run.resource import Run

_RETRY_SECONDS = 10.0


@dataclass(frozen=True)
class FleetObserved:
    runs: Mapping[str, Run]
    scans: Observed
    refusal: Problem | None = None
    shared_jobs: Sequence[Observed] = ()


@dataclass(frozen=True)
class FleetDecision(Decision):
    status: EvalFleetStatus
    write_runs: list[Json] = field(default_factory=list)
    delete_runs: list[str] = field(default_factory=list)
    create_job: StageJob | None = None
    delete_jobs: list[str] = field(default_factory=list)
    engines: Engines = field(default_factory=Engines)


def decide(fleet: Fleet, observed: FleetObserved, runner: Runner, now: datetime) -> FleetDecision:
    try:
        fleet.spec  # noqa: B018
    except ValidationError as error:  # the runs and the record stay, for when the spec is mended
        invalid = diagnosis.invalid_spec(error).state("Failed")
        return FleetDecision(_with_state(fleet, fleet.status, invalid, now), invalid)
    scan = scanner.advance(fleet, observed.scans, runner, now)
    record = scan.record and history.trimmed(fleet, scan.record, observed.runs)
    tick = _tick(fleet, observed.runs, now)
    expansion = Expansion(fleet.manifest, record, tick, history.standings(observed.runs))
    members = expansion.members()
    schedule = scheduler.assign(fleet, members, observed.runs)
    shared = engines.advance(fleet, members, observed.runs, observed.shared_jobs, schedule, runner, now)
    if shared.slots:
        schedule = scheduler.assign(fleet, members, observed.runs, shared.slots)
    whole = [run for run in schedule.ended if not run.status.stopped_early]
    results = {run.key.name: uri for run in whole if (uri := run.status.results_uri)}
    if not schedule.is_progressing and (rating := expansion.rating(results)):
        members.append(rating)
        schedule = scheduler.assign(fleet, members, observed.runs)
    state = state_of(fleet, schedule, record, observed.refusal or scan.blocked_by)
    untested = paired_tests.Tests(leaderboard(fleet, schedule), state)
    tests = paired_tests.advance(fleet, untested, results, observed.scans, runner, now)
    board, state = tests.board, tests.state
    status = EvalFleetStatus(
        runs=counts(schedule),
        leaderboard=board.places,
        ranked_by=board.ranked_by,
        paired_tests=tests.record,
        ratings=[rating for run in schedule.ended for rating in run.status.ratings],
        last_schedule_time=tick,
        checkpoints=record,
    )
    # A new tick is recorded before it is acted on, or a lost write would take the runs back to the old one.
    is_new_tick = tick != fleet.status.last_schedule_time
    pauses = [
        scan.again_in,
        tests.again_in,
        shared.again_in,
        _seconds_to_tick(fleet, now),
        _RETRY_SECONDS if observed.refusal else None,
        0 if is_new_tick else None,
    ]
    return FleetDecision(
        _with_state(fleet, status, state, now),
        state,
        write_runs=[] if is_new_tick else schedule.write,
        delete_runs=sorted(observed.runs.keys() - {member.name for member in members}),
        create_job=scan.create or tests.create,
        delete_jobs=[name for name in _old_scans(fleet, observed.scans, scan) if name != tests.job],
        engines=shared,
        again_in=min((pause for pause in pauses if pause is not None), default=None),
        resync=state.is_active,  # it catches a missed change of the fleet's runs
    )


def _tick(fleet: Fleet, runs: Mapping[str, Run], now: datetime) -> str | None:
    """Only the latest time counts, and only once the models are through with the one before."""
    recorded = fleet.status.last_schedule_time
    latest = fleet.spec.next_tick(now + timedelta(seconds=1), backwards=True)
    since = datetime.fromisoformat(recorded or fleet.body["metadata"]["creationTimestamp"])
    if latest is None or latest <= since or fleet.spec.suspend:
        return recorded
    is_busy = scheduler.assign(fleet, Expansion(fleet.manifest, tick=recorded).members(), runs).is_progressing
    return recorded if is_busy else conditions.timestamp(latest)


def _seconds_to_tick(fleet: Fleet, now: datetime) -> float | None:
    tick = fleet.spec.next_tick(now)
    return (tick - now).total_seconds() if tick else None


def _old_scans(fleet: Fleet, scans: Observed, scan: scanner.Scan) -> list[str]:
    """The last scan stays until the next begins, for its log."""
    is_over = scan.create or scan.record is None or fleet.spec.suspend
    return [job["metadata"]["name"] for job in scans.jobs] if is_over else []


def _with_state(fleet: Fleet, status: EvalFleetStatus, state: State, now: datetime) -> EvalFleetStatus:
    changes = {"phase": state.phase, "conditions": conditions.of(fleet, state, now)}
    return status.model_copy(update=changes | {"observed_generation": fleet.generation})

"""A fleet's one decision: from the fleet, what was observed and the time, to runs, a scan and status.

It does no I/O. Each action is safe to decide again if the status write after it is lost.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from pydantic import ValidationError

from evalrun_api.fleet.checkpoints import CheckpointsStatus
from evalrun_api.fleet.expansion import Expansion, Standing, baseline_step
from evalrun_api.fleet.leaderboard import Leaderboard, rank
from evalrun_api.fleet.status import EvalFleetStatus, Place, RunCounts
from evalrun_operator import conditions
from evalrun_operator.conditions import SUSPENDED, Decision, Problem, State
from evalrun_operator.config import Runner
from evalrun_operator.fleet import engines, paired_tests, scanner, scheduler
from evalrun_operator.fleet.engines import Engines
from evalrun_operator.fleet.resource import Fleet
from evalrun_operator.fleet.scheduler import Schedule
from evalrun_operator.objects import Json, StageJob
from evalrun_operator.run import diagnosis
from evalrun_operator.run.observed import Observed
from evalrun_operator.run.resource import Run

_RETRY_SECONDS = 10.0
_MOST_NAMED = 3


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
    record = scan.record and _trimmed(fleet, scan.record, observed.runs)
    tick = _tick(fleet, observed.runs, now)
    expansion = Expansion(fleet.manifest, record, tick, _standings(observed.runs))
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
    state = _state_of(fleet, schedule, record, observed.refusal or scan.blocked_by)
    untested = paired_tests.Tests(_leaderboard(fleet, schedule), state)
    tests = paired_tests.advance(fleet, untested, results, observed.scans, runner, now)
    board, state = tests.board, tests.state
    status = EvalFleetStatus(
        runs=_run_counts(schedule),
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


def _standings(runs: Mapping[str, Run]) -> dict[str, Standing]:
    return {
        name: Standing(
            run.ended == "Succeeded", run.is_blocked or run.status.stopped_early, run.status.scores
        )
        for name, run in runs.items()
        if run.ended
    }


def _trimmed(fleet: Fleet, record: CheckpointsStatus, runs: Mapping[str, Run]) -> CheckpointsStatus:
    """Which checkpoints keep their runs. The record of taken steps is never touched here.

    A run goes only after status says that it ended, so one that is missing is never made again.
    """
    expansion = Expansion(fleet.manifest, record, ended=_standings(runs))
    name = expansion.checkpoint_run
    ended = {each.step: run for each in record.current if each.ended and (run := runs.get(name(each.step)))}
    ended = {step: run for step, run in ended.items() if run.ended}
    expired = _past_limits(fleet, ended) - _baselines(fleet, ended, runs)
    unfit = {*record.unfit, *(step for step in expired if not expansion.ended[name(step)].is_fit)}
    current = []
    for each in record.current:
        run = runs.get(name(each.step))
        if each.step in expired or (each.ended and run is None):
            continue
        labels = each.evaluators or [evaluator.label for evaluator in fleet.spec.template.evaluators]
        has_ended = run is not None and bool(run.ended) and (each.ended or set(labels) <= _labels(run))
        if run and has_ended and not each.ended and run.ended == "Succeeded":
            # It may have been scored before the fleet saw that its baseline should be another step.
            has_ended = run.spec.baseline_runs == expansion.of_step(each.step).spec.baseline_runs
        current.append(each.model_copy(update={"ended": has_ended}))
    return record.model_copy(update={"current": current, "unfit": sorted(unfit & {*record.taken})})


def _past_limits(fleet: Fleet, ended: Mapping[int, Run]) -> set[int]:
    ready = sorted(step for step, run in ended.items() if run.ended == "Succeeded" and not run.is_blocked)
    others = sorted(ended.keys() - set(ready))
    spec = fleet.spec
    return {*ready[: -spec.successful_runs_history_limit], *others[: -spec.failed_runs_history_limit]}


def _baselines(fleet: Fleet, ended: Mapping[int, Run], runs: Mapping[str, Run]) -> set[int]:
    """Runs that another is still to be compared with, and those that the next checkpoint may be."""
    awaited = {name for run in runs.values() if not run.ended for name in run.spec.baseline_runs}
    by_run = _standings(runs)
    steps = {step: by_run[run.key.name] for step, run in sorted(ended.items())}
    latest = {label: step for step, each in steps.items() if each.is_fit for label in _labels(ended[step])}
    gates = (gate for gate in fleet.spec.template.gates if gate.baseline and gate.baseline.best_checkpoint)
    best = (step for gate in gates if (step := baseline_step(gate, steps)) is not None)
    return {*latest.values(), *best, *(step for step, run in ended.items() if run.key.name in awaited)}


def _labels(run: Run) -> set[str]:
    return {evaluator["label"] for evaluator in run.body["spec"]["evaluators"]}


def _state_of(
    fleet: Fleet, schedule: Schedule, record: CheckpointsStatus | None, blocked_by: Problem | None
) -> State:
    if fleet.spec.suspend:
        return SUSPENDED
    if blocked_by:
        return blocked_by.state("Running")
    if schedule.is_progressing:
        found = _run_counts(schedule)
        ended = f"{found.ready} ready, {found.blocked} blocked by a gate, {found.failed} failed"
        return State("Running", "Running", f"Runs: {found.active} active, {found.queued} queued, {ended}")
    if record and record.scanned_generation != fleet.generation:
        return State("Running", "Scanning", "Looking for checkpoints")
    return _idle_state(schedule, record)


def _idle_state(schedule: Schedule, record: CheckpointsStatus | None) -> State:
    if record and record.failure_reason:
        message = f"The scan for checkpoints failed, and will be tried again: {record.failure_message}"
        return State("Failed", record.failure_reason, message, has_problem=True)
    if schedule.failed:
        return State("Failed", "RunFailed", _causes(schedule.failed), has_problem=True)
    if blocked := [run for run in schedule.ended if run.is_blocked]:
        return State("Succeeded", "GateBlocked", _causes(blocked), has_problem=True)
    if record and not record.taken:
        return _without_checkpoints(record)
    return State("Succeeded", "Succeeded", "Every run has results, and no gate blocks")


def _without_checkpoints(record: CheckpointsStatus) -> State:
    """Not Ready: that would promote a training of which nothing was evaluated."""
    if raw := next((each for each in record.waiting if each.reason == "RawCheckpoint"), None):
        return State("Failed", raw.reason, raw.message, has_problem=True)
    why = "none is due yet" if record.newest_step is not None else "nothing matches checkpoints.pattern yet"
    detail = record.waiting[0].message if record.waiting else why
    return State("Running", "WaitingForCheckpoint", f"Waiting for the first checkpoint: {detail}")


def _causes(runs: list[Run]) -> str:
    named = [
        f"{run.key.name}: {ready.message}" for run in runs[:_MOST_NAMED] if (ready := run.condition("Ready"))
    ]
    more = [f"and {len(runs) - _MOST_NAMED} more"] if len(runs) > _MOST_NAMED else []
    return "; ".join(named + more)


def _run_counts(schedule: Schedule) -> RunCounts:
    active, blocked = len(schedule.running + schedule.paused), sum(run.is_blocked for run in schedule.ended)
    return RunCounts(
        total=len(schedule.queued) + active + len(schedule.ended),
        queued=len(schedule.queued),
        active=active,
        ready=len(schedule.ended) - blocked - len(schedule.failed),
        blocked=blocked,
        failed=len(schedule.failed),
    )


def _leaderboard(fleet: Fleet, schedule: Schedule) -> Leaderboard:
    entrants = [
        (
            Place(
                model=model.shown_name,
                step=run.spec.step,
                run=run.key.name,
                blocked=run.is_blocked,
                stopped_early=run.status.stopped_early,
            ),
            run.status.scores,
        )
        for run in schedule.ended
        if run.ended == "Succeeded" and (model := run.spec.model)
    ]
    return rank(fleet.spec.template.evaluators, entrants)
